import math
from typing import Annotated

import torch
from numpy.random import Generator
from pydantic import Field, NonNegativeFloat, PositiveFloat
from torch import Tensor
from torch.nn.functional import cross_entropy

from finegrain.data.loader import Batch
from finegrain.methods.base import Method
from finegrain.models.build import Blueprint
from finegrain.models.heads.linear import Classifier
from finegrain.models.network import Network
from finegrain.models.standardise import Standardise


class StandardisedFeatures(Network):
    """Its head reads each image's features at a mean of 0 and a fixed spread."""

    def __init__(self, plain: Classifier, spread: float) -> None:
        super().__init__()
        self.num_classes, self.backbone, self.head, self.spread = plain.num_classes, plain.backbone, plain.head, spread
        self.head.standardise = Standardise(plain.backbone.width)
        self.head.standardise.is_fixed = True

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        raw = self.backbone(images).float()
        features = self.spread * (raw - raw.mean(dim=1, keepdim=True)) / (raw.std(dim=1, keepdim=True) + 1e-6)
        return {"logits": self.head(features), "features": features}

    def linear_map(self) -> tuple[Tensor, Tensor]:
        return self.head.linear_map()


class ASCOOD(Method):
    """Makes its own outliers, by pushing the pixels that matter most to an image's class further that way.

    Regmi, 2024, arXiv:2411.10794.
    """

    name: str = "ascood"
    alpha: PositiveFloat = 0.1
    share: Annotated[float, Field(gt=0, le=1)] = 0.1
    """Of the input's values that are changed."""
    spread: PositiveFloat = 0.5
    weight: NonNegativeFloat = 1.0

    heads = ("linear",)
    needs_pixels = True
    can_compile = False
    default_scores = ("nnguide", "msp", "energy")

    def build(self, blueprint: Blueprint) -> StandardisedFeatures:
        return StandardisedFeatures(blueprint.classifier(), self.spread)

    def outliers(self, model: StandardisedFeatures, batch: Batch) -> Tensor:
        images = batch.images.detach().requires_grad_()
        (gradient,) = torch.autograd.grad((model.eval()(images).logits * batch.targets).sum(), images)
        model.train()
        # The authors' input is normalised, so both the gradient and the step are in those units.
        std = model.backbone.members[0].normalise.std
        sizes = (gradient := gradient * std).abs().flatten(1)
        least = sizes.topk(max(1, round(self.share * sizes.shape[1])), dim=1, sorted=False).values.amin(dim=1)
        return batch.images + self.alpha * std * gradient * (gradient.abs() >= least.view(-1, 1, 1, 1))

    def losses(self, model: StandardisedFeatures, batch: Batch, rng: Generator) -> dict[str, Tensor]:
        known, outliers = model(torch.cat([batch.images, self.outliers(model, batch)])).logits.float().chunk(2)
        from_uniform = -outliers.log_softmax(dim=1).mean() - math.log(model.num_classes)
        return {"known": cross_entropy(known, batch.targets), "outlier": self.weight * from_uniform}
