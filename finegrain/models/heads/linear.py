"""The linear head, and the plain classifier that the other heads build on."""

from typing import Any, Self

import torch
from torch import Tensor, nn

from finegrain._util.config import Settings
from finegrain.models.backbones.base import Backbone
from finegrain.models.network import Network
from finegrain.models.standardise import Standardise


class LinearHead(nn.Module):
    def __init__(self, width: int, outputs: int) -> None:
        super().__init__()
        self.standardise = Standardise(width)
        self.linear = nn.Linear(width, outputs)

    def forward(self, features: Tensor) -> Tensor:
        logits: Tensor = self.linear(self.standardise(features))
        return logits

    def linear_map(self) -> tuple[Tensor, Tensor]:
        """W and b, such that logits = W features + b. On the CPU, since not every device has float64."""
        weight, bias, mean, std = (part.detach().cpu().double() for part in self._parts())
        return weight / std, bias - (weight / std) @ mean

    @torch.no_grad()
    def assign(self, head: dict[str, Tensor]) -> None:
        """The reverse of `linear_map`."""
        mean, std = (part.cpu().double() for part in self._parts()[2:])
        self.linear.weight.copy_((head["weight"] * std).float())
        self.linear.bias.copy_((head["bias"] + head["weight"] @ mean).float())

    def _parts(self) -> list[Tensor]:
        return [self.linear.weight, self.linear.bias, self.standardise.mean, self.standardise.std]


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

    def for_fine_tuning(self) -> Self:
        """With the defaults for a backbone that is trained already, and trains on."""
        return self

    def build(self, backbone: Backbone, classes: int) -> Classifier:
        return Classifier(backbone, classes)


def trunk_of(network: Network) -> Backbone | None:
    """The frozen backbone, if the network's features are that backbone's own."""
    return network.frozen_trunk() if isinstance(network, Classifier) else None
