"""Counts from a random draw that a person has checked. They hold where the detector is wrong, as at a new site.

The objects that got one verdict form a stratum. What the unchecked ones of a stratum are follows from its checked
ones, and from the detector's own estimate as far as the checks show that to be right.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.special import gammaln, softmax

from finegrain.counting.prevalence import Floats, Rows, counts_of

UNCHECKED = -1
BELIEFS = np.array(list(product((0.02, 0.2, 0.4, 0.6, 0.75, 0.85, 0.92, 0.97), (1, 2, 4, 8, 16))))
"""Each is the share of objects on which the detector's estimate is right, and how many checks it is worth."""
_ODD = 0.5
"""The chance that a stratum fares unlike the others."""
_RARE = 0.6
"""A class that no check has shown counts as so much of one."""


@dataclass(frozen=True)
class Stratum:
    unchecked: int
    checked: Floats
    """How many checks found each class."""
    expected: Floats
    """The detector's estimate of each class's share."""


def strata_of(drawn: NDArray[np.int32], verdicts: Rows, truths: Rows, classes: int) -> list[Stratum]:
    """`drawn` is what `sample_classes` gave. `truths` has each object's checked class, or `UNCHECKED`."""
    strata = []
    for verdict in np.unique(verdicts):
        is_in = verdicts == verdict
        own = truths[is_in]
        checked = np.bincount(own[own != UNCHECKED], minlength=classes).astype(float)
        expected = counts_of(drawn[:, is_in], classes).mean(axis=0) / is_in.sum()
        strata.append(Stratum(int((own == UNCHECKED).sum()), checked, expected))
    return strata


def beliefs_from(samples: Sequence[Sequence[Stratum]]) -> Floats:
    """Weigh each of the `BELIEFS` by how well it foretells the checks of all the samples."""
    return softmax(np.sum([fit for strata in samples for fit in _fits(strata)], axis=0))


def _fits(strata: Sequence[Stratum]) -> Iterator[Floats]:
    """For each stratum, the log-likelihood of its checks under each belief."""
    found, (trusts, weights) = sum(stratum.checked for stratum in strata), BELIEFS.T[:, :, None]
    for stratum in strata:
        elsewhere, seen = found - stratum.checked + _RARE, stratum.checked > 0
        prior = weights * (trusts * stratum.expected + (1 - trusts) * elsewhere / elsewhere.sum())[:, seen]
        of_total = gammaln(weights) - gammaln(weights + stratum.checked.sum())
        yield (gammaln(prior + stratum.checked[seen]) - gammaln(prior)).sum(axis=1) + of_total[:, 0]


def sample_counts(strata: Sequence[Stratum], beliefs: Floats, draws: int, rng: Generator) -> list[Floats]:
    """Draw the counts for the estimate, and those for the interval.

    The detector errs in the same way in many strata, so for the interval it is trusted less than each alone shows.
    """
    return [_counts(strata, beliefs, caution, rng) for caution in (np.ones(draws), rng.random(draws))]


def _counts(strata: Sequence[Stratum], beliefs: Floats, caution: Floats, rng: Generator) -> Floats:
    """Draws x classes: the checked objects, and a draw of what the others are."""
    found, draws = np.sum([stratum.checked for stratum in strata], axis=0), len(caution)
    counts, overall = np.tile(found, (draws, 1)), _dirichlet(np.tile(found + _RARE, (draws, 1)), rng)
    for stratum, fit in zip(strata, _fits(strata), strict=True):
        chances = softmax(np.log((1 - _ODD) * beliefs + _ODD / len(beliefs)) + fit)
        trusts, weights = BELIEFS[rng.choice(len(BELIEFS), draws, p=chances)].T[:, :, None]
        trusts = trusts * caution[:, None]
        prior = weights * (trusts * stratum.expected + (1 - trusts) * overall)
        counts += rng.multinomial(stratum.unchecked, _dirichlet(prior + stratum.checked, rng))
    return counts


def _dirichlet(weights: Floats, rng: Generator) -> Floats:
    shares = rng.gamma(weights) + 1e-300
    return shares / shares.sum(axis=1, keepdims=True)
