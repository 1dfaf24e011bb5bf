"""Fitting the space in which labelled and unlabelled pictures are compared.

Whitening by the known classes alone would miss the directions in which new ones differ. So the pictures that are far
from all labels are clustered, and the space is fitted again with those clusters as further classes.
"""

import torch
from torch import Tensor

from finegrain._util.devices import seeded
from finegrain._util.tensors import in_chunks
from finegrain.models.moments import Moments
from finegrain.scores.base import unit_length
from finegrain.scores.gaussian import (
    class_means,
    discriminant,
    projected,
    relative_distance,
    squared_distances,
    whitening,
    with_background,
)
from finegrain.scores.pool.walk import NO_LABEL, Graph, Space

_SAMPLE = 6000
_WIDEST, _DIRECTIONS = 384, 80
_SHRINKAGE = 0.15
_ROUNDS = 2
_JUNK = 3.0
"""A picture is junk if it lies so many times as far from every class, squared, as its outermost examples do."""
_UNUSUAL = 0.3
"""The share of the unlabelled pictures among which clusters are sought."""
_PER_CLUSTER, _MOST_CLUSTERS, _FEWEST = 25, 60, 8


def standardising(features: Tensor, scale: Tensor) -> Space:
    """Centre and scale the features, and cut very wide ones to their principal components."""
    some, scale = features[:: -(-len(features) // _SAMPLE)].float(), scale.float()
    centre = some.mean(dim=0)
    if len(scale) <= _WIDEST:
        return Space(centre, scale.diag())
    return Space(centre, scale.unsqueeze(1) * principal_directions((some - centre) * scale, _WIDEST))


def standardised(features: Tensor, first: Space) -> Tensor:
    return in_chunks(lambda rows: (features[rows].float() - first.centre) @ first.transform, len(features))


def fit_directions(values: Tensor, labels: Tensor) -> Tensor:
    """Find the matrix that takes standardised `values` into the space. An unlabelled one has `NO_LABEL`."""
    rows = _sample(values, labels)
    values, labels = values[rows], labels[rows]
    is_labelled = labels != NO_LABEL
    classes = labels[is_labelled].unique(return_inverse=True)[1]
    whiten = _within_whitening(values[is_labelled], classes)
    transform = whiten @ principal_directions(values @ whiten, _DIRECTIONS)
    if (~is_labelled).sum() < _FEWEST:
        return transform
    novelty = _novelty(values[~is_labelled], values[is_labelled], classes)
    for _ in range(_ROUNDS):
        graph = Graph(unit_length(values @ transform), len(classes))
        scarcity = graph.near.scarcity(graph.mass(labels))[~is_labelled]
        order = sum(score / score.std().clamp_min(1e-9) for score in (scarcity, novelty)).argsort(descending=True)  # type: ignore[union-attr]
        unusual = graph.points[~is_labelled][order[: round(_UNUSUAL * len(order))]]
        seeds = kmeans(unusual, _spread(unusual, min(_MOST_CLUSTERS, max(2, len(unusual) // _PER_CLUSTER))), 8)
        centres = torch.cat([class_means(graph.points[is_labelled], classes)[0], seeds])
        fixed = torch.full_like(labels, NO_LABEL).masked_scatter(is_labelled, classes)
        clusters = _nearest(graph.points, kmeans(graph.points, centres, 3, fixed), fixed)
        transform = cluster_directions(values, clusters, _DIRECTIONS)
    return transform


def cluster_directions(values: Tensor, clusters: Tensor, count: int) -> Tensor:
    """Whiten by the scatter within the clusters, and keep the directions in which their means differ most."""
    whiten, means = _within_whitening(values, clusters), class_means(values, clusters)[0]
    return whiten @ principal_directions(means @ whiten, min(count, len(means)))


def _sample(values: Tensor, labels: Tensor) -> Tensor:
    """Positions of `_SAMPLE` points, at most half of them labelled. Junk would take the place of new classes."""
    order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(0))
    labelled = evenly_by_class(labels, _SAMPLE // 2)
    means, residuals = class_means(values[labelled], labels[labelled])
    limit, others = _JUNK * residuals.square().sum(dim=1).quantile(0.99), order[labels[order] == NO_LABEL][:_SAMPLE]
    others = others[squared_distances(values[others], means).amin(dim=1) <= limit]
    return torch.cat([labelled, others[: _SAMPLE - len(labelled)]])


def evenly_by_class(labels: Tensor, most: int) -> Tensor:
    """Positions of at most so many labelled points, in order. The largest classes lose theirs first."""
    order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(0))
    order = order[labels[order] != NO_LABEL]
    order = order[labels[order].argsort(stable=True)]
    ranks = torch.arange(len(order)) - torch.searchsorted(labels[order], labels[order])
    return order[ranks.argsort(stable=True)[:most]].sort().values


def _novelty(values: Tensor, labelled: Tensor, classes: Tensor) -> Tensor:
    moments = Moments.of(labelled, classes, int(classes.max()) + 1)
    state = with_background(moments, discriminant(moments, is_balanced=True))
    return relative_distance(projected(values, state), state).float()


def _within_whitening(values: Tensor, classes: Tensor) -> Tensor:
    residuals = class_means(values, classes)[1]
    return whitening((residuals.T @ residuals).double() / len(residuals), 0, _SHRINKAGE).float()


def principal_directions(centred: Tensor, count: int) -> Tensor:
    """The directions of most variance, as columns."""
    if centred.shape[1] <= 3 * _WIDEST:
        return torch.linalg.eigh((centred.T @ centred).double()).eigenvectors[:, -count:].float()
    with seeded(0):
        return torch.svd_lowrank(centred, min(count + 32, len(centred)), niter=3)[2][:, :count]


def _spread(points: Tensor, count: int) -> Tensor:
    return points[torch.randperm(len(points), generator=torch.Generator().manual_seed(0))[:count]]


def _nearest(points: Tensor, centres: Tensor, fixed: Tensor | None) -> Tensor:
    homes = squared_distances(points, centres).argmin(dim=1)
    return homes if fixed is None else torch.where(fixed == NO_LABEL, homes, fixed)


def kmeans(points: Tensor, centres: Tensor, rounds: int, fixed: Tensor | None = None) -> Tensor:
    """Move the centres. A point that has a `fixed` centre stays with it."""
    for _ in range(rounds):
        homes = _nearest(points, centres, fixed)
        centres = centres.index_copy(0, homes.unique(), class_means(points, homes)[0])
    return centres


def spread_sample(points: Tensor, count: int) -> Tensor:
    """Positions of up to `count` points that stand for all of them: one from the middle of each cluster."""
    centres = kmeans(points, _spread(points, count), 8)
    return squared_distances(centres, points).argmin(dim=1).unique()
