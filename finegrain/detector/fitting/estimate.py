"""How good a detector is, from its own examples: known ones out of fold, and classes hidden in turn as unknown."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.stats import rankdata

from finegrain.config.lineage import path_of
from finegrain.detector.fitting.class_offsets import comparable_by_class
from finegrain.detector.fitting.examples import CHOOSER, Examples
from finegrain.detector.fitting.hidden_classes import Trial, hide_in_turn, nodes_with_siblings
from finegrain.detector.fitting.out_of_fold import label_doubts, without_size_effect
from finegrain.detector.fitting.rule import CalibrationImages
from finegrain.detector.rule.thresholds import novel_limit
from finegrain.detector.settings import DetectorSettings
from finegrain.measures.intervals import IMAGE_BLOCKS, Estimate
from finegrain.scores.fit_data import FOLDS, FitData

VERSION = 1
FIGURES = ("accuracy", "accepted", "caught", "auroc")
_CURVE = [0.5, 0.6, 0.7, 0.75, 0.8, 0.85, 0.88, 0.9, 0.92, 0.94, 0.95, 0.96, 0.97, 0.98, 0.99]
_DOUBTFUL, _DOUBT = 24, 2.0
"""So many labels are listed, if another class is at least e² times as likely."""

Figures = dict[str, Any]


def known_outcomes(known: FitData, images: CalibrationImages, accept: float) -> pd.DataFrame:
    """By `row`: the `label` and the `nearest` class, and whether a threshold from other objects has `accepted` it."""
    folds = images.objects.unique(return_inverse=True)[1] % FOLDS
    is_accepted = ~images.is_irrelevant
    for is_out in (folds == fold for fold in folds.unique()):
        others = is_out if is_out.all() else ~is_out
        limit = novel_limit(images.comparable[others], accept, images.is_irrelevant[others])
        is_accepted[is_out] &= images.comparable[is_out] <= limit
    rows = images.judged.rows
    columns = {"label": known.labels[rows], "nearest": images.judged.nearest, "accepted": is_accepted}
    table = pd.DataFrame({name: column.numpy() for name, column in columns.items()}, pd.Index(rows.numpy(), name="row"))
    table["right"] = table.label == table.nearest
    return table.assign(recognised=table.right & table.accepted)


def over_classes(statistic: Callable[[pd.DataFrame], float], table: pd.DataFrame) -> Estimate:
    """With the values that it has when each class, or each block of very many, is left out."""
    blocks = table.label % IMAGE_BLOCKS
    left_out = np.array([statistic(table[blocks != block]) for block in blocks.unique()])
    return Estimate(float(statistic(table)), (left_out[np.isfinite(left_out)],), len(table))


def figures_of(estimates: dict[str, Estimate]) -> Figures:
    values = {name: estimate.value for name, estimate in estimates.items()}
    return values | {"intervals": {name: list(estimate.interval()) for name, estimate in estimates.items()}}


def auroc(table: pd.DataFrame) -> float:
    hidden, count = int(table.hidden.sum()), len(table)
    if not 0 < hidden < count:
        return float("nan")
    return float((rankdata(table.novel)[table.hidden].sum() - hidden * (hidden + 1) / 2) / (hidden * (count - hidden)))


@dataclass(frozen=True)
class TrialReader:
    """Judges a trial's images as the detector would: by class, and at its rate of acceptance."""

    known: FitData
    settings: DetectorSettings
    size_effect: float = 0.0
    rejected_as_irrelevant: float = 0.0
    """The share of known images that only the test for irrelevant pictures rejects."""

    def table(self, trial: Trial) -> pd.DataFrame:
        """The known images and then the `hidden` ones, with their `novel` and `comparable` scores."""
        ordinary, hidden = trial
        comparable = [ordinary.novel, hidden.novel]
        if self.settings.by_class and len(ordinary):
            adjusted, others = (without_size_effect(part, self.size_effect) for part in trial)
            objects, classes = self.known.objects[ordinary.rows], len(self.known.classes)
            scores, offsets = comparable_by_class(adjusted, objects, classes, self.settings.accept)
            comparable = [scores, others.novel - offsets[others.nearest]]
        rows = torch.cat([ordinary.rows, hidden.rows])
        columns = {
            "row": rows,
            "label": self.known.labels[rows],
            "nearest": torch.cat([ordinary.nearest, hidden.nearest]),
            "novel": torch.cat([ordinary.novel, hidden.novel]),
            "comparable": torch.cat(comparable),
            "hidden": torch.arange(len(rows)) >= len(ordinary),
        }
        return pd.DataFrame({name: column.numpy() for name, column in columns.items()})

    def limit(self, table: pd.DataFrame, accept: float | None = None) -> float:
        share = min(0.9999, round((accept or self.settings.accept) + self.rejected_as_irrelevant, 6))
        return float(novel_limit(torch.tensor(table.comparable[~table.hidden].to_numpy()), share))

    def caught(self, table: pd.DataFrame, accept: float | None = None) -> float:
        if table.hidden.nunique() < 2:
            return float("nan")
        return float((table.comparable[table.hidden] > self.limit(table, accept)).mean())

    def figures(self, table: pd.DataFrame, judges: Sequence[int]) -> Figures:
        """Of the hidden classes that may judge. The others get only their own row."""
        judging = table[~table.hidden | table.label.isin(judges)]
        if judging.hidden.nunique() < 2:
            return {}
        hidden = table[table.hidden]
        by_class = (hidden.comparable > self.limit(table)).groupby(hidden.label).mean()
        return figures_of({"caught": over_classes(self.caught, judging), "auroc": over_classes(auroc, judging)}) | {
            "hidden_classes": int(judging.label[judging.hidden].nunique()),
            "curve": [[accept, self.caught(judging, accept)] for accept in _CURVE],
            "caught_by_class": {path_of(self.known.classes[label]): share for label, share in by_class.items()},
        }


def hidden_figures(reader: TrialReader, examples: Examples) -> Figures:
    """Hiding each class, and each whole branch. Classes that chose the backbone do not judge it."""
    known, score = reader.known, reader.settings.novel
    choosers = set(examples.labels[torch.tensor(examples.texts("role") == CHOOSER)].tolist())
    judges = [label for label in range(len(known.classes)) if label not in choosers]
    figures = reader.figures(reader.table(hide_in_turn(known, score, known.classes)), judges)
    branches = []
    for depth in range(1, len(known.classes[0])):
        nodes = nodes_with_siblings(known, depth)
        if nodes and (found := reader.figures(reader.table(hide_in_turn(known, score, nodes)), judges)):
            branches.append(
                {"level": known.levels[depth - 1]} | {k: found[k] for k in ("caught", "auroc", "intervals")}
            )
    return figures | {"branches": branches}


def estimate_of(known: FitData, examples: Examples, outcomes: pd.DataFrame, hidden: Figures, accept: float) -> Figures:
    """`estimate.json`."""
    return known_figures(outcomes, hidden, accept) | {
        "pictures": len(examples),
        "objects": int(known.objects.max()) + 1,
        "classes": class_rows(known, outcomes, hidden.get("caught_by_class", {})),
        "doubtful": _doubtful(known, examples),
    }


def known_figures(outcomes: pd.DataFrame, hidden: Figures, accept: float) -> Figures:
    """With those of the `hidden` classes. Where none could be hidden, `caught` and `auroc` are None."""
    figures = figures_of(
        {
            "accuracy": over_classes(lambda table: table.right.mean(), outcomes),
            "accepted": over_classes(lambda table: table.accepted.mean(), outcomes),
            "recognised": over_classes(lambda table: table.recognised.mean(), outcomes),
        }
    )
    return {
        "version": VERSION,
        **{name: figures.get(name, hidden.get(name)) for name in (*FIGURES, "recognised")},
        "intervals": figures["intervals"] | hidden.get("intervals", {}),
        "accept": accept,
        "judged": len(outcomes),
        "hidden_classes": hidden.get("hidden_classes", 0),
        "branches": hidden.get("branches", []),
        "curve": hidden.get("curve", []),
    }


def class_rows(known: FitData, outcomes: pd.DataFrame, caught: dict[str, float]) -> list[Figures]:
    pictures, objects, by_label = (
        known.train_labels.bincount(minlength=len(known.classes)),
        known.object_counts,
        dict(list(outcomes.groupby("label"))),
    )
    rows = []
    for label, lineage in enumerate(known.classes):
        judged = by_label.get(label, outcomes[:0])
        mistakes = Counter(judged.nearest[~judged.right].tolist()).most_common(2)
        rows.append(
            {
                "name": path_of(lineage),
                "pictures": int(pictures[label]),
                "objects": int(objects[label]),
                "judged": len(judged),
                "accuracy": float(judged.right.mean()) if len(judged) else None,
                "accepted": float(judged.accepted.mean()) if len(judged) else None,
                "recognised": float(judged.recognised.mean()) if len(judged) else None,
                "mistaken_for": {path_of(known.classes[other]): count / len(judged) for other, count in mistakes},
                "caught": caught.get(path_of(lineage)),
            }
        )
    return rows


def _doubtful(known: FitData, examples: Examples) -> list[Figures]:
    doubts = pd.DataFrame({name: column.numpy() for name, column in label_doubts(known).items()})
    table = examples.table
    return [
        {
            "id": table.id[found.row] or f"row {found.row}",
            "hash": table.hash[found.row],
            "label": path_of(table.lineage[found.row]),
            "rival": path_of(known.classes[found.rival]),
            "doubt": found.doubt,
        }
        for found in doubts[doubts.doubt > _DOUBT].nlargest(_DOUBTFUL, "doubt").itertuples()
    ]
