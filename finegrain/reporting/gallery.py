"""Pictures of the worst mistakes."""

import base64
from collections.abc import Iterator
from typing import Any

from finegrain.files.pictures import thumbnail
from finegrain.reporting.study import Study
from finegrain.runs.comparisons import evaluated_rows
from finegrain.splits.manifest import read_picture

_PICTURES = 6


def worst_mistakes(study: Study) -> Iterator[tuple[str, list[dict[str, Any]]]]:
    """Rows of pictures with their titles, from each method's first run."""
    for entry in study.entries:
        run = entry.first
        rows = evaluated_rows(run.split).assign(
            value=run.scores[entry.repeats[0].headline], prediction=run.scores.prediction
        )
        kinds = {
            "held-out images that look most known": rows[rows.role == "holdout"]
            .drop_duplicates("id")
            .nsmallest(_PICTURES, "value"),
            "true-OOD images that look most known": rows[rows.role == "true_ood"].nsmallest(_PICTURES, "value"),
            "known images that look most unusual": rows[rows.set == "test"].nlargest(_PICTURES, "value"),
        }
        for kind, worst in kinds.items():
            if len(worst):
                yield f"{entry.label}: {kind}", [_picture(row, run.split.sources) for row in worst.itertuples()]


def _picture(row: Any, sources: Any) -> dict[str, Any]:
    truth = "".join(row.lineage[-1:]) or row.set
    return {
        "jpeg": base64.b64encode(thumbnail(read_picture(row, sources, None))).decode(),
        "id": row.id,
        "truth": truth,
        "prediction": row.prediction,
    }
