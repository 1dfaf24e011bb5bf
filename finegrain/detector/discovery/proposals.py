"""Proposed classes, each with the chance that a batch of known classes alone would give one as clear."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy.stats import rankdata
from torch import Tensor

from finegrain._util.tensors import chunks, in_chunks
from finegrain.detector.discovery.objects import object_components
from finegrain.detector.discovery.pockets import FEWEST_OBJECTS, Floats, Pocket, Rows, Side, find_pockets
from finegrain.detector.discovery.space import clustering_space
from finegrain.scores.base import State, head_logits
from finegrain.scores.discriminant_head import discriminant_head, head_temperature
from finegrain.scores.fit_data import FitData
from finegrain.scores.folds import FOLDS
from finegrain.scores.gaussian import (
    class_means,
    discriminant,
    projected,
    relative_distance,
    squared_distances,
    with_background,
)
from finegrain.scores.pool.fit import PoolFit

LINKED = 2500
"""So many of the batch, and as many examples, are clustered."""
_APART = 0.4
"""Two groups are two classes from this share of the usual squared distance between a known class and the next."""
_REACH, _ROUNDS = 0.9, 2


@dataclass(frozen=True)
class Scan:
    batch: Side
    examples: Side
    labels: Tensor
    """The examples'."""
    p_values: Floats

    @staticmethod
    def of(features: Tensor, objects: Rows, p_values: Floats, known: FitData, head: State) -> "Scan":
        """A batch may have any mix of classes. `head` says how likely each is at a place, and so what to expect."""
        stored, labels = known.outputs.features, known.train_labels
        kept = known.folds.kept.nonzero()[:, 0]

        def chances(some: Tensor) -> Tensor:
            return head_logits(some.double(), head).softmax(dim=1)

        parts = list(chunks(len(features), len(known.classes)))
        nearest = torch.cat([chances(features[rows]).argmax(dim=1) for rows in parts])
        weights, firsts = _counted_once(objects, nearest)
        stored_weights, stored_firsts = _counted_once(known.folds.objects[kept].numpy(), labels)
        counts = sum(torch.tensor(weights[rows]) @ chances(features[rows]) for rows in parts)
        stored_counts = labels.bincount(torch.tensor(stored_weights), len(known.classes))
        by_class = torch.stack([counts / stored_counts.clamp_min(1e-9), counts + stored_counts], dim=1)

        def expectations(some: Tensor) -> tuple[Floats, Floats]:
            odds, sizes = torch.cat([chances(some[rows]) @ by_class for rows in chunks(len(some), len(by_class))]).T
            return (1 / (1 + odds)).numpy(), sizes.numpy()

        linked = _linked_rows(firsts, p_values)
        space, stored_linked = (
            clustering_space(features[linked], p_values[linked], known),
            np.sort(_shuffled(stored_firsts)[:LINKED]),
        )
        batch = Side(space.points(features), linked, weights, *expectations(features))
        chance, sizes = (values[kept.numpy()] for values in expectations(stored))
        examples = Side(space.points(stored)[kept], stored_linked, stored_weights, chance, sizes)
        return Scan(batch, examples, labels, p_values)

    @cached_property
    def _apart(self) -> float:
        means = class_means(self.examples.points, self.labels)[0]
        to_next = squared_distances(means[:: -(-len(means) // LINKED)], means).topk(2, largest=False).values[:, 1]
        return _APART * float(to_next.quantile(0.5))

    def pockets(self, least: float) -> list[Pocket]:
        return find_pockets(self.batch, self.examples, self.p_values, least, self._apart)

    def joined(self, pockets: list[Pocket]) -> list[Pocket]:
        """One class may lie on several branches of the tree. The clearest part gives the evidence."""
        while len(pockets) > 1:
            means = torch.stack([self.batch.points[pocket.rows].mean(dim=0) for pocket in pockets])
            errors = (1 - means.square().sum(dim=1)) / torch.tensor([len(pocket.rows) - 1 for pocket in pockets])
            distances = (squared_distances(means, means) - 2 * (errors + errors.unsqueeze(1))).fill_diagonal_(torch.inf)
            if distances.min() > self._apart:
                break
            pair = divmod(int(distances.argmin()), len(pockets))
            first, second = (pockets[number] for number in pair)
            others = [pocket for number, pocket in enumerate(pockets) if number not in pair]
            pockets = [Pocket(np.union1d(first.rows, second.rows), max(first.evidence, second.evidence)), *others]
        return pockets

    def grown(self, pockets: list[Pocket]) -> list[Pocket]:
        """A tree's branches are ragged. Each picture goes to the nearest pocket or known class, if that is in reach."""
        points, (means, residuals) = self.batch.points, class_means(self.examples.points, self.labels)
        reach = residuals.square().sum(dim=1).quantile(_REACH)
        for _ in range(_ROUNDS):
            centres = torch.cat([*(points[pocket.rows].mean(dim=0, keepdim=True) for pocket in pockets), means])
            homes = _homes(points, centres, reach)
            for number, pocket in enumerate(pockets):  # One that is more varied than the known classes keeps its own.
                homes[pocket.rows[homes[pocket.rows] < 0]] = number
            pockets = [pocket._replace(rows=np.flatnonzero(homes == number)) for number, pocket in enumerate(pockets)]
            pockets = [pocket for pocket in pockets if len(pocket.rows) >= FEWEST_OBJECTS]
        return pockets


def _homes(points: Tensor, centres: Tensor, reach: Tensor) -> Rows:
    def nearest(rows: slice) -> Tensor:
        distances, homes = squared_distances(points[rows], centres).min(dim=1)
        return torch.where(distances <= reach, homes, -1)

    return in_chunks(nearest, len(points)).numpy()


def _counted_once(objects: Rows, classes: Tensor) -> tuple[Floats, Rows]:
    """Weights, and the first rows. An object counts once for each class, since a frame or a case may hold several."""
    pairs = pd.Series(objects).groupby([objects, classes.numpy()])
    return 1 / pairs.transform("size").to_numpy(np.float64), np.flatnonzero(pairs.cumcount() == 0)


def _shuffled(rows: Rows) -> Rows:
    return np.random.default_rng(0).permutation(rows)


def _linked_rows(rows: Rows, p_values: Floats) -> Rows:
    """A third is the most unusual, so that a small class in a large batch is not missed."""
    order = _shuffled(rows)
    unusual = order[np.argsort(p_values[order], kind="stable")[: LINKED // 3]]
    return np.sort(np.concatenate([unusual, order[~np.isin(order, unusual)]])[:LINKED])


LEVEL = 0.4
"""Proposals up to this p-value are made. That comes to at most half a false one in a batch."""
_SURE, _UNUSUAL = 0.05, 0.25
"""One that is not sure must also hold pictures that are unusual, taken one by one."""
_CONFIRMED, _STRAY = 0.09, 0.25
_STAND_INS, _HALF_FOLDS_OUT = 6, 6
_WEAK, _USUAL_EXCESS = 3.0, 2.0


class Proposal(NamedTuple):
    rows: Rows
    p_value: float


class _FalsePockets(NamedTuple):
    """In known batches they come at some rate, and the evidence of each exceeds `_WEAK` by an exponential amount.

    Its mean is known from only the `observed` ones, which makes the tail heavier: a Lomax distribution.
    """

    rate: float
    excess: float
    observed: int

    def p_value(self, evidence: float) -> float:
        tail = (1 + max(0.0, evidence - _WEAK) / (self.observed * self.excess)) ** -self.observed
        return -math.expm1(-self.rate * tail)

    def evidence_at(self, p_value: float) -> float:
        tail = min(1.0, -math.log1p(-p_value) / self.rate)
        return _WEAK + self.observed * self.excess * (tail ** (-1 / self.observed) - 1)


def propose(
    features: Tensor,
    objects: Rows,
    p_values: Floats,
    known: FitData,
    copy_limit: float | None,
    walk: PoolFit | None = None,
) -> list[Proposal]:
    """Find the proposals, the clearest first.

    `copy_limit` is what told the batch's objects apart, if its groups are not known. `walk` has the batch as its pool.
    """
    if len(np.unique(objects)) < FEWEST_OBJECTS:
        return []
    temperature = head_temperature(known)
    false = _false_pockets(known, temperature, copy_limit)
    scan = Scan.of(features, objects, p_values, known, discriminant_head(known, temperature))
    pockets = scan.grown(scan.joined(scan.pockets(false.evidence_at(LEVEL))))
    pockets.sort(key=lambda pocket: -pocket.evidence)
    if pockets and walk and walk.is_usable:
        pockets = _confirmed(pockets, np.sqrt(p_values * walk.p_values(features).numpy()), len(known.labels))
    pockets = [pocket for pocket in pockets if len(np.unique(objects[pocket.rows])) >= FEWEST_OBJECTS]
    found = (Proposal(pocket.rows, false.p_value(pocket.evidence)) for pocket in pockets)
    return [one for one in found if one.p_value <= _SURE or np.median(p_values[one.rows]) <= _UNUSUAL]


def _confirmed(pockets: list[Pocket], joint: Floats, examples: int) -> list[Pocket]:
    """Keep what the walk finds unusual too. A known class that is thinly labelled has pockets, but no scarce labels.

    `joint` is the geometric mean of each picture's own p-value and the walk's.
    """
    slack = 1 / examples**0.5 / 4  # Few examples cannot give a small p-value.
    confirmed = (pocket for pocket in pockets if np.median(joint[pocket.rows]) <= _CONFIRMED + slack)
    return [pocket._replace(rows=pocket.rows[joint[pocket.rows] <= _STRAY + slack]) for pocket in confirmed]


def _false_pockets(known: FitData, temperature: float, copy_limit: float | None) -> _FalsePockets:
    """Whole groups of the examples stand in for a batch, beside a fit that lacks them."""
    excesses, rng, tried = [_USUAL_EXCESS], np.random.default_rng(0), 0
    some = known.folds.sample(3 * LINKED)
    for _ in range(_STAND_INS):
        folds = torch.tensor(rng.choice(2 * FOLDS, _HALF_FOLDS_OUT, replace=False))
        rest = known.without(is_out := torch.isin(known.folds.halves, folds) & known.folds.fresh & some)
        rows = (is_out & (rest.folds.object_counts[known.labels] > 0)).nonzero()[:, 0]
        if len(rows) < FEWEST_OBJECTS or rest.folds.object_counts.count_nonzero() < 2:
            continue
        features, objects = known.outputs.features[rows], known.folds.objects[rows].numpy()
        if copy_limit is not None:  # The batch's groups are not known, and so neither may these be.
            objects = object_components(features, torch.arange(len(rows)), known.spread_scale, copy_limit)
        state = with_background(rest.moments, discriminant(rest.moments, rest.is_balanced, rest.shrinkage))
        p_values = rankdata(-relative_distance(projected(features, state), state).numpy()) / (len(rows) + 1)
        scan = Scan.of(features, objects, p_values, rest, discriminant_head(rest, temperature))
        excesses += [pocket.evidence - _WEAK for pocket in scan.pockets(_WEAK)]
        tried += 1
    return _FalsePockets(len(excesses) / max(1, tried), float(np.mean(excesses)), len(excesses))
