"""Setting a detector's thresholds, from known images alone."""

import math
from dataclasses import replace
from fractions import Fraction

import pandas as pd
import torch
from torch import Tensor

from finegrain.detector.rule import Rule, Test
from finegrain.detector.settings import DetectorSettings
from finegrain.evaluation.scorer import Fitted, Scorer
from finegrain.scores.base import Known, Score
from finegrain.scores.hierarchical import mass_off_path, node_numbers
from finegrain.sources.base import Record
from finegrain.splits.manifest import Split
from finegrain.splits.partitions import draw_share

RELATIVES_ACCEPTED = 0.99
"""The share of stand-ins for unknown relatives that the foreign test must let through."""
_MAX_FOLDS = 10


def calibration_share(split: Split, settings: DetectorSettings, model_chose: bool) -> float | None:
    """The share of the validation images that must choose nothing. None if they need no dividing."""
    return settings.calibration if (model_chose or settings.fits_on_val) and not split.is_multi_label else None


def validation_roles(split: Split, share: float | None) -> tuple[pd.Series, pd.Series]:
    """The manifest rows that may choose, and those that calibrate. With no `share`, all do both."""
    manifest, is_val = split.manifest, split.manifest.set == "val"
    if share is None:
        return is_val, is_val
    val = manifest[is_val]
    # With a lone image per class, a draw within each class would leave nothing to calibrate on.
    for lineages in (val.lineage, [()] * len(val)):
        records = [
            Record(key, "", name, group=group) for key, name, group in zip(val.id, lineages, val.group, strict=True)
        ]
        drawn = draw_share(records, share, split.hierarchy.seed, "calibration")
        if len(drawn) >= share * len(val) / 2:
            break
    calibrates = is_val & manifest.id.isin(drawn)
    return is_val & ~calibrates, calibrates


def rejections_allowed(images: int, accept: float) -> int:
    """A threshold at the m-th highest of n scores rejects a fresh known image with chance m / (n + 1)."""
    return math.floor((images + 1) * (1 - Fraction(str(accept))))


def shortage(images: int, accept: float) -> str | None:
    """Says so if there are too few calibration images for the rate. Each of the two tests needs one rejection."""
    if rejections_allowed(images, accept) >= 2:
        return None
    needed = math.ceil(2 / (1 - Fraction(str(accept)))) - 1
    return (
        f"The detector has {images} calibration images, too few to accept {accept:.1%} of known images: that needs "
        f"{needed}. Its thresholds promise only {max(0, images - 1) / (images + 1):.1%}. Raise val_fraction, or "
        "lower detector.accept."
    )


def thresholds(novel: Tensor, foreign: Tensor, accept: float) -> tuple[Tensor, Tensor]:
    """The foreign test takes one of the rejections allowed, and the novel test the others."""
    return novel.topk(max(1, rejections_allowed(len(novel), accept) - 1)).values[-1], foreign.max()


def fit_rule(scorer: Scorer, settings: DetectorSettings, calibrates: pd.Series) -> Rule:
    novel, foreign = scorer.fit(settings.novel), scorer.fit(settings.foreign)
    novel_scores, foreign_scores = (torch.tensor(scorer.values(f, calibrates)).sort().values for f in (novel, foreign))
    novel_threshold, foreign_threshold = thresholds(novel_scores, foreign_scores, settings.accept)
    foreign_threshold = foreign_threshold.maximum(_distance_of_relatives(foreign.score, scorer.known))
    labels = torch.tensor(scorer.split.labels())[calibrates.tolist()]
    doubts = _doubts(
        scorer.outputs(calibrates).logits.double(), labels, node_numbers(scorer.split.classes), settings.sure
    )
    return Rule(
        scorer.split.classes,
        Test(novel, novel_threshold, novel_scores),
        Test(foreign, foreign_threshold, foreign_scores),
        doubts,
    )


def _distance_of_relatives(score: Score, known: Known) -> Tensor:
    """How far an unknown relative may lie: each top branch is scored as if it had never been trained on."""
    nodes = node_numbers(known.classes)
    branches = next(column for column in nodes.T if column.max() > 0)[known.train_labels] % _MAX_FOLDS
    distances = []
    for branch in branches.unique():
        rest = branches != branch
        state = score.fit(replace(known, train=known.train.rows(rest), train_labels=known.train_labels[rest]))
        distances.append(Fitted(score, state)(known.train.rows(~rest)))
    return torch.cat(distances).quantile(RELATIVES_ACCEPTED)


def _doubts(logits: Tensor, labels: Tensor, nodes: Tensor, sure: float) -> Tensor:
    """With its own node hidden, an image can only be named wrongly. A real claim must be surer than most of those."""
    doubts = torch.full((nodes.shape[1] - 1,), 0.5, dtype=torch.float64)
    for level, column in enumerate(nodes.T[:-1]):
        if column.max() >= 2:  # With fewer than three nodes, hiding one leaves no choice to be unsure about.
            hidden = logits.masked_fill(column == column[labels].unsqueeze(1), -math.inf)
            doubts[level] = mass_off_path(hidden, nodes)[:, level].quantile(1 - sure).clamp_max(0.5)
    return doubts
