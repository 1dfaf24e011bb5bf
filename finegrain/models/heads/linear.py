"""The linear head, and the plain classifier that the other heads build on."""

from typing import Any

import torch
from torch import Tensor, nn

from finegrain.config.settings import Settings
from finegrain.models.backbones.base import Backbone
from finegrain.models.network import Network


class Standardise(nn.Module):
    """Scales a frozen backbone's features to zero mean and unit variance. Until fitted, it changes nothing."""

    mean: Tensor
    std: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.is_fixed = False
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("std", torch.ones(width))

    def fit(self, features: Tensor) -> None:
        std = features.std(dim=0, correction=0)
        self.mean.copy_(features.mean(dim=0))
        # A unit that is all but dead in training must not be blown up on other images.
        self.std.copy_(std.clamp_min(0.01 * std.mean() + 1e-12))

    def forward(self, features: Tensor) -> Tensor:
        return (features - self.mean) / self.std


class LinearHead(nn.Module):
    def __init__(self, width: int, outputs: int) -> None:
        super().__init__()
        self.standardise = Standardise(width)
        self.linear = nn.Linear(width, outputs)

    def forward(self, features: Tensor) -> Tensor:
        logits: Tensor = self.linear(self.standardise(features))
        return logits

    def linear_map(self) -> tuple[Tensor, Tensor]:
        """W and b, such that logits = W features + b."""
        weight = self.linear.weight.detach().double() / self.standardise.std
        return weight, self.linear.bias.detach() - weight @ self.standardise.mean.double()


class Classifier(Network):
    def __init__(self, backbone: Backbone, num_classes: int) -> None:
        super().__init__()
        self.num_classes = num_classes
        self.backbone = backbone
        self.head: Any = LinearHead(backbone.width, num_classes)

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        features = self.backbone(images)
        return {"logits": self.head(features), "features": features}

    def linear_map(self) -> tuple[Tensor, Tensor] | None:
        return self.head.linear_map()


class HeadSettings(Settings):
    name: str = "linear"

    @property
    def default_scores(self) -> tuple[str, ...]:
        return ()

    @property
    def fits_on_val(self) -> bool:
        return False

    def build(self, backbone: Backbone, classes: int) -> Classifier:
        return Classifier(backbone, classes)
