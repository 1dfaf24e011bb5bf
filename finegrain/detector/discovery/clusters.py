"""Grouping a batch's unusual pictures by themselves, for a detector that holds no examples to set them beside."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform
from torch import Tensor

from finegrain._util.tensors import chunks, in_chunks
from finegrain.models.moments import Moments
from finegrain.scores.base import unit_length
from finegrain.scores.pool.walk import Space

_NEIGHBOURS = 5
_DIRECTIONS = 32
_UNUSUAL = 0.15
"""Below this p-value a picture is worth grouping. A whole group of such is far rarer than one."""
_LINK, _REACH = 0.2, 0.2
"""Cosine distances: within a group on average, and from a group to the pictures that speak for it. Both were
chosen on known classes that were hidden. With longer links, the models of one unknown maker run together."""
_SMALLEST = 4
_LINKED_AT_ONCE = 8000


def batch_space(features: Tensor) -> Space:
    """Find the directions in which this batch varies most."""
    some = features[:: math.ceil(len(features) / _LINKED_AT_ONCE)].double()
    centre, scale = some.mean(dim=0), Moments.of(some, torch.zeros(len(some), dtype=torch.long), 1).scale(False)
    standard = (some - centre) * scale
    projection = scale.unsqueeze(1) * torch.linalg.eigh(standard.T @ standard).eigenvectors[:, -_DIRECTIONS:]
    return Space(centre.float(), projection.float())


def unusual_groups(
    features: Tensor, objects: NDArray[np.intp], p_values: NDArray[np.float64], is_foreign: NDArray[np.bool_]
) -> list[NDArray[np.intp]]:
    """The rows of each, the largest first. An object goes where its first picture does."""
    firsts = np.sort(np.unique(objects, return_index=True)[1])
    if len(firsts) <= _NEIGHBOURS:
        return []
    found = _groups(batch_space(features[firsts]).points(features[firsts]), p_values[firsts], ~is_foreign[firsts])
    return [np.flatnonzero(np.isin(objects, objects[firsts[rows]])) for rows in sorted(found, key=len, reverse=True)]


def _groups(points: Tensor, p_values: NDArray[np.float64], is_relevant: NDArray[np.bool_]) -> list[NDArray[np.intp]]:
    """Foreign pictures are unlike each other, and join none."""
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
    return found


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
