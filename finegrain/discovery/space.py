"""The space in which a batch and the stored examples are clustered together."""

from dataclasses import dataclass

import torch
from torch import Tensor

from finegrain.compute.devices import seeded
from finegrain.compute.large_tensors import in_chunks
from finegrain.scores.base import unit_length
from finegrain.scores.fit_data import FitData
from finegrain.scores.gaussian import class_means, discriminant, projected, squared_distances, whitening

_SAMPLE = 2500
_PRINCIPAL, _SHRINKAGE = 192, 0.1
_PER_CLASS, _FEWEST, _MOST = 1.8, 24, 96
"""The directions that are kept. Beyond those in which classes differ, they only add noise."""


@dataclass(frozen=True)
class Space:
    centre: Tensor
    transform: Tensor

    def points(self, features: Tensor) -> Tensor:
        """Of unit length."""
        return in_chunks(lambda rows: unit_length((features[rows] - self.centre) @ self.transform), len(features))

    @staticmethod
    def of(batch: Tensor, known: FitData) -> "Space":
        """Whitened by how the pictures nearest to one class vary, and cut to the directions that then vary most.

        Batch and examples count alike. Whitened on the examples alone, those would lie closer together than any
        fresh pictures do, and every batch would look new.
        """
        some = torch.cat([batch[:: -(-len(batch) // _SAMPLE)], known.outputs.features[known.sample(_SAMPLE)]]).float()
        state = discriminant(known.moments, known.is_balanced, known.shrinkage)
        nearest = in_chunks(
            lambda rows: squared_distances(projected(some[rows], state), state["means"]).argmin(dim=1), len(some)
        )
        centre, scale = some.mean(dim=0), known.moments.scale(known.is_balanced).float()
        transform = scale.unsqueeze(1) * _principal((some - centre) * scale, _PRINCIPAL)
        residuals = class_means((some - centre) @ transform, nearest)[1].double()
        transform = transform @ whitening(residuals.T @ residuals / len(some), 0, _SHRINKAGE).float()
        kept = min(_MOST, max(_FEWEST, round(_PER_CLASS * len(state["means"]))))
        return Space(centre, transform @ _principal((some - centre) @ transform, kept))


def _principal(centred: Tensor, count: int) -> Tensor:
    """The directions of most variance, as columns."""
    if centred.shape[1] <= 3 * count:
        return torch.linalg.eigh(centred.T @ centred).eigenvectors[:, -count:]
    with seeded(0):
        return torch.svd_lowrank(centred, min(count + 32, len(centred)), niter=3)[2][:, :count]
