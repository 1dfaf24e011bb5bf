"""Measuring a detector on its own examples: out of fold, and with classes hidden in turn."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from finegrain.data.imageset import ImageSet
from finegrain.data.lineage import path_of
from finegrain.detector.calibrate import CalibrationImages, comparable_by_class
from finegrain.detector.estimate import Branch, ClassFigures, DoubtfulLabel, Estimate, Unknowns
from finegrain.detector.folds import label_doubts, less_offsets
from finegrain.detector.hidden_classes import Trial, hide_in_turn, nodes_with_siblings
from finegrain.detector.info import DetectorSettings
from finegrain.detector.thresholds import novel_limit
from finegrain.measures.classification import LEAST_DOUBT
from finegrain.measures.ranges import Figure, mean_over_classes, new_class_count, share_of_pictures, variance_of_mean
from finegrain.scores.fit_data import FitData
from finegrain.scores.folds import FOLDS
from finegrain.scores.hierarchical import node_numbers

_CURVE = [0.5, 0.6, 0.7, 0.75, 0.8, 0.85, 0.88, 0.9, 0.92, 0.94, 0.95, 0.96, 0.97, 0.98, 0.99]
_CAUGHT_VARIANCE, _AUROC_VARIANCE = 0.06, 0.015
"""What classes usually differ by."""
FEWEST_JUDGED = 5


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
    columns["object"] = images.objects
    table = pd.DataFrame({name: column.numpy() for name, column in columns.items()}, pd.Index(rows.numpy(), name="row"))
    table["right"] = table.label == table.nearest
    return table.assign(recognised=table.right & table.accepted)


def shares_of(outcomes: pd.DataFrame, units: pd.Series) -> dict[str, Any]:
    columns = {"accuracy": outcomes.right, "accepted": outcomes.accepted, "recognised": outcomes.recognised}
    return {name: share_of_pictures(column, units) for name, column in columns.items()}


def caught_of(table: pd.DataFrame, limit: float, new_classes: int, further: float = 0.0) -> Figure:
    """Each hidden `node` counts alike, however many pictures it has: a new class may be like any of them."""
    hidden = table[table.hidden]
    return mean_over_classes(
        (hidden.comparable > limit).groupby(hidden.node).mean(), new_classes, _CAUGHT_VARIANCE, further
    )


def auroc_of(table: pd.DataFrame, new_classes: int) -> Figure:
    """The mean of the hidden nodes' AUROCs."""
    known, hidden = table[~table.hidden], table[table.hidden]
    by_node = pd.Series(_share_below(hidden.novel, known.novel)).groupby(hidden.node.to_numpy()).mean()
    further = variance_of_mean(_share_below(known.novel, hidden.novel), known.object)
    return mean_over_classes(by_node, new_classes, _AUROC_VARIANCE, further)


def _share_below(scores: pd.Series, others: pd.Series) -> NDArray[np.float64]:
    ordered = np.sort(others)
    return (ordered.searchsorted(scores, "left") + ordered.searchsorted(scores, "right")) / (2 * len(ordered))


@dataclass(frozen=True)
class TrialReader:
    """Judges a trial's images as the detector would: by class, and at its rate of acceptance."""

    known: FitData
    settings: DetectorSettings
    size_offsets: torch.Tensor | None = None
    rejected_otherwise: float = 0.0
    """The share of known images that only the pool, or the test for irrelevant pictures, rejects."""

    def table(self, trial: Trial) -> pd.DataFrame:
        """The known images and then the `hidden` ones, with their `novel` and `comparable` scores."""
        ordinary, hidden = trial
        comparable = [ordinary.novel, hidden.novel]
        if self.settings.by_class and len(ordinary):
            adjusted, others = (
                trial if self.size_offsets is None else (less_offsets(p, self.size_offsets) for p in trial)
            )
            objects, classes = self.known.folds.objects[ordinary.rows], len(self.known.classes)
            scores, offsets = comparable_by_class(adjusted, objects, classes, self.settings.accept)
            comparable = [scores, others.novel - offsets[others.nearest]]
        rows = torch.cat([ordinary.rows, hidden.rows])
        columns = {
            "row": rows,
            "label": self.known.labels[rows],
            "node": self.known.labels[rows],
            "object": self.known.folds.objects[rows],
            "nearest": torch.cat([ordinary.nearest, hidden.nearest]),
            "novel": torch.cat([ordinary.novel, hidden.novel]),
            "comparable": torch.cat(comparable),
            "hidden": torch.arange(len(rows)) >= len(ordinary),
        }
        return pd.DataFrame({name: column.numpy() for name, column in columns.items()})

    def limit(self, table: pd.DataFrame, accept: float | None = None) -> float:
        share = min(0.9999, round((accept or self.settings.accept) + self.rejected_otherwise, 6))
        return float(novel_limit(torch.tensor(table.comparable[~table.hidden].to_numpy()), share))

    def figures(self, table: pd.DataFrame, evaluated: Sequence[int], new_classes: int | None = None) -> Unknowns:
        """Compute the catch and the AUROC, leaving all but the `evaluated` classes out of the totals."""
        judging = table[~table.hidden | table.label.isin(evaluated)]
        if judging.hidden.nunique() < 2:
            return Unknowns()
        count, accept = new_classes or new_class_count(len(self.known.classes)), self.settings.accept
        known, hidden, limit = table[~table.hidden], table[table.hidden], self.limit(table)

        def caught_at(share: float) -> float:
            return caught_of(judging, self.limit(table, min(0.9999, max(0.01, share))), count).value

        error = variance_of_mean(known.comparable > limit, known.object) ** 0.5
        from_threshold = ((caught_at(accept - 2 * error) - caught_at(accept + 2 * error)) / 4) ** 2
        by_class = (hidden.comparable > limit).groupby(hidden.label).mean()
        return Unknowns(
            caught=caught_of(judging, limit, count, from_threshold),
            auroc=auroc_of(judging, count),
            hidden_classes=int(judging.label[judging.hidden].nunique()),
            new_classes=count,
            curve=[[share, caught_at(share)] for share in _CURVE],
            caught_by_class={path_of(self.known.classes[label]): share for label, share in by_class.items()},
        )


def evaluation_classes(examples: ImageSet) -> list[int]:
    """List the classes that had no say in choosing the backbone. Only they can test it."""
    selecting = set(examples.labels[examples.column("selects") != ""].tolist())
    return [label for label in range(len(examples.classes)) if label not in selecting]


def hidden_figures(reader: TrialReader, examples: ImageSet) -> Unknowns:
    """Hide each class and each whole branch in turn, and measure how much of it is caught."""
    known, score, evaluated = reader.known, reader.settings.novel, evaluation_classes(examples)
    branches = []
    for depth in range(1, len(known.classes[0])):
        if not (nodes := nodes_with_siblings(known, depth)):
            continue
        table = reader.table(hide_in_turn(known, score, nodes))
        table["node"] = node_numbers(known.classes)[:, depth - 1].numpy()[table.label]
        if found := reader.figures(table, evaluated, new_class_count(len(nodes))).figures():
            branches.append(Branch(level=known.levels[depth - 1], **found))
    return replace(
        reader.figures(reader.table(hide_in_turn(known, score, known.classes)), evaluated), branches=branches
    )


def estimate_of(known: FitData, outcomes: pd.DataFrame, hidden: Unknowns, accept: float) -> Estimate:
    """Sum up what became of the known images, beside the figures of the hidden classes."""
    return Estimate(
        **shares_of(outcomes, outcomes.object) | hidden.figures(),
        accept=accept,
        judged=len(outcomes),
        pictures=len(known.train_labels),
        objects=int(known.folds.objects.max()) + 1,
        grouped=known.folds.grouped,
        hidden_classes=hidden.hidden_classes,
        new_classes=hidden.new_classes,
        branches=hidden.branches,
        curve=hidden.curve,
        classes=_class_figures(known, outcomes, hidden.caught_by_class),
    )


def _class_figures(known: FitData, outcomes: pd.DataFrame, caught: Mapping[str, float]) -> list[ClassFigures]:
    pictures, by_label = (
        known.train_labels.bincount(minlength=len(known.classes)),
        dict(list(outcomes.groupby("label"))),
    )
    rows = []
    for label, name in enumerate(map(path_of, known.classes)):
        judged = by_label.get(label, outcomes[:0])
        accuracy, accepted, recognised = (
            float(column.mean()) if len(judged) else None
            for column in (judged.right, judged.accepted, judged.recognised)
        )
        mistakes = Counter(judged.nearest[~judged.right].tolist()).most_common(2)
        rivals = {path_of(known.classes[other]): count / len(judged) for other, count in mistakes}
        counts = int(pictures[label]), int(known.folds.object_counts[label]), len(judged)
        rows.append(ClassFigures(name, *counts, accuracy, accepted, recognised, rivals, caught.get(name)))
    return rows


def doubtful_labels(known: FitData, examples: ImageSet) -> list[DoubtfulLabel]:
    """List the labels that a fit without their picture finds far less likely than another class, the worst first."""
    doubts = pd.DataFrame({name: column.numpy() for name, column in label_doubts(known).items()})
    ids, hashes, lineages = (examples.column(name) for name in ("id", "hash", "lineage"))
    return [
        DoubtfulLabel(
            ids[row] or f"row {row}", hashes[row], path_of(lineages[row]), path_of(known.classes[rival]), doubt
        )
        for row, rival, doubt in doubts[doubts.doubt > LEAST_DOUBT]
        .sort_values("doubt", ascending=False)
        .itertuples(index=False)
    ]
