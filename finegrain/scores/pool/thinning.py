"""Thinning a pool. Many pictures of one known object, or of one known class, would pass for a new class."""

import math

import torch
from torch import Tensor

from finegrain.scores.base import unit_length
from finegrain.scores.gaussian import class_means, squared_distances
from finegrain.scores.pool.space import principal_directions
from finegrain.scores.pool.walk import NO_LABEL, Graph

_SAMPLE, _COMPARED_AT_ONCE = 3000, 512
_COPY = 0.02
"""A picture is a copy if it is nearer to another than all but this share of the labelled objects are to the next."""
_DIRECTIONS, _USUAL_RATIO = 128, 4
_FAR_LAG = 12
"""Bursts are mostly shorter than this, and the stretches of a pool that is sorted by class are longer."""


def are_distinct(values: Tensor, groups: Tensor, labelled: int) -> Tensor:
    """Mask the standardised `values` that repeat no earlier one. The first rows are the `labelled` pictures."""
    step = -(-labelled // _SAMPLE)
    some, owners = values[:labelled:step], groups[:labelled:step]
    to_next = squared_distances(some, some).masked_fill(owners.unsqueeze(1) == owners, math.inf).amin(dim=1)
    rounding = 1e-4 * some.square().sum(dim=1).mean()
    copy, alike = (0.9 * to_next.quantile(_COPY)).maximum(rounding), to_next.median()

    distances, earlier = _nearest_earlier(values)
    is_repeat = (distances < copy) | ((distances < alike) & (groups[earlier] == groups))
    is_repeat[:labelled] &= groups[earlier[:labelled]] == groups[:labelled]
    pool = values[labelled:]
    is_near, is_near_later = ((pool[lag:] - pool[:-lag]).square().sum(dim=1) < alike for lag in (1, _FAR_LAG))
    if is_near.sum() > 2 * is_near_later.sum() + _FAR_LAG:
        is_repeat[labelled + 1 :] |= is_near
    return ~is_repeat


def in_proportion(values: Tensor, labels: Tensor) -> Tensor:
    """Mask the points that stay when the known classes that flood the pool are cut to the usual ratio.

    Among very many unlabelled pictures of one class, chance leaves large gaps between its few labelled ones.
    """
    is_labelled = labels != NO_LABEL
    points, classes = unit_length(values @ principal_directions(values, _DIRECTIONS)), labels[is_labelled].unique()
    graph = Graph(points, int(is_labelled.sum()))
    ratios = torch.tensor(1 / graph.shares(labels) - 1)[classes]
    nearest = squared_distances(points, class_means(points[is_labelled], labels[is_labelled])[0]).argmin(dim=1)
    lots = torch.rand(len(points), generator=torch.Generator().manual_seed(0))
    return is_labelled | (lots * ratios[nearest] < max(_USUAL_RATIO, 1.5 * float(ratios.median())))


def _nearest_earlier(values: Tensor) -> tuple[Tensor, Tensor]:
    found = []
    for rows in torch.arange(len(values)).split(_COMPARED_AT_ONCE):
        distances = squared_distances(values[rows], values[: rows[-1] + 1])
        distances[:, rows[0] :].masked_fill_(rows >= rows.unsqueeze(1), math.inf)
        found.append(distances.min(dim=1))
    return torch.cat([part.values for part in found]), torch.cat([part.indices for part in found])
