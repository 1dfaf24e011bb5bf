"""Which pictures of a batch show one object, so that a burst counts once."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from finegrain.scores.fit_data import FitData
from finegrain.scores.gaussian import squared_distances

BURST = 0.5
"""Two separate photographs of one class lie at a squared distance of about 2, and seldom this near."""
_COMPARED_AT_ONCE, _SAMPLE = 10_000, 2000


def copy_limit(known: FitData | None) -> float:
    """The squared distance of near copies: `BURST`, or less where different known objects come that close."""
    if known is None:
        return BURST
    rows = known.folds.sample(_SAMPLE)
    points, objects = (
        ((known.outputs.features[rows] - known.moments.mean) * known.spread_scale),
        known.folds.objects[rows],
    )
    distances = squared_distances(points, points).masked_fill(objects.unsqueeze(1) == objects, math.inf)
    return min(BURST, 0.9 * float(distances.amin(dim=1).clamp(1e-4, 1).quantile(0.02))) if len(points) else BURST


def object_components(features: Tensor, groups: Tensor, scale: Tensor | None, limit: float = BURST) -> NDArray[np.intp]:
    """Each picture's object: its group, joined with any whose first picture is all but the same as that group's."""
    _, firsts, numbers = np.unique(groups.numpy(), return_index=True, return_inverse=True)
    if scale is None or len(firsts) < 2:
        return numbers
    # Copies lie side by side along any direction, so a large batch need not be compared all with all.
    direction = torch.randn(len(scale), generator=torch.Generator().manual_seed(0)) * scale.float()
    order, links = (features @ direction)[firsts].argsort(), []
    for part in order.tensor_split(math.ceil(len(order) / _COMPARED_AT_ONCE)):
        points = features[firsts[part.numpy()]]
        points = (points - points.mean(dim=0)) * scale.float()
        for rows in torch.arange(len(part)).split(1024):
            distances = squared_distances(points[rows], points)
            has_copy = (distances < limit).sum(dim=1) > 1
            # A link to its first and its last copy joins a burst as well as links to all would.
            is_near = (distances[has_copy] < limit).byte()
            for ends in (is_near.argmax(dim=1), len(part) - 1 - is_near.flip(1).argmax(dim=1)):
                links.append(part[torch.stack([rows[has_copy], ends])])
    first, second = torch.cat(links, dim=1).numpy()
    graph = coo_array((np.ones(len(first)), (first, second)), (len(firsts),) * 2)
    return connected_components(graph, directed=False)[1][numbers]
