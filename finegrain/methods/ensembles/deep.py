from typing import Annotated

import torch
from numpy.random import Generator
from pydantic import Field, PositiveInt
from torch import Tensor

from finegrain.data.loader import Batch
from finegrain.methods.base import Method
from finegrain.methods.ensembles.network import Ensemble
from finegrain.models.build import Blueprint
from finegrain.models.outputs import Average
from finegrain.models.settings import ModelSettings


class Members(Method):
    """What the methods that train several members share."""

    members: Annotated[int, Field(ge=2)] = 5
    hidden: PositiveInt = 256
    """The width inside a shallow member."""
    average: Average = "logits"

    heads = ("linear",)

    def idle_settings(self, model: ModelSettings) -> tuple[str, ...]:
        return () if model.freeze == "all" else ("hidden",)

    def build(self, blueprint: Blueprint) -> Ensemble:
        return Ensemble(blueprint, self.members, self.hidden, self.average)


class DeepEnsemble(Members):
    """Members with their own starting weights and their own order of the images.

    Lakshminarayanan et al., 2017, arXiv:1612.01474.
    """

    name: str = "ensemble"
    members: Annotated[int, Field(ge=2)] = 4
    average: Average = "probabilities"

    suits_multi_label = True
    default_scores = ("msp", "energy", "mutual_information", "logit_variance", "pds")

    @property
    def streams(self) -> int:
        return self.members

    def losses(self, model: Ensemble, batch: Batch, rng: Generator) -> dict[str, Tensor]:
        streams = enumerate(zip(batch.images.chunk(self.members), batch.targets.chunk(self.members), strict=True))
        each = [
            model.criterion(model.logits_of([member], images)[:, 0], targets) for member, (images, targets) in streams
        ]
        return {"known": torch.stack(each).sum()}  # A sum gives each member the gradient that it would get alone.
