"""Clustering a heap of pictures that has no labels."""

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.cluster.hierarchy import fcluster, linkage
from torch import Tensor

from finegrain._util.tensors import in_chunks
from finegrain.models.moments import Moments
from finegrain.scores.base import unit_length
from finegrain.scores.gaussian import class_means, squared_distances
from finegrain.scores.pool.space import cluster_directions, kmeans, principal_directions, standardised, standardising
from finegrain.scores.pool.walk import Neighbourhoods, Space

_SAMPLE = 8000
"""So many pictures are clustered, and the others join the nearest cluster."""
_PRINCIPAL, _DIRECTIONS, _NEIGHBOURS, _ROUNDS = 128, 48, 10, 3
_PER_ROOT, _SMALLEST = 1.6, 4
"""It starts with 1.6 times the square root of the pictures as clusters."""
_TOUCHING = 0.13
_AT_HOME = 0.3
"""A picture stays ungrouped unless this share of its neighbours is in its cluster."""


def cluster_heap(features: Tensor) -> tuple[NDArray[np.intp], Tensor]:
    """Give each picture its cluster, from 0 for the largest, or -1. Also returns unit vectors for their likeness."""
    some = features[torch.randperm(len(features), generator=torch.Generator().manual_seed(0))[:_SAMPLE]]
    first = standardising(some, Moments.of(some, torch.zeros(len(some), dtype=torch.long), 1).scale(False))
    values = standardised(some, first)
    directions = principal_directions(values, _PRINCIPAL)
    if len(some) < 2 * _NEIGHBOURS:
        return np.full(len(features), -1), Space(first.centre, first.transform @ directions).points(features)
    points = unit_length(values @ directions)
    near = Neighbourhoods.of_many(points, points, _NEIGHBOURS).rows
    tree = linkage(torch.pdist(unit_length(points[near].mean(dim=1))).numpy(), "ward")
    clusters = torch.tensor(fcluster(tree, round(_PER_ROOT * len(some) ** 0.5), "maxclust")).long()
    # Whitening by the clusters plays down pose and background, as whitening by classes does in a detector.
    for _ in range(_ROUNDS):
        points = unit_length(values @ (directions := cluster_directions(values, clusters, _DIRECTIONS)))
        centres = kmeans(points, class_means(points, clusters)[0], _ROUNDS)
        clusters = squared_distances(points, centres).argmin(dim=1)
    merged = _merged(clusters, near[:, 1:], len(centres))

    every = Space(first.centre, first.transform @ directions).points(features)
    homes = merged[in_chunks(lambda rows: squared_distances(every[rows], centres).argmin(dim=1), len(every))]
    around = merged[clusters][Neighbourhoods.of_many(every, points, _NEIGHBOURS).rows]
    homes = torch.where((around == homes.unsqueeze(1)).float().mean(dim=1) > _AT_HOME, homes, len(centres))
    sizes = homes.bincount(minlength=len(centres) + 1).index_fill(0, torch.tensor(len(centres)), 0)
    ranks = sizes.argsort(descending=True, stable=True).argsort()
    return torch.where(sizes[homes] >= _SMALLEST, ranks[homes], -1).numpy(), every


def _merged(clusters: Tensor, near: Tensor, count: int) -> Tensor:
    """Join clusters that are parts of one mass: many of their pictures have their neighbours in the other.

    Returns what each cluster has become.
    """
    links = (clusters.unsqueeze(1) * count + clusters[near]).flatten().bincount(minlength=count**2).view(count, count)
    links, merged = (links + links.T).double(), torch.arange(count)
    while True:
        own = links.diagonal().clamp_min(1)
        touching = (links / (own * own.unsqueeze(1)).sqrt()).fill_diagonal_(0)
        if touching.max() < _TOUCHING:
            return merged
        kept, gone = divmod(int(touching.argmax()), count)
        for side in (links, links.T):
            side[kept] += side[gone]
            side[gone] = 0
        merged[merged == gone] = kept
