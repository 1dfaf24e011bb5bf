"""Setting a detector's thresholds, from known images alone."""

import math
from collections import Counter
from collections.abc import Iterator
from fractions import Fraction

import torch
from torch import Tensor

from finegrain.config.lineage import shared_depth
from finegrain.scores.base import Score
from finegrain.scores.fit_data import FOLDS, FitData
from finegrain.scores.fitted import Fitted

RELATIVES_ACCEPTED = 0.99
"""The share of stand-ins for unknown relatives that the foreign test must let through."""
_HIDDEN_NODES = 50
STAND_INS = 2000
"""About this many nodes and images of each depth are enough."""


def rejections_allowed(images: int, accept: float) -> int:
    """A threshold at the m-th highest of n scores rejects a fresh known image with chance m / (n + 1)."""
    return math.floor((images + 1) * (1 - Fraction(str(accept))))


def shortage(images: int, accept: float, uses_folds: bool = False) -> str | None:
    """Says so if there are too few calibration images for the rate. Each of the two tests needs one rejection."""
    if rejections_allowed(images, accept) >= 2:
        return None
    needed = math.ceil(2 / (1 - Fraction(str(accept)))) - 1
    return (
        f"The detector has {images} calibration images, too few to accept {accept:.1%} of known images: that needs "
        f"{needed}. Its thresholds promise only {max(0, images - 1) / (images + 1):.1%}. "
        f"{'Add training images' if uses_folds else 'Raise val_fraction'}, or lower detector.accept."
    )


def thresholds(novel: Tensor, foreign: Tensor, accept: float) -> tuple[Tensor, Tensor]:
    """The foreign test takes one of the rejections allowed, and the novel test the others."""
    return novel.topk(max(1, rejections_allowed(len(novel), accept) - 1)).values[-1], foreign.max()


def hidden_in_turn(known: FitData, depth: int) -> Iterator[tuple[FitData, Tensor]]:
    """Stand-ins for unknown classes: the data without some nodes of this depth, and the positions of their images.

    Only a node with a sibling is hidden, and never all the siblings at once.
    """
    nodes = sorted({known.classes[label][:depth] for label in known.train_labels.unique().tolist()})
    siblings = Counter(node[:-1] for node in nodes)
    turn_of = {node: number % FOLDS for number, node in enumerate(n for n in nodes if siblings[n[:-1]] > 1)}
    turns = torch.tensor([turn_of.get(lineage[:depth], -1) for lineage in known.classes])[known.labels]
    is_large = len(known.labels) > STAND_INS
    needed = min(FOLDS, math.ceil(FOLDS * _HIDDEN_NODES / max(1, len(turn_of)))) if is_large else FOLDS
    wanted = known.sample(STAND_INS * FOLDS // needed)
    for turn in range(needed):
        if len(rows := ((turns == turn) & wanted).nonzero()[:, 0]):
            yield known.without(turns == turn), rows


def distances_of_relatives(score: Score, rest: FitData, rows: Tensor) -> Tensor:
    """How far unknown relatives lie: images of top branches, scored as if those had never been trained on."""
    return Fitted(score, score.fit(rest))(rest.outputs.rows(rows))


def top_depth(known: FitData) -> int:
    """The first at which the tree branches."""
    return 1 + shared_depth(min(known.classes), max(known.classes))
