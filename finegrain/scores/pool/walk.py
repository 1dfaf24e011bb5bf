"""A random walk over labelled and unlabelled pictures, which measures how scarce labels are at each place."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import coo_array, diags_array
from torch import Tensor

from finegrain._util.tensors import in_chunks
from finegrain.scores.base import State, unit_length

NO_LABEL = -1
NEIGHBOURS = 24
"""A picture's scarcity comes from so many of the stored ones."""
_LINKS, _STEPS = 7, 6
_USUAL_RATIO = 4
"""With more pictures than this to each labelled one, the walk needs more links to reach a label."""
_PRIOR_LINKS = 5
_LEAST_MASS = 0.02
_COMPARED_AT_ONCE = 512
_STORED = ("points", "mass", "start", "slope", "held_out")


@dataclass(frozen=True)
class Space:
    """Maps features to unit vectors that are near where the pictures are of one class."""

    centre: Tensor
    transform: Tensor

    def project(self, features: Tensor) -> Tensor:
        return unit_length((features.float() - self.centre) @ self.transform)

    def points(self, features: Tensor) -> Tensor:
        return in_chunks(lambda rows: self.project(features[rows]), len(features))


@dataclass(frozen=True)
class Neighbourhoods:
    """For each picture, the positions of the stored points that are nearest, and weights that add up to 1."""

    rows: Tensor
    weights: Tensor

    @staticmethod
    def of(queries: Tensor, points: Tensor, count: int = NEIGHBOURS) -> "Neighbourhoods":
        likeness, rows = (queries @ points.T).topk(min(count + 1, len(points)))
        # Weights that fall to zero at the edge keep a verdict from jumping when rounding swaps two neighbours.
        weights = (likeness[:, :-1] - likeness[:, -1:] + 1e-6).sqrt()
        return Neighbourhoods(rows[:, :-1], weights / weights.sum(dim=1, keepdim=True))

    @staticmethod
    def of_many(queries: Tensor, points: Tensor, count: int = NEIGHBOURS) -> "Neighbourhoods":
        parts = [Neighbourhoods.of(some, points, count) for some in queries.split(_COMPARED_AT_ONCE)]
        return Neighbourhoods(torch.cat([part.rows for part in parts]), torch.cat([part.weights for part in parts]))

    def scarcity(self, mass: Tensor) -> Tensor:
        """About 0 among labelled pictures, and about 4 where the walk finds none."""
        return -(_LEAST_MASS + (mass[self.rows] * self.weights).sum(dim=1)).log()


class Graph:
    """Links each point to its nearest, and those back to it."""

    def __init__(self, points: Tensor, labelled: int) -> None:
        count, ratio = len(points), len(points) / max(1, labelled)
        links = min(count - 2, round(_LINKS * max(1, ratio / _USUAL_RATIO) ** 0.5))
        self.points, self.near = points, Neighbourhoods.of_many(points, points, max(NEIGHBOURS, links + 1))
        self._links = self.near.rows[:, 1 : links + 1].numpy()
        starts = np.arange(count).repeat(links)
        one_way = coo_array((np.ones(len(starts)), (starts, self._links.ravel())), (count, count))
        both_ways = ((one_way + one_way.T) > 0).astype(float)
        self._step = diags_array(1 / both_ways.sum(axis=1).clip(1)) @ both_ways

    def shares(self, labels: Tensor) -> NDArray[np.float64]:
        """For each class, the share of labelled points among the neighbours of its own."""
        is_labelled = labels.numpy() != NO_LABEL
        own, to_labelled = labels.numpy()[is_labelled], is_labelled[self._links[is_labelled]].sum(axis=1)
        links = np.bincount(own) * self._links.shape[1]
        return (np.bincount(own, to_labelled) + _PRIOR_LINKS * is_labelled.mean()) / (links + _PRIOR_LINKS)

    def mass(self, labels: Tensor) -> Tensor:
        """Spread mass from the labelled points. A known class ends with about 1, however common it is in the pool."""
        classes = labels.numpy()
        is_labelled = classes != NO_LABEL
        mass, total = np.zeros(len(classes)), np.zeros(len(classes))
        mass[is_labelled] = 1 / self.shares(labels)[classes[is_labelled]]
        for _ in range(_STEPS):
            mass = self._step @ mass
            total += mass / _STEPS
        return torch.tensor(total).float()


@dataclass(frozen=True)
class Crowding:
    """What a detector keeps of its pool. It adds to the novelty of a picture that lies where labels are scarce."""

    space: Space
    points: Tensor
    mass: Tensor
    start: Tensor
    """The scarcity from which it adds anything."""
    slope: Tensor
    held_out: Tensor
    """Each labelled example's scarcity while its object was hidden. NaN if it cannot be held out."""

    def held_out_at(self, rows: Tensor) -> Tensor:
        """What it would add to these examples if they had no label."""
        return self.gated(self.held_out[rows]).nan_to_num()

    def gated(self, scarcity: Tensor) -> Tensor:
        return self.slope * (scarcity.double() - self.start).clamp_min(0)

    def compute(self, features: Tensor) -> Tensor:
        return self.gated(Neighbourhoods.of(self.space.project(features), self.points).scarcity(self.mass))

    def __call__(self, features: Tensor) -> Tensor:
        return torch.cat([self.compute(some) for some in features.split(_COMPARED_AT_ONCE)])

    def tensors(self) -> State:
        return vars(self.space) | {name: getattr(self, name) for name in _STORED}

    @staticmethod
    def load(tensors: State) -> "Crowding":
        space = Space(tensors["centre"], tensors["transform"])
        return Crowding(space, *(tensors[name] for name in _STORED))
