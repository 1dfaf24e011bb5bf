"""Raising the threshold for classes that a common one would reject too often: the varied, and the small."""

import torch
from torch import Tensor

from finegrain.detector.fitting.out_of_fold import Judged
from finegrain.scores.fit_data import FOLDS

_SLACK = 1.6
"""A class may be rejected so many times as often as the whole. Holding each to the same rate catches fewer unknowns."""
_ROUNDS = 5
_SPREAD_PRIOR = 4
"""The whole's spread counts as at least so many objects of each class."""


def comparable_by_class(judged: Judged, objects: Tensor, classes: int, accept: float) -> tuple[Tensor, Tensor]:
    """The scores, each less an offset that its object had no part in; and each class's offset from all of them."""
    offsets = _offsets(judged, objects, classes, accept)
    comparable, folds = judged.novel - offsets[judged.nearest], objects.unique(return_inverse=True)[1] % FOLDS
    for is_out in (folds == fold for fold in folds.unique()):
        if not is_out.all():
            others = _offsets(judged[~is_out], objects[~is_out], classes, accept)
            comparable[is_out] = judged.novel[is_out] - others[judged.nearest[is_out]]
    return comparable, offsets


def _offsets(judged: Judged, objects: Tensor, classes: int, accept: float) -> Tensor:
    """From each class's mean and spread, pooled towards the whole as far as its few objects call for."""
    scores, nearest = judged.novel, judged.nearest
    counts = nearest.bincount(minlength=classes).double().clamp_min(1)
    sizes = ((objects * classes + nearest).unique() % classes).bincount(minlength=classes).double()
    means, freedom = nearest.bincount(scores, classes) / counts, (sizes - 1).clamp_min(0)
    variances = nearest.bincount((scores - means[nearest]).square(), classes) / counts * sizes / freedom.clamp_min(1)
    if not (within := (freedom * variances).sum() / freedom.sum().clamp_min(1)) > 0:
        return torch.zeros(classes, dtype=torch.float64)
    spreads = _pooled_variances(variances, freedom, within).sqrt()
    means = _pooled_means(means, sizes, spreads.square())
    reach = ((scores - means[nearest]) / spreads[nearest]).quantile(max(0.0, 1 - _SLACK * (1 - accept)))
    needed = means + reach * spreads
    # Classes that get an offset free some rejections, which lowers the common threshold and so calls for more offset.
    offsets = torch.zeros_like(needed)
    for _ in range(_ROUNDS):
        offsets = (needed - (scores - offsets[nearest]).quantile(accept)).clamp_min(0)
    return offsets


def _pooled_means(means: Tensor, sizes: Tensor, variances: Tensor) -> Tensor:
    """Empirical Bayes: what the means differ by beyond their own noise says how far to trust each."""
    is_seen = sizes > 0
    noise, centre = variances / sizes.clamp_min(1e-9), means[is_seen].mean()
    between = ((means - centre).square() - noise)[is_seen].mean().clamp_min(0)
    return centre + (means - centre) * between / (between + noise)


def _pooled_variances(variances: Tensor, freedom: Tensor, within: Tensor) -> Tensor:
    """The same for the variances. One from f degrees of freedom errs by 2 / f in relative variance."""
    noise = 2 * freedom.count_nonzero()
    excess = ((freedom * (variances / within - 1).square()).sum() - noise) / (freedom.sum() + noise)
    prior = (2 / excess.clamp_min(1e-6)).clamp_min(_SPREAD_PRIOR)
    return (freedom * variances + prior * within) / (freedom + prior)
