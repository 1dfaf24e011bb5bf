"""What a batch as a whole says: how much of it is unknown, and whether it has drifted or moved."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.stats import rankdata
from torch import Tensor

from finegrain.detector.discovery.proposals import Proposal
from finegrain.models.moments import Moments
from finegrain.scores.fit_data import FitData

_PERMUTATIONS = 1999
_LEVELS, _CAUTION = (0.02, 0.05, 0.1, 0.2), 2.2
_CLASS_SLACK = 1.6
"""A batch may consist of the known classes that are rejected most often."""
CLEAR, _PURITY = 0.03, 0.8
_FEWEST_CLASSES = 3
_STRAYS = 0.05
"""A class with less than this share of the largest may hold only that one's strays."""
_LEAST_SHIFT = 0.015
"""A squared distance, where that of a picture from its class's mean is 1."""
_SHARED, _LIKENESS = 0.33, 0.6


def least_unknown_share(
    p_values: NDArray[np.float64], proposals: Sequence[Proposal], objects: float, calibration_objects: int
) -> float:
    """Bound the share of a batch's pictures that are of unknown classes from below, with 95% confidence.

    Two things count: the pictures of clear proposals, and low p-values beyond what known classes give. `objects` is
    how many independent pictures the batch amounts to.
    """
    if not len(p_values):
        return 0.0
    is_proposed, proposed = np.zeros(len(p_values), dtype=bool), 0.0
    for rows in (rows for rows, p_value in proposals if p_value <= CLEAR):
        # Half of the known pictures that have strayed into it have a p-value above 0.5.
        proposed += _PURITY * max(len(rows) - 2 * float((p_values[rows] > 0.5).sum()), len(rows) / 2)
        is_proposed[rows] = True

    def excess(is_counted: NDArray[np.bool_], level: float) -> float:
        usual = min(1.0, _CLASS_SLACK * level)
        error = (usual * (1 - usual) * (1 / objects + 1 / calibration_objects)) ** 0.5
        return float((((p_values <= level) - usual) @ is_counted / len(p_values) - _CAUTION * error) / (1 - usual))

    others = max(0.0, *(excess(~is_proposed, level) for level in _LEVELS))
    everything = max(excess(np.ones_like(is_proposed), level) for level in _LEVELS)
    return min(1.0, max(proposed / len(p_values) + others, everything))


def drift_p(calibration: NDArray[np.float64], batch: NDArray[np.float64]) -> float:
    """The chance that known images would score this high. Each value must come from another object.

    A permutation test on Savage's scores, which weigh the highest ranks most: that is where a few unknowns show.
    """
    if not len(batch):
        return 1.0
    ranks = rankdata(np.concatenate([calibration, batch]))
    weights, rng = -np.log1p(-ranks / (len(ranks) + 1)), np.random.default_rng(0)
    smaller, sign = (
        (weights[len(calibration) :], 1) if len(batch) <= len(calibration) else (weights[: len(calibration)], -1)
    )
    sums = np.array(
        [rng.choice(weights, len(smaller), replace=False, shuffle=False).sum() for _ in range(_PERMUTATIONS)]
    )
    return float((1 + np.sum(sign * sums >= sign * smaller.sum() - 1e-9)) / (1 + _PERMUTATIONS))


def common_shift(features: Tensor, nearest: Tensor, known: FitData) -> Tensor | None:
    """What the whole batch has moved by, if its classes have all moved one way and kept their places to each other.

    New classes lie each in its own direction from the nearest known one.
    """
    scale, moments = known.spread_scale, Moments.of(features, nearest, len(known.classes))
    is_used = moments.counts[moments.present] >= max(2, _STRAYS * float(moments.counts.max()))
    classes = moments.present[is_used]
    if len(classes) < min(_FEWEST_CLASSES, len(known.classes)):
        return None
    counts, stored = moments.counts[classes].double(), known.moments.class_means[classes] * scale
    moves = (moments.class_means[is_used] + moments.mean - known.moments.mean) * scale - stored
    # Each class's move is set against the mean of the others', so that its own noise adds nothing.
    shared = (moves * (moves.sum(dim=0) - moves)).sum(dim=1) / (len(moves) - 1)
    squares = moves.square().sum(dim=1) - 1 / counts - 1 / known.moments.counts[classes]
    before, after = (_about_their_mean(means, counts) for means in (stored, stored + moves))
    is_one_move = shared.quantile(0.25) > _LEAST_SHIFT and counts @ shared > _SHARED * counts @ squares
    if not (is_one_move and torch.cosine_similarity(before, after, dim=0) > _LIKENESS):
        return None
    return (moves.median(dim=0).values / scale).nan_to_num(posinf=0, neginf=0).float()


def _about_their_mean(means: Tensor, counts: Tensor) -> Tensor:
    return (counts.sqrt().unsqueeze(1) * (means - counts @ means / counts.sum())).flatten()
