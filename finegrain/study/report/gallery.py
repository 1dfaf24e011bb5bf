"""Pictures of the worst mistakes and of the doubtful labels."""

import base64
from collections.abc import Iterator
from typing import Any, NamedTuple

import pandas as pd

from finegrain._util.errors import InputError
from finegrain.data.decode import thumbnail
from finegrain.study.report.detection import most_doubtful, run_with_doubts
from finegrain.study.report.study import Entry, Study
from finegrain.study.results.comparisons import evaluated_rows
from finegrain.study.results.run import Run
from finegrain.study.splits.manifest import read_picture

_PICTURES = 6
_LICENCE = "Check the dataset's licence before you share these pictures."


class Pictures(NamedTuple):
    title: str
    note: str
    pictures: list[dict[str, str]]


def pictured_runs(study: Study) -> list[Run]:
    return [*(entry.first for entry in study.entries), *filter(None, [run_with_doubts(study)])]


def doubtful_pictures(study: Study) -> Iterator[Pictures]:
    if run := run_with_doubts(study):
        train = run.split.manifest[run.split.manifest.set == "train"]
        rows = most_doubtful(run).merge(train, on="id").itertuples()
        pictures = [_picture(run, row, f"Labelled {row.label}, looks like {row.rival}") for row in rows]
        if pictures:
            yield Pictures("The most doubtful training labels", f"{_origin(study, run)} {_LICENCE}", pictures)


def worst_mistakes(study: Study) -> Iterator[Pictures]:
    for entry in study.entries:
        run, (score, kinds) = entry.first, _mistakes(entry)
        for kind, rows in kinds.items():
            if pictures := [_picture(run, row, _caption(row)) for row in rows[:_PICTURES].itertuples()]:
                yield Pictures(f"{entry.name} ({score}): {kind}", f"{_origin(study, run)} {_LICENCE}", pictures)


def _mistakes(entry: Entry) -> tuple[str, dict[str, pd.DataFrame]]:
    """The detector's, the worst first. A run without one has only the order of its leading score."""
    repeat, verdicts = entry.repeats[0], entry.repeats[0].verdicts
    values = repeat.run.scores[repeat.headline] if verdicts is None else verdicts.novelty
    rows = evaluated_rows(repeat.run.split).assign(value=values, answer=repeat.run.scores.prediction)
    if verdicts is None:
        passed, rejected = rows.sort_values("value"), rows.sort_values("value", ascending=False)
        score, (low, high) = entry.settings.shown(repeat.headline), ("look most known", "look most unusual")
    else:
        rows["answer"] = rows.answer.where(verdicts.verdict == "known", verdicts.verdict)
        passed = rows[verdicts.verdict == "known"].sort_values("value")
        rejected = rows[verdicts.verdict != "known"].sort_values("value", ascending=False)
        score, (low, high) = entry.detector_score, ("its detector accepted", "its detector rejected")
    return score, {
        f"held-out images that {low}": passed[passed.role == "holdout"].drop_duplicates("id"),
        f"true-OOD images that {low}": passed[passed.role == "true_ood"],
        f"known images that {high}": rejected[rejected.set == "test"],
    }


def _origin(study: Study, run: Run) -> str:
    others = " only" if len(study.runs) > len(study.entries) else ""
    return f"From the run {run.folder.resolve().name}{others}, which has draw {run.info['draw']}."


def _caption(row: Any) -> str:
    truth = "".join(row.lineage[-1:]) or row.set
    return f"{truth} → {row.answer}" if row.answer else truth


def _picture(run: Run, row: Any, caption: str) -> dict[str, str]:
    try:
        jpeg = thumbnail(read_picture(row, run.split.sources, None), 160)
    except InputError:
        jpeg = b""
    return {"jpeg": base64.b64encode(jpeg).decode(), "id": row.id, "caption": caption}
