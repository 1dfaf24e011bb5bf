"""Correcting out-of-fold scores for the object that the fold has taken from each class.

A fit that lacks one of a class's four objects has a worse mean of that class than the finished detector has. Held-out
pictures therefore score higher than new ones will, and a threshold set on them would accept too much.
"""

import torch
from torch import Tensor

from finegrain.scores.fit_data import FitData
from finegrain.scores.gaussian import class_means, discriminant, within_whitening

_LARGEST_SHARE = 0.95


def as_for_whole_fit(features: Tensor, labels: Tensor, objects: Tensor, rest: FitData, counts: Tensor) -> Tensor:
    """Move held-out features to where they would lie if `rest` had `counts` objects of each class.

    In whitened features, the mean of m objects has a squared error of C / m. A part of that error lengthens the mean,
    so that new pictures fall short of it in a direction that the other means determine. The rest of it widens their
    scatter. Both parts are scaled from m objects to n. Features of a class that `rest` lacks stay as they are.
    """
    had, wanted = rest.object_counts[labels].double(), counts[labels].double()
    if not (is_short := (had > 0) & (had < wanted)).any():
        return features
    moments, had, wanted = rest.moments, had[is_short].unsqueeze(1), wanted[is_short].unsqueeze(1)
    places = torch.searchsorted(moments.present, labels[is_short])
    residuals = features[is_short].double() - moments.mean - moments.class_means[places]

    whitened = residuals @ within_whitening(moments, rest.is_balanced, rest.shrinkage)
    error = _error_of_one_object(whitened / (1 + 1 / had).sqrt(), objects[is_short], labels[is_short]) / had
    own_scatter = (whitened.square().sum(dim=1, keepdim=True) - error).mean().clamp_min(1e-30)

    means = discriminant(moments, rest.is_balanced, rest.shrinkage)["means"]
    means = means - means.mean(dim=0)
    inverse = torch.linalg.pinv(means, rtol=1e-6)
    duals = inverse.T[places]
    shortfall = duals * error / (duals * means[places]).sum(dim=1, keepdim=True).clamp_min(1e-12)
    # Efron and Morris, 1972: the other means explain a part of the error by chance.
    shortfall = shortfall * (1 - min(len(means), whitened.shape[1]) / max(len(means), whitened.shape[1]))
    share = shortfall.square().sum(dim=1, keepdim=True) / error.clamp_min(1e-30)
    shortfall = shortfall * (_LARGEST_SHARE / share.clamp_min(_LARGEST_SHARE)).sqrt()
    share, ratio = share.clamp_max(_LARGEST_SHARE), had / wanted
    shortened = 1 - share * (1 - ratio)
    wanted_error = (1 - share * ratio / shortened) * ratio * error
    scatter = ((own_scatter + wanted_error) / (own_scatter + (1 - share) * error)).sqrt()

    shortfall = shortfall @ inverse @ (moments.class_means - moments.class_means.mean(dim=0))
    moved = features.clone()
    moved[is_short] += ((scatter - 1) * residuals + (scatter - ratio / shortened.sqrt()) * shortfall).to(features.dtype)
    return moved


def _error_of_one_object(residuals: Tensor, objects: Tensor, labels: Tensor) -> Tensor:
    """Estimate C. What one object does to all its classes alike, as a patient's stain does, moves no mean apart."""
    classes = int(labels.max()) + 1
    pairs = objects * classes + labels
    means, owners = class_means(residuals, pairs)[0], pairs.unique() // classes
    _, index, sizes = owners.unique(return_inverse=True, return_counts=True)
    sizes, centred = sizes[index], class_means(means, owners)[1]
    within_object = centred.square().sum(dim=1) * sizes / (sizes - 1).clamp_min(1)
    return torch.where(sizes > 1, within_object, means.square().sum(dim=1)).mean()
