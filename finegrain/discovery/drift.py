"""What a batch as a whole says: how much of it is unknown, and whether it has drifted."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, vstack
from scipy.sparse.csgraph import connected_components
from scipy.stats import rankdata
from torch import Tensor

from finegrain.scores.gaussian import squared_distances

_PERMUTATIONS = 1999
_BURST = 0.5
"""Two separate photographs of one class lie at a squared distance of about 2, and seldom this near."""
_LINKED_AT_ONCE = 10_000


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


def object_components(features: Tensor, groups: Tensor, scale: Tensor | None) -> NDArray[np.intp]:
    """Each picture's object: its group, joined with any whose first picture is all but the same as that group's."""
    _, firsts, numbers = np.unique(groups.numpy(), return_index=True, return_inverse=True)
    if scale is None or not len(firsts):
        return numbers
    components = []
    for rows in np.array_split(firsts, math.ceil(len(firsts) / _LINKED_AT_ONCE)):
        points = ((features[rows] - features[rows].mean(dim=0)) * scale).float()
        near = [csr_array((squared_distances(part, points) < _BURST).numpy()) for part in points.split(1024)]
        components.append(sum(map(len, components)) + connected_components(vstack(near), directed=False)[1])
    return np.concatenate(components)[numbers]


def one_per_object(features: Tensor, groups: Tensor, scale: Tensor | None) -> NDArray[np.intp]:
    """The position of each object's first picture."""
    return np.sort(np.unique(object_components(features, groups, scale), return_index=True)[1])
