"""Telling a pool from another site, whose known classes have all moved one way, from one that holds new classes."""

import torch
from torch import Tensor

from finegrain.models.moments import Moments
from finegrain.scores.gaussian import class_means, discriminant, projected, squared_distances

_MOST_UNUSUAL = 0.8
_FEWEST_CLASSES, _FEWEST_PICTURES = 2, 5
_ONE_WAY = 0.3
"""The least cosine between the moves of two classes."""
_KEPT_APART = 0.55
"""The classes keep at least this share of their distances. Junk, or one new family, lies all in one place."""


def is_from_elsewhere(labelled: Tensor, labels: Tensor, pool: Tensor, is_unusual: Tensor) -> bool:
    """Tell whether the pool's unusual pictures are the known classes, moved. All values are standardised."""
    if is_unusual.double().mean() > _MOST_UNUSUAL:
        return True
    unusual, labels = pool[is_unusual], labels.unique(return_inverse=True)[1]
    # Half of the features say which class a picture is, and the others test that. Even noise lies nearest to something.
    state = discriminant(Moments.of(labelled[:, ::2], labels, int(labels.max()) + 1), is_balanced=True)
    means, shift = class_means(labelled, labels)[0], unusual.mean(dim=0) - labelled.mean(dim=0)
    for _ in range(3):
        nearest = squared_distances(projected((unusual - shift)[:, ::2], state), state["means"]).argmin(dim=1)
        shift = (unusual - means[nearest]).mean(dim=0)
    classes, counts = nearest.unique(return_counts=True)
    is_used = counts >= _FEWEST_PICTURES
    if is_used.sum() < _FEWEST_CLASSES:
        return False
    before, after = means[classes[is_used], 1::2], class_means(unusual, nearest)[0][is_used, 1::2]
    weights = counts[is_used] / counts[is_used].sum()
    pairs = weights.outer(weights).fill_diagonal_(0)
    moves = torch.nn.functional.normalize(after - before)
    before, after = before - weights @ before, after - weights @ after
    one_way = (pairs * (moves @ moves.T)).sum() / pairs.sum()
    kept_apart = weights @ (before * after).sum(dim=1) / (weights @ before.square().sum(dim=1))
    return bool(one_way > _ONE_WAY and kept_apart > _KEPT_APART)
