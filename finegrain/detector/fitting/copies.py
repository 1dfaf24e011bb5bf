"""Which examples show one object: those of one group, and copies or near copies of each other."""

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.stats import chi2
from torch import Tensor

from finegrain.compute.large_tensors import chunks
from finegrain.scores.fit_data import FitData
from finegrain.scores.gaussian import squared_distances

# Squared distances, as shares of that between two pictures of the class, and between two of any one class.
_NEAR_IN_CLASS, _NEAR_IN_ANY, _COPY = 0.2, 0.06, 0.02
_CHANCE = 0.002
"""With few features, different objects come close by chance. At most this share of them may be taken for copies."""
_COMPARED_AT_ONCE = 1024
_SAME = 1e-6


def object_numbers(known: FitData, groups: NDArray[np.object_], hashes: NDArray[np.object_]) -> Tensor:
    """`groups` and `hashes` are empty where they are not known."""
    links = [_links_of_equals(groups), _links_of_equals(hashes), *_near_copies(known, torch.tensor(groups != ""))]
    first, second = np.concatenate(links).T
    graph = coo_array((np.ones(len(first)), (first, second)), (len(groups),) * 2)
    return torch.tensor(pd.factorize(connected_components(graph, directed=False)[1])[0])


def _links_of_equals(names: NDArray[np.object_]) -> NDArray[np.intp]:
    numbers, rows = pd.factorize(names)[0], np.flatnonzero(names != "")
    return np.stack([rows, np.unique(numbers, return_index=True)[1][numbers[rows]]], axis=1)


def _near_copies(known: FitData, is_grouped: Tensor) -> list[NDArray[np.intp]]:
    features, scale = known.outputs.features, known.spread_scale
    within = known.moments.within * scale.outer(scale)
    dimensions = float(within.trace() ** 2 / within.square().sum().clamp_min(1e-30))
    links, direction = [], torch.randn(len(scale), generator=torch.Generator().manual_seed(0)) * scale.float()
    # Copies lie side by side along any direction, so a large class need not be compared all with all.
    order = np.lexsort(((features @ direction).numpy(), known.labels.numpy()))
    for members in torch.tensor(order).split(known.labels.bincount().tolist()):
        if len(members) < 2:
            continue
        by_chance = chi2.ppf(_CHANCE / len(members), dimensions) / dimensions if dimensions > 0 else 0.0
        for rows in members.tensor_split(-(-len(members) // _COMPARED_AT_ONCE)):
            points = (features[rows] - features[rows].mean(dim=0)) * scale
            distances = squared_distances(points, points)
            usual = float(distances[distances > _COPY].median().nan_to_num())
            near = max(min(_NEAR_IN_CLASS, by_chance) * usual, min(_NEAR_IN_ANY, by_chance) * 2)
            # One false link would join two whole groups, so between those it takes a plain copy.
            limits = torch.where(is_grouped[rows].unsqueeze(1) & is_grouped[rows], min(_COPY, by_chance) * 2, near)
            links.append(rows[(distances <= limits).triu(1).nonzero()].numpy())
    return links


def find_same(features: Tensor, stored: Tensor) -> Tensor:
    """Pairs of positions in the two, of rows that differ by rounding alone."""
    centre, spread = stored.mean(dim=0), stored[:: max(1, len(stored) // 1000)].var(dim=0, correction=0).sum()
    pairs = [torch.zeros(0, 2, dtype=torch.long)]
    for new in chunks(len(features)):
        for old in chunks(len(stored)):
            distances = squared_distances((features[new] - centre).double(), (stored[old] - centre).double())
            pairs.append((distances <= _SAME * spread).nonzero() + torch.tensor([new.start, old.start]))
    return torch.cat(pairs)
