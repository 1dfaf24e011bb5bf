"""What a batch as a whole says: how much of it is unknown, and whether it has drifted or moved."""

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.stats import rankdata
from torch import Tensor

from finegrain.models.moments import Moments
from finegrain.scores.fit_data import FitData

_PERMUTATIONS = 1999
_FEWEST_CLASSES = 3
_STRAYS = 0.05
"""A class with less than this share of the largest may hold only that one's strays."""
_LEAST_SHIFT = 0.015
"""A squared distance, where that of a picture from its class's mean is 1."""
_SHARED, _LIKENESS = 0.33, 0.6


def unknown_share(p_values: NDArray[np.float64]) -> float:
    """Half of the known images have a p-value above 0.5. Close unknowns have some too, so this errs low."""
    return float(np.clip(1 - 2 * np.mean(p_values > 0.5), 0, 1)) if len(p_values) else 0.0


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
