"""Setting a detector's thresholds, from known images alone."""

import math
from dataclasses import replace
from fractions import Fraction

import torch
from torch import Tensor

from finegrain.scores.base import FitData, Score
from finegrain.scores.fitted import Fitted
from finegrain.scores.hierarchical import mass_off_path, node_numbers

RELATIVES_ACCEPTED = 0.99
"""The share of stand-ins for unknown relatives that the foreign test must let through."""
_MAX_FOLDS = 10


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


def distance_of_relatives(score: Score, known: FitData) -> Tensor:
    """How far an unknown relative may lie: each top branch is scored as if it had never been trained on."""
    nodes = node_numbers(known.classes)
    branches = next(column for column in nodes.T if column.max() > 0)[known.train_labels] % _MAX_FOLDS
    distances = []
    for branch in branches.unique():
        rest = branches != branch
        state = score.fit(replace(known, train=known.train.rows(rest), train_labels=known.train_labels[rest]))
        distances.append(Fitted(score, state)(known.train.rows(~rest)))
    return torch.cat(distances).quantile(RELATIVES_ACCEPTED)


def ancestor_doubts(logits: Tensor, labels: Tensor, nodes: Tensor, sure: float) -> Tensor:
    """With its own node hidden, an image can only be named wrongly. A real claim must be surer than most of those."""
    doubts = torch.full((nodes.shape[1] - 1,), 0.5, dtype=torch.float64)
    for level, column in enumerate(nodes.T[:-1]):
        if column.max() >= 2:  # With fewer than three nodes, hiding one leaves no choice to be unsure about.
            hidden = logits.masked_fill(column == column[labels].unsqueeze(1), -math.inf)
            doubts[level] = mass_off_path(hidden, nodes)[:, level].quantile(1 - sure).clamp_max(0.5)
    return doubts
