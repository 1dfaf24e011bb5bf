"""Proposed classes, each with the chance that a batch of known classes alone would give one as clear."""

import math
from typing import NamedTuple

import numpy as np
import torch
from scipy.stats import rankdata
from torch import Tensor

from finegrain.discovery.objects import object_components
from finegrain.discovery.pockets import FEWEST_OBJECTS, Floats, Rows
from finegrain.discovery.scan import LINKED, Scan
from finegrain.scores.discriminant_head import discriminant_head, head_temperature
from finegrain.scores.fit_data import FOLDS, FitData
from finegrain.scores.gaussian import discriminant, projected, relative_distance, with_background

LEVEL = 0.4
"""Proposals up to this p-value are made. That comes to at most half a false one in a batch."""
_SURE, _UNUSUAL = 0.05, 0.25
"""One that is not sure must also hold pictures that are unusual, taken one by one."""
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
    features: Tensor, objects: Rows, p_values: Floats, known: FitData, copy_limit: float | None
) -> list[Proposal]:
    """The clearest first. `copy_limit` is what told the batch's objects apart, if its groups are not known."""
    if len(np.unique(objects)) < FEWEST_OBJECTS:
        return []
    temperature = head_temperature(known)
    false = _false_pockets(known, temperature, copy_limit)
    scan = Scan.of(features, objects, p_values, known, discriminant_head(known, temperature))
    pockets = scan.grown(scan.joined(scan.pockets(false.evidence_at(LEVEL))))
    pockets.sort(key=lambda pocket: -pocket.evidence)
    pockets = [pocket for pocket in pockets if len(np.unique(objects[pocket.rows])) >= FEWEST_OBJECTS]
    found = (Proposal(pocket.rows, false.p_value(pocket.evidence)) for pocket in pockets)
    return [one for one in found if one.p_value <= _SURE or np.median(p_values[one.rows]) <= _UNUSUAL]


def _false_pockets(known: FitData, temperature: float, copy_limit: float | None) -> _FalsePockets:
    """Whole groups of the examples stand in for a batch, beside a fit that lacks them."""
    excesses, rng, tried = [_USUAL_EXCESS], np.random.default_rng(0), 0
    some = known.sample(3 * LINKED)
    for _ in range(_STAND_INS):
        folds = torch.tensor(rng.choice(2 * FOLDS, _HALF_FOLDS_OUT, replace=False))
        rest = known.without(is_out := torch.isin(known.folds, folds) & known.fresh & some)
        rows = (is_out & (rest.object_counts[known.labels] > 0)).nonzero()[:, 0]
        if len(rows) < FEWEST_OBJECTS or rest.object_counts.count_nonzero() < 2:
            continue
        features, objects = known.outputs.features[rows], known.objects[rows].numpy()
        if copy_limit is not None:  # The batch's groups are not known, and so neither may these be.
            objects = object_components(features, torch.arange(len(rows)), known.spread_scale, copy_limit)
        state = with_background(rest.moments, discriminant(rest.moments, rest.is_balanced, rest.shrinkage))
        p_values = rankdata(-relative_distance(projected(features, state), state).numpy()) / (len(rows) + 1)
        scan = Scan.of(features, objects, p_values, rest, discriminant_head(rest, temperature))
        excesses += [pocket.evidence - _WEAK for pocket in scan.pockets(_WEAK)]
        tried += 1
    return _FalsePockets(len(excesses) / max(1, tried), float(np.mean(excesses)), len(excesses))
