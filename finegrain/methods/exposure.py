"""What the methods that train on outliers share."""

from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from finegrain.methods.base import Method
from finegrain.models.network import Network

Term = tuple[float, Tensor, Tensor]
"""A weight, images and their targets."""


class Exposure(Method):
    passes: Literal["joint", "separate"] = "joint"

    @property
    def outlier_ratio(self) -> float:
        return 1

    def weighted_losses(self, model: Network, terms: dict[str, Term]) -> dict[str, Tensor]:
        batches = [images for _, images, _ in terms.values()]
        if self.passes == "joint":
            # Given a batch of outliers alone, batch norm would tell them apart for free.
            logits = list(model(torch.cat(batches)).logits.split([len(images) for images in batches]))
        else:
            logits = [model(images).logits for images in batches]
        return {
            name: weight * cross_entropy(part, targets)
            for (name, (weight, _, targets)), part in zip(terms.items(), logits, strict=True)
        }
