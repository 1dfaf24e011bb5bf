"""The space in which a batch and the stored examples are clustered together."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from finegrain._util.tensors import in_chunks
from finegrain.scores.base import unit_length
from finegrain.scores.fit_data import FitData
from finegrain.scores.gaussian import class_means, discriminant, projected, squared_distances, whitening
from finegrain.scores.pool.space import principal_directions
from finegrain.scores.pool.walk import Space

_SAMPLE = 2500
_UNUSUAL = 0.15
_PER_SEED, _MOST_SEEDS, _ROUNDS = 6, 40, 5
_PRINCIPAL, _SHRINKAGE = 192, 0.1
_PER_CLASS, _FEWEST, _MOST = 1.8, 24, 96
"""The directions that are kept. Beyond those in which classes differ, they only add noise."""


def clustering_space(batch: Tensor, p_values: NDArray[np.float64], known: FitData) -> Space:
    """Whitened by how the pictures of one class vary, and cut to the directions that then vary most.

    Batch and examples count alike. Whitened on the examples alone, those would lie closer together than any
    fresh pictures do, and every batch would look new.
    """
    step, examples = -(-len(batch) // _SAMPLE), known.outputs.features[known.folds.sample(_SAMPLE)]
    some = torch.cat([batch[::step], examples]).float()
    is_unusual = torch.tensor(np.append(p_values[::step], np.ones(len(examples))) < _UNUSUAL)
    state = discriminant(known.moments, known.is_balanced, known.shrinkage)
    nearest = in_chunks(
        lambda rows: squared_distances(projected(some[rows], state), state["means"]).argmin(dim=1), len(some)
    )
    centre, scale = some.mean(dim=0), known.moments.scale(known.is_balanced).float()
    reduction = scale.unsqueeze(1) * principal_directions((some - centre) * scale, _PRINCIPAL)
    reduced, kept = (some - centre) @ reduction, min(_MOST, max(_FEWEST, round(_PER_CLASS * len(state["means"]))))

    def transform(rows: Tensor, labels: Tensor) -> Tensor:
        residuals = class_means(reduced[rows], labels[rows])[1].double()
        whiten = whitening(residuals.T @ residuals / len(residuals), 0, _SHRINKAGE).float()
        return whiten @ principal_directions(reduced @ whiten, kept)

    # Counted under their nearest known class, new classes would be whitened away with its variation.
    labels = _with_rough_classes(unit_length(reduced @ transform(~is_unusual, nearest)), nearest, is_unusual)
    return Space(centre, reduction @ transform(torch.ones_like(is_unusual), labels))


def _with_rough_classes(points: Tensor, nearest: Tensor, is_unusual: Tensor) -> Tensor:
    """The nearest classes, beside further labels from k-means on seeds among the unusual pictures."""
    means, labels = class_means(points[~is_unusual], nearest[~is_unusual])[0], nearest
    seeds = points[is_unusual][:: max(_PER_SEED, int(is_unusual.sum()) // _MOST_SEEDS)]
    for _ in range(_ROUNDS):
        homes = squared_distances(points, torch.cat([means, seeds])).argmin(dim=1)
        is_new = homes >= len(means)
        seeds, labels = class_means(points[is_new], homes[is_new])[0], torch.where(is_new, -1 - homes, nearest)
    return labels
