"""Grouping a batch's unknown pictures into proposed classes, with no number of them given."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform
from torch import Tensor

from finegrain.compute.large_tensors import chunks, in_chunks
from finegrain.models.moments import Moments
from finegrain.scores.base import unit_length
from finegrain.scores.fit_data import FitData
from finegrain.scores.gaussian import SHRINKAGE, discriminant, whitening

_NEIGHBOURS = 5
_DIRECTIONS = 32
_UNUSUAL = 0.15
"""Below this p-value a picture is worth grouping. A whole group of such is far rarer than one."""
_LINK, _REACH = 0.2, 0.2
"""Cosine distances: within a group on average, and from a group to the pictures that speak for it. Both were
chosen on known classes that were hidden. With longer links, the models of one unknown maker run together."""
_SMALLEST = 4
_LINKED_AT_ONCE = 8000


def clusters_of(
    features: Tensor, p_values: NDArray[np.float64], is_foreign: NDArray[np.bool_], known: FitData | None
) -> NDArray[np.int64]:
    """Each picture's proposed class, from 1 for the largest, or 0."""
    if len(features) <= _NEIGHBOURS:
        return np.zeros(len(features), dtype=np.int64)
    return proposed_classes(_directions(features, known), p_values, ~is_foreign)


def _directions(features: Tensor, known: FitData | None) -> Tensor:
    """Unit vectors: half from where the known classes differ, and half from where this batch does."""
    some = features[:: math.ceil(len(features) / _LINKED_AT_ONCE)].double()
    if known is None:
        moments = Moments.of(some, torch.zeros(len(some), dtype=torch.long), 1)
        whiten, maps = moments.scale(False).diag(), []
    else:
        scale = known.moments.scale(known.is_balanced)
        whiten = scale.unsqueeze(1) * whitening(known.moments.within * scale.outer(scale), 0, SHRINKAGE)
        maps = [discriminant(known.moments, known.is_balanced)["transform"]]
        # With known images beside it, a batch of one class does not fall apart along its noise.
        some = torch.cat([some, known.outputs.features[known.sample(max(200, len(some)))]])
    centre = some.mean(dim=0)
    whitened = (some - centre) @ whiten
    maps.append(whiten @ torch.linalg.eigh(whitened.T @ whitened).eigenvectors[:, -_DIRECTIONS:])

    def joined_views(rows: slice) -> Tensor:
        return unit_length(
            torch.cat([unit_length((features[rows] - centre) @ projection) for projection in maps], dim=1)
        ).float()

    return in_chunks(joined_views, len(features))


def proposed_classes(
    points: Tensor, p_values: NDArray[np.float64], is_relevant: NDArray[np.bool_]
) -> NDArray[np.int64]:
    """Each point's class, from 1 for the largest, or 0. Foreign pictures are unlike each other, and join none."""
    nearest = torch.cat(
        [(points[rows] @ points.T).topk(_NEIGHBOURS + 1).indices for rows in chunks(len(points), len(points) // 16 + 1)]
    )
    smooth = in_chunks(lambda rows: unit_length(points[nearest[rows]].mean(dim=1)), len(points))
    candidates = np.flatnonzero(
        is_relevant & (np.minimum(p_values, np.median(p_values[nearest.numpy()], axis=1)) < _UNUSUAL)
    )
    found = []
    for linked in _linked(smooth, candidates):
        members = linked[np.isin(nearest[linked].numpy(), linked).mean(axis=1) >= 0.5]
        if len(members) < _SMALLEST:
            continue
        # The odd pictures of a known class resemble each other too, but they lie among its ordinary ones.
        is_near = (smooth @ smooth[members].mean(dim=0) > 1 - _REACH).numpy()
        is_near[members] = True
        if np.median(p_values[is_near]) < _UNUSUAL and (p_values[members] < 0.05).sum() >= _SMALLEST - 1:
            found.append(members)
    clusters = np.zeros(len(points), dtype=np.int64)
    for number, members in enumerate(sorted(found, key=len, reverse=True), start=1):
        clusters[members] = number
    return clusters


def _linked(points: Tensor, candidates: NDArray[np.intp]) -> list[NDArray[np.intp]]:
    """Average linkage. Of very many candidates a sample is linked, and the others join the group that they would."""
    if len(candidates) < _SMALLEST:
        return []
    some = candidates[:: math.ceil(len(candidates) / _LINKED_AT_ONCE)]
    distances = squareform((1 - points[some] @ points[some].T).clamp_min(0).numpy(), checks=False)
    labels = fcluster(linkage(distances, "average"), _LINK, "distance")
    groups = [some[labels == label] for label in np.flatnonzero(np.bincount(labels) >= _SMALLEST)]
    if groups and len(others := np.setdiff1d(candidates, some)):
        likeness, best = (points[others] @ torch.stack([points[members].mean(dim=0) for members in groups]).T).max(
            dim=1
        )
        groups = [
            np.append(members, others[((best == n) & (likeness > 1 - _LINK)).numpy()])
            for n, members in enumerate(groups)
        ]
    return groups
