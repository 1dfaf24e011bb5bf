import copy
from typing import Annotated

import torch
from numpy.random import Generator
from pydantic import Field, PositiveFloat
from torch import Tensor
from torch.nn.functional import cross_entropy

from finegrain.data.loader import Batch
from finegrain.methods.base import Method
from finegrain.models.build import Blueprint
from finegrain.models.heads.linear import Classifier
from finegrain.scores.softmax import entropy


class TwoHeads(Classifier):
    """It predicts with the first. Its `members` are the logits of both."""

    def __init__(self, first: Classifier, starts_alike: bool) -> None:
        super().__init__(first.backbone, first.num_classes)
        self.second, self.head = copy.deepcopy(first.head) if starts_alike else self.head, first.head

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        outputs = super().forward(images)
        return outputs | {"members": torch.stack([outputs["logits"], self.second(outputs["features"])], dim=1)}


def discrepancy_hinge(members: Tensor, margin: float) -> Tensor:
    first, second = entropy(members.float()).unbind(dim=1)
    return (margin - (first - second).mean()).clamp_min(0)


class MCD(Method):
    """Maximum classifier discrepancy: two heads learn to agree on known images, and at the end to differ on outliers.

    Yu and Aizawa, 2019, arXiv:1908.04951.
    """

    name: str = "mcd"
    margin: PositiveFloat = 1.2
    last: Annotated[float, Field(gt=0, le=1)] = 0.1
    """The share of the training in which outliers take part."""

    heads = ("linear",)
    default_scores = ("discrepancy", "msp", "energy")
    train_defaults = {"checkpoint": "last"}  # An earlier one has seen no outlier.

    @property
    def outlier_ratio(self) -> float:
        return 1

    def build(self, blueprint: Blueprint) -> TwoHeads:
        return TwoHeads(blueprint.classifier(), starts_alike=blueprint.init is not None)

    def losses(self, model: TwoHeads, batch: Batch, rng: Generator) -> dict[str, Tensor]:
        is_late = batch.progress > 1 - self.last
        members = model(torch.cat([batch.images, batch.outliers]) if is_late else batch.images)["members"]
        known, outliers = members[: len(batch.images)], members[len(batch.images) :]
        return {
            "known": cross_entropy(known[:, 0], batch.targets) + cross_entropy(known[:, 1], batch.targets),
            "discrepancy": discrepancy_hinge(outliers, self.margin) if is_late else known.new_zeros(()),
        }
