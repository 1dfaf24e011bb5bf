"""Fitting the walk, and scoring the labelled pictures as if they were in the pool, so that they can set thresholds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import pandas as pd
import torch
from torch import Tensor

from finegrain.data.groups import numbered_groups
from finegrain.scores.base import unit_length
from finegrain.scores.fit_data import FitData
from finegrain.scores.pool.elsewhere import is_from_elsewhere
from finegrain.scores.pool.space import evenly_by_class, fit_directions, standardised, standardising
from finegrain.scores.pool.thinning import are_distinct, in_proportion
from finegrain.scores.pool.walk import NO_LABEL, Crowding, Graph, Neighbourhoods, Space

SPACES = 5
FEWEST_POOLED, MOST_POOLED = 20, 30_000
"""The walk resolves no finer than the labels lie, so a larger pool would add time and little else."""
_MOST_LABELLED = 10_000


class Gate(NamedTuple):
    share: float
    """Of the known pictures, to which the pool adds nothing."""
    slope: float
    """In standard deviations of the known pictures' scores, for each unit of scarcity."""

    def start(self, usual: Tensor) -> Tensor:
        """Find the scarcity from which the pool counts. Half of the usual labels is no sign of a new class."""
        return usual.double().quantile(self.share).clamp_min(math.log(2))


CAUTIOUS, BOLD = Gate(0.995, 10), Gate(0.95, 6)
"""The bold gate catches more of a class that the pool holds, and a little less of any other."""
_CROWDED, _STANDARD_ERRORS = 0.02, 2.5


@dataclass(frozen=True)
class Nodes:
    """The pictures of both sets that the walk goes over, the labelled first."""

    known: FitData
    first: Space
    values: Tensor
    labelled_rows: Tensor
    pool_rows: Tensor
    distinct_rows: Tensor
    """Those of the pool that repeat no other. Of a very common class, not all are nodes."""

    @staticmethod
    def of(known: FitData, pool: Tensor, pool_groups: Sequence[str]) -> "Nodes":
        rows = evenly_by_class(known.labels, _MOST_LABELLED)
        features = torch.cat([known.outputs.features[rows], pool])
        # Junk would pull a common centre far from all the classes.
        first = replace(
            standardising(features, known.moments.scale(known.is_balanced)), centre=known.moments.mean.float()
        )
        values, objects = standardised(features, first), known.folds.objects
        numbers = torch.tensor(numbered_groups(pd.Series(list(pool_groups) or [""] * len(pool))))
        groups = torch.cat([objects[rows], objects.max() + 1 + numbers])
        is_kept = are_distinct(values, groups, len(rows))
        distinct, labels = is_kept[len(rows) :].nonzero()[:, 0], known.labels[rows]
        if len(distinct) >= FEWEST_POOLED:
            labels = torch.cat([labels, torch.full((len(pool),), NO_LABEL)])
            is_kept = is_kept.masked_scatter(is_kept, in_proportion(values[is_kept], labels[is_kept]))
        pooled = is_kept[len(rows) :].nonzero()[:, 0]
        return Nodes(known, first, values[is_kept], rows[is_kept[: len(rows)]], pooled, distinct)

    def labels(self, is_hidden: Tensor | None = None) -> Tensor:
        """Each node's class. The labelled pictures that are hidden count as part of the pool."""
        labels = self.known.labels if is_hidden is None else self.known.labels.masked_fill(is_hidden, NO_LABEL)
        return torch.cat([labels[self.labelled_rows], torch.full_like(self.pool_rows, NO_LABEL)])

    def linked(self, is_hidden: Tensor | None = None) -> tuple[Space, Graph]:
        """Fit a space without the hidden pictures' labels, and link all nodes in it."""
        directions = fit_directions(self.values, self.labels(is_hidden))
        graph = Graph(unit_length(self.values @ directions), len(self.labelled_rows))
        return replace(self.first, transform=self.first.transform @ directions), graph

    def near(self, space: Space, graph: Graph, rows: Tensor) -> Neighbourhoods:
        """Find the nodes around some labelled pictures."""
        return Neighbourhoods.of_many(space.points(self.known.outputs.features[rows]), graph.points)


@dataclass(frozen=True)
class PoolFit:
    nodes: Nodes
    space: Space
    points: Tensor
    mass: Tensor
    held_out: Tensor
    """Each labelled picture's scarcity while it and its object were hidden. NaN if it cannot be held out."""
    scarcity: Tensor
    """That of each of the pool's nodes."""

    @staticmethod
    def of(known: FitData, pool: Tensor, pool_groups: Sequence[str] = ()) -> "PoolFit | None":
        """None if the pool shows too few objects."""
        nodes, folds = Nodes.of(known, pool, pool_groups), known.folds
        if len(nodes.pool_rows) < FEWEST_POOLED:
            return None
        held_out = torch.full((len(known.labels),), torch.nan)
        can_hide = torch.ones_like(folds.kept) if folds.is_learnt is None else ~folds.is_learnt
        for fold in range(SPACES):
            is_in_fold = (folds.halves % SPACES == fold) & can_hide
            if not is_in_fold.any() or len(known.labels[~is_in_fold].unique()) < 2:
                continue
            space, graph = nodes.linked(is_in_fold)
            # A space hardly misses a fifth of the labels, but the walk would. So it loses a twentieth at a time.
            for half in folds.halves[is_in_fold].unique():
                is_hidden = is_in_fold & (folds.halves == half)
                near = nodes.near(space, graph, rows := is_hidden.nonzero()[:, 0])
                held_out[rows] = near.scarcity(graph.mass(nodes.labels(is_hidden)))
        space, graph = nodes.linked()
        mass = graph.mass(nodes.labels())
        return PoolFit(
            nodes, space, graph.points, mass, held_out, graph.near.scarcity(mass)[len(nodes.labelled_rows) :]
        )

    @cached_property
    def _usual(self) -> Tensor:
        """The scarcities of the known pictures that can stand for new ones."""
        known = self.nodes.known
        return self.held_out[known.folds.fresh & (known.folds.object_counts[known.labels] > 1) & ~self.held_out.isnan()]

    def p_values(self, features: Tensor) -> Tensor:
        """The chance that a known picture lies where labels are at least as scarce as around each of these."""
        scarcity = Neighbourhoods.of_many(self.space.points(features), self.points).scarcity(self.mass)
        return (1 + len(self._usual) - torch.searchsorted(self._usual.sort().values, scarcity)) / (1 + len(self._usual))

    @cached_property
    def is_unusual(self) -> Tensor:
        """Mask the pool's nodes that lie where few known ones do."""
        return self.scarcity > BOLD.start(self._usual)

    @cached_property
    def gate(self) -> Gate:
        """Be bold only where the pool holds clearly more unusual pictures than known classes would give."""
        folds, usual = self.nodes.known.folds, 1 - BOLD.share
        counts = len(folds.objects[folds.fresh].unique()), len(self.scarcity)
        error = (usual * (1 - usual) * sum(1 / count for count in counts)) ** 0.5
        return BOLD if self.is_unusual.double().mean() > usual + _CROWDED + _STANDARD_ERRORS * error else CAUTIOUS

    @cached_property
    def is_from_elsewhere(self) -> bool:
        nodes, labelled = self.nodes, len(self.nodes.labelled_rows)
        values, labels = nodes.values, nodes.labels()[:labelled]
        return self.gate == BOLD and is_from_elsewhere(values[:labelled], labels, values[labelled:], self.is_unusual)

    @property
    def is_usable(self) -> bool:
        return len(self._usual) >= FEWEST_POOLED and not self.is_from_elsewhere

    def crowding(self, spread: Tensor) -> Crowding:
        """`spread` is the standard deviation of the known pictures' novel scores."""
        start = self.gate.start(self._usual)
        return Crowding(self.space, self.points, self.mass, start, self.gate.slope * spread, self.held_out)
