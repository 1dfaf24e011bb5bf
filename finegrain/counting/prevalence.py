"""How many of a sample's objects are of each class, by the detector's evidence alone.

A class that is common in a sample explains more of its doubtful pictures (Saerens et al., 2002). Here that model is
sampled by Gibbs' method, which gives intervals too. Each known class has an unknown twin, which looks like it and has
lower p-values. For the intervals, each chain gets a disturbed copy of the detector, as other labels would have given.
"""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.special import ndtri

Floats = NDArray[np.float64]
Rows = NDArray[np.intp]

LIKELIEST = 6
"""Only so many classes are considered for each object."""
_PLAIN_CHAINS, _CHAINS = 6, 30
_WARM_UP, _KEPT, _THINNED = 40, 20, 2
_AT_ONCE = 4_000_000
_KNOWN_PRIOR, _UNKNOWN_PRIOR = 0.5, 0.08
"""Of the shares' Dirichlet distribution. Below 1, most classes are expected to be rare or absent."""
_CLASS_ERROR, _PAIR_ERROR, _P_ERROR, _SHARPNESS_ERROR = 4.0, 4.0, 0.7, 0.25
"""Standard deviations on a log scale. The first three are for a class with one labelled object."""
_UNKNOWN_ERROR = 2.8
_LEAST_P = 1e-4
"""Now and then a known picture is called foreign too."""


@dataclass(frozen=True)
class Evidence:
    """What a detector says of some objects."""

    classes: Rows
    """For each, the `LIKELIEST` classes, the first being the nearest."""
    probabilities: Floats
    """Of those classes, if all classes were equally common."""
    p_values: Floats
    """0 for what is foreign."""
    labelled: Floats
    """How many objects of each class the detector has learnt from."""
    auroc: float

    def __len__(self) -> int:
        return len(self.classes)

    def rows(self, rows: Rows) -> "Evidence":
        return Evidence(self.classes[rows], self.probabilities[rows], self.p_values[rows], self.labelled, self.auroc)


def sample_classes(evidence: Evidence, rng: Generator, is_disturbed: bool) -> NDArray[np.int32]:
    """Draw each object's class many times: draws x objects. The class after the last known one is the unknown.

    Plain draws give the estimate, and disturbed ones its interval.
    """
    count, at_once = _CHAINS if is_disturbed else _PLAIN_CHAINS, max(1, _AT_ONCE // (2 * evidence.classes.size))
    errors = rng.normal(size=(count, 5, len(evidence.labelled))) * is_disturbed
    # Evenly spread, so that some chains always expect next to no unknowns, and some many.
    errors[:, 4] = ndtri((np.arange(count)[:, None] + 0.5) / count) * is_disturbed
    parts = [_chains(evidence, errors[start : start + at_once], rng) for start in range(0, count, at_once)]
    return np.minimum(np.concatenate(parts), len(evidence.labelled))


def _chains(evidence: Evidence, errors: Floats, rng: Generator) -> NDArray[np.int32]:
    chains, count, objects = len(errors), len(evidence.labelled), np.arange(len(evidence))
    likelihoods, offsets = _likelihoods(evidence, errors), 2 * count * np.arange(chains)[:, None]
    kinds = np.concatenate([evidence.classes, evidence.classes + count], axis=1).T.astype(np.int32)
    prior = np.hstack(
        [np.full((chains, count), _KNOWN_PRIOR), _UNKNOWN_PRIOR * np.exp(_UNKNOWN_ERROR * errors[:, 4]).clip(0, 4)]
    )
    shares, kept = np.tile(np.repeat([1.0, 0.1], count), (chains, 1)), []
    for step in range(_WARM_UP + _KEPT * _THINNED):
        weights = (shares.astype(np.float32)[:, kinds] * likelihoods).cumsum(axis=1)
        lots = weights[:, -1] * rng.random((chains, len(objects)), np.float32)
        drawn = kinds[(weights[:, :-1] < lots[:, None]).sum(axis=1), objects]
        counts = np.bincount((drawn + offsets).ravel(), minlength=2 * count * chains).reshape(chains, -1)
        shares = rng.gamma(prior + counts) + 1e-12
        if step >= _WARM_UP and step % _THINNED == 0:
            kept.append(drawn)
    return np.concatenate(kept)


def _likelihoods(evidence: Evidence, errors: Floats) -> NDArray[np.float32]:
    """Chains x kinds x objects: the likelihoods under the known classes, and then under their unknown twins."""
    classes, nearest = evidence.classes.T, evidence.classes[:, 0]
    (own, left, right, of_p, _), scales = errors.transpose(1, 0, 2), evidence.labelled.clip(1) ** -0.5
    logs = np.log(evidence.probabilities.T.clip(1e-12)) * np.exp(_SHARPNESS_ERROR * left[:, :1, None])
    pairs = left[:, None, nearest] * right[:, classes] * (classes != nearest)
    logs += scales[classes] * (_CLASS_ERROR * own[:, classes] + _PAIR_ERROR * pairs)
    known = np.exp(logs - logs.max(axis=1, keepdims=True))
    # Known classes have uniform p-values. Those of an unknown one are Beta(shape, 1), whose AUROC is 1 / (1 + shape).
    shape = np.clip(1 / evidence.auroc - 1, 0.12, 0.6)
    p_values = evidence.p_values ** np.exp(_P_ERROR * scales * of_p)[:, nearest]
    odds = shape * p_values.clip(_LEAST_P) ** (shape - 1)
    return np.concatenate([known, known * odds[:, None]], axis=1).astype(np.float32)


def counts_of(drawn: NDArray[np.integer], classes: int) -> Floats:
    """Draws x classes."""
    return np.stack([np.bincount(row, minlength=classes) for row in drawn]).astype(float)
