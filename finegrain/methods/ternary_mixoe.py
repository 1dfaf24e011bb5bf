from collections.abc import Sequence
from functools import lru_cache
from typing import Annotated, Literal

import torch
from numpy.random import Generator
from pydantic import Field, NonNegativeFloat
from torch import Tensor

from finegrain._util.devices import sent_to
from finegrain.data.lineage import Lineage, shared_depth
from finegrain.data.loader import Batch
from finegrain.methods.base import Term
from finegrain.methods.mixing import mix
from finegrain.methods.mixoe import MixOE
from finegrain.models.network import Network
from finegrain.models.settings import ModelSettings


class TernaryMixOE(MixOE):
    """MixOE, and blends of known images with each other.

    The idea is from arXiv:2303.17658. The loss is our reconstruction, and `pairs` and `doubt` are our own.
    """

    name: str = "ternary_mixoe"
    gamma: NonNegativeFloat = 1.0
    pairs: Literal["random", "relatives"] = "random"
    doubt: Annotated[float, Field(ge=0, le=1)] = 0.0
    """The share of its target that an even blend of two classes gives to the uniform distribution."""

    def idle_settings(self, model: ModelSettings) -> tuple[str, ...]:
        return () if self.gamma else ("pairs", "doubt")

    def terms(self, model: Network, batch: Batch, rng: Generator) -> dict[str, Term]:
        terms = super().terms(model, batch, rng)
        if not self.gamma:  # Even at weight 0, the blends would move batch norm away from MixOE's.
            return terms
        if self.pairs == "relatives":
            partners = nearest_relatives(batch.labels, model.classes, rng)
        else:
            partners = sent_to(batch.targets.device, torch.from_numpy(rng.permutation(len(batch.images))))
        blend, kept = mix(self.mix, batch.images, batch.images[partners], rng.beta(self.alpha, self.alpha), rng)
        target = kept * batch.targets + (1 - kept) * batch.targets[partners]
        is_hybrid = (batch.labels != batch.labels[partners]).unsqueeze(1)
        doubt = self.doubt * 2 * min(kept, 1 - kept) * is_hybrid
        terms["known_mix"] = (self.gamma, blend, (1 - doubt) * target + doubt / target.shape[1])
        return terms


def nearest_relatives(labels: Tensor, classes: Sequence[Lineage], rng: Generator) -> Tensor:
    """For each image, a random one among those of another class that share the most ancestors with it."""
    kinship = _kinship(tuple(classes), labels.device)[labels.unsqueeze(1), labels]
    lots = sent_to(labels.device, torch.from_numpy(rng.uniform(0, 0.5, kinship.shape)).float())
    return (kinship + lots).argmax(dim=1)


@lru_cache(maxsize=8)
def _kinship(classes: tuple[Lineage, ...], device: torch.device) -> Tensor:
    shared = [[-1 if one == other else shared_depth(one, other) for other in classes] for one in classes]
    return torch.tensor(shared, device=device)
