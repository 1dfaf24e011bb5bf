"""What a run can tell of itself: doubtful labels, and scores that rank backwards."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
import torch
from scipy.optimize import linear_sum_assignment
from scipy.sparse import coo_array

from finegrain._util.errors import listed
from finegrain.data.hierarchy import Tree
from finegrain.data.lineage import path_of
from finegrain.detector.folds import label_doubts
from finegrain.measures.detection import detection_metrics
from finegrain.study.evaluate.scorer import Scorer
from finegrain.study.results.comparisons import score_names
from finegrain.study.results.run import Run

_BACKWARDS = 0.45
_ENOUGH = 10


def doubtful_labels(scorer: Scorer) -> pd.DataFrame:
    """Every training image, the most doubtful first. `doubt` is the log-odds of the likeliest other class."""
    found = pd.DataFrame({name: column.numpy() for name, column in label_doubts(scorer.known).items()}).set_index("row")
    train = scorer.split.manifest[scorer.split.manifest.set == "train"]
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
    what, names = "the tuning hold-outs", score_names(run.scores)
    if unknown.empty and not scorer.split.is_multi_label:
        is_right, what = val.predicted_lineage == val.lineage, "misclassified validation images"
        val, unknown = val[is_right], val[~is_right]
        names = [name for name in names if "catalogue" not in run.info["scores"][name]]  # Their names are known.
    foreseen = _below_chance(val, unknown, names, 1.645)
    for name, auroc in foreseen.items():
        yield (
            f"The score '{name}' ranks backwards: it finds {what} less unusual than the other validation images "
            f"(AUROC {auroc:.2f}). Do not rely on it with this model."
        )
    # This only says in words what the results hold. Nothing is chosen by it.
    test, held_out = run.scores[run.scores.set == "test"], run.scores[run.scores.role == "holdout"]
    unforeseen = [name for name in score_names(run.scores) if name not in foreseen]
    for name, auroc in _below_chance(test, held_out, unforeseen, 3).items():
        yield (
            f"The score '{name}' ranks backwards on the held-out classes (AUROC {auroc:.2f}). Report that as it is, "
            "and choose among scores on tuning hold-outs alone."
        )


def _below_chance(known: pd.DataFrame, unknown: pd.DataFrame, names: Sequence[str], errors: float) -> dict[str, float]:
    """The AUROCs that lie clearly under a half, and by more than so many standard errors."""
    if min(len(known), len(unknown)) < _ENOUGH:
        return {}
    limit = min(_BACKWARDS, 0.5 - errors * math.sqrt((1 / len(known) + 1 / len(unknown)) / 12))
    aurocs = {name: detection_metrics(known[name], unknown[name])["auroc"] for name in names}
    return {name: auroc for name, auroc in aurocs.items() if auroc < limit}


def misordered_classes(scorer: Scorer, order: Sequence[int]) -> list[str]:
    """A warning, if a model's outputs would name the training and validation images far better in another order."""
    split, seen = scorer.split, scorer.split.manifest.set.isin(["train", "val"])
    if split.is_multi_label or seen.sum() < 3 * len(split.classes):
        return []
    predicted = torch.cat([part.logits.argmax(dim=1) for part in scorer.outputs(seen).parts()])
    counts = coo_array(
        (np.ones(len(predicted)), (predicted, scorer.labels[seen.tolist()])), (len(order),) * 2
    ).toarray()
    outputs, meant = linear_sum_assignment(counts, maximize=True)
    found, best = np.trace(counts) / counts.sum(), counts[outputs, meant].sum() / counts.sum()
    if best < 0.5 or best - found < max(0.05, 1.5 / math.sqrt(len(predicted))):
        return []
    tree = Tree(split.classes, split.hierarchy.levels)
    names = [tree.short_name(split.classes[meant[output]]) for output in np.argsort(order)]
    return [
        f"The model is right on {found:.0%} of the training and validation images, and would be on {best:.0%} with its "
        f"outputs in another order. Pass its own order as classes=[{listed(names, 30)}]."
    ]
