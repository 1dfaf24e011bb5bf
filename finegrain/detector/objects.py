"""Finding the examples that show one object: those of a group, copies, and bursts that nobody has declared."""

import re
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree
from scipy.stats import chi2
from torch import Tensor

from finegrain._util.tensors import chunks
from finegrain.data.inspection import COPIES
from finegrain.detector.bursts import clump_links, run_links
from finegrain.scores.fit_data import FitData
from finegrain.scores.gaussian import squared_distances

# Squared distances, as shares of that between two pictures of the class, and between two of any one class.
_NEAR_IN_CLASS, _NEAR_IN_ANY, _COPY = 0.2, 0.06, 0.02
_CHANCE = 0.002
"""With few features, different objects come close by chance. At most this share of them may be taken for copies."""
_COMPARED_AT_ONCE = 1024
_SAME, _SKETCH = 1e-6, 8
_ROUNDS = 3
"""Frames make bursts, and bursts make sessions."""


class Objects(NamedTuple):
    numbers: Tensor
    grouped: dict[str, int]
    """How many pictures each kind of evidence has joined to an earlier one."""


def find_objects(known: FitData, table: pd.DataFrame) -> Objects:
    """Number the objects. `table` has each image's `id`, `hash`, `group` and `taken`, empty where it is not known."""
    groups, ids = table.group.to_numpy(object), table.id.to_numpy(object)
    is_copy = table.group.str.startswith(COPIES).to_numpy(bool)
    is_frame = groups == table.id.str.partition("#")[0].to_numpy(object)
    is_declared = (groups != "") & ~is_copy & ~is_frame
    numbers = _joined(np.arange(len(table)), _links_of_equals(np.where(is_copy, "", groups)))
    grouped: dict[str, int] = {}

    def join(evidence: str, links: NDArray[np.intp]) -> bool:
        nonlocal numbers
        before, numbers = numbers.max(), _joined(numbers, links)
        if count := int(before - numbers.max()):
            grouped[evidence] = grouped.get(evidence, 0) + count
        return bool(count)

    copies = [_links_of_equals(groups), _links_of_equals(table.hash.to_numpy(object))]
    join("copies", np.concatenate([*copies, *_near_copies(known, torch.tensor(groups != ""))]))
    for evidence, order in _orders(ids, table.taken.to_numpy(object), np.flatnonzero(~is_declared)).items():
        for by_class in (False, True):
            for _ in range(_ROUNDS):
                if not join(evidence, run_links(known, numbers, order, by_class)):
                    break
    join("likeness", clump_links(known, numbers, np.flatnonzero(~is_declared)))
    return Objects(torch.tensor(numbers), grouped)


def _orders(ids: Any, times: Any, rows: NDArray[np.intp]) -> dict[str, NDArray[np.intp]]:
    """Sort the `rows` in each way that may put the frames of a burst side by side."""

    def by_number(name: str) -> str:
        return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)

    orders = {
        "time": sorted(rows[times[rows] != ""], key=lambda row: (times[row], by_number(ids[row]))),
        "path": sorted(rows[ids[rows] != ""], key=lambda row: by_number(ids[row])),
        "name": sorted(rows[ids[rows] != ""], key=lambda row: by_number(PurePath(ids[row]).name)),
        "order": rows[ids[rows] == ""],
    }
    return {evidence: np.array(order) for evidence, order in orders.items() if len(order)}


def _joined(numbers: NDArray[np.intp], links: NDArray[np.intp]) -> NDArray[np.intp]:
    first, second = numbers[links].T
    graph = coo_array((np.ones(len(first)), (first, second)), (numbers.max() + 1,) * 2)
    return pd.factorize(connected_components(graph, directed=False)[1][numbers])[0]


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
    """Find the rows that differ by rounding alone. Returns pairs of positions in `features` and in `stored`."""
    if not len(features) or not len(stored):
        return torch.zeros(0, 2, dtype=torch.long)
    some = torch.cat([part[:: max(1, len(part) // 1000)] for part in (stored, features)])
    centre, limit = some.mean(dim=0), _SAME * float(some.var(dim=0, correction=0).sum())
    # A projection shortens every distance, so no pair is missed in the sketches.
    axes = torch.linalg.qr(torch.randn(len(centre), _SKETCH, generator=torch.Generator().manual_seed(0))).Q
    new, old = (
        KDTree(torch.cat([(part[rows] - centre).float() @ axes for rows in chunks(len(part))]).numpy())
        for part in (features, stored)
    )
    near = new.query_ball_tree(old, limit**0.5)
    pairs = (
        torch.tensor([(row, other) for row, others in enumerate(near) for other in sorted(others)]).view(-1, 2).long()
    )
    distances = [(features[part[:, 0]] - stored[part[:, 1]]).square().sum(dim=1) for part in pairs.split(4096)]
    return pairs[torch.cat(distances) <= limit]
