"""What a run can tell of itself, with no test image: doubtful labels, and scores that rank backwards."""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd

from finegrain.config.lineage import path_of
from finegrain.detector.estimator import out_of_fold_predictions
from finegrain.evaluation.scorer import Scorer
from finegrain.measures.detection import detection_metrics
from finegrain.runs.comparisons import score_names
from finegrain.runs.run import Run

_BACKWARDS = 0.45
_ENOUGH = 10


def doubtful_labels(scorer: Scorer) -> pd.DataFrame:
    """Every training image, the most doubtful first. `doubt` is the log-odds of the likeliest other class."""
    found, train = out_of_fold_predictions(scorer.known), scorer.split.manifest[scorer.split.manifest.set == "train"]
    rows, names = train.iloc[found.index], np.array(list(map(path_of, scorer.split.classes)), dtype=object)
    columns = {
        "id": rows.id.tolist(),
        "label": names[scorer.known.labels.numpy()[found.index]],
        "rival": names[found.rival],
    }
    return pd.DataFrame(columns | {"doubt": found.doubt.to_numpy()}).sort_values(
        "doubt", ascending=False, kind="stable"
    )


def backwards_scores(run: Run, scorer: Scorer) -> Iterator[str]:
    """The tuning hold-outs show it best. Without them, the validation images that the model gets wrong stand in."""
    val, unknown = (run.scores[run.scores.set == name] for name in ("val", "tuning"))
    what = "the tuning hold-outs"
    if unknown.empty and not scorer.split.is_multi_label:
        is_right, what = val.predicted_lineage == val.lineage, "misclassified validation images"
        val, unknown = val[is_right], val[~is_right]
    for name in score_names(run.scores) if min(len(val), len(unknown)) >= _ENOUGH else ():
        auroc = detection_metrics(val[name], unknown[name])["auroc"]
        noise = math.sqrt((1 / len(val) + 1 / len(unknown)) / 12)
        if auroc < min(_BACKWARDS, 0.5 - noise):
            yield (
                f"The score '{name}' ranks backwards: it finds {what} less unusual than the other validation images "
                f"(AUROC {auroc:.2f}). Do not rely on it with this model."
            )
