"""What every model gives, and the plain classifier."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from finegrain.models.backbones import Backbone, build_backbone
from finegrain.models.heads import LinearHead
from finegrain.models.settings import ModelSettings
from finegrain.sources.base import Lineage

MAX_WIDTH = 8192
"""The most features whose covariance is still practical."""


class Outputs(dict[str, Tensor]):
    """A model's outputs by name, each with one row per image."""

    @property
    def logits(self) -> Tensor:
        return self["logits"]

    @property
    def features(self) -> Tensor:
        return self["features"]

    def rows(self, index: Any) -> "Outputs":
        return Outputs({name: tensor[index] for name, tensor in self.items()})

    def double(self) -> "Outputs":
        return Outputs({name: tensor.double() for name, tensor in self.items()})

    @staticmethod
    def join(parts: Sequence["Outputs"]) -> "Outputs":
        return Outputs({name: torch.cat([part[name] for part in parts]) for name in parts[0]})


class Network(nn.Module):
    """Images from 0 to 1 in, `Outputs` out."""

    num_classes: int

    def __call__(self, *arguments: Any, **options: Any) -> Outputs:
        return Outputs(super().__call__(*arguments, **options))

    @property
    def device(self) -> torch.device:
        return next(iter(self.state_dict().values()), torch.empty(0)).device

    def frozen_trunk(self) -> Backbone | None:
        """The frozen backbone that every output goes through, if any. Its features can stand in for images."""
        backbone = getattr(self, "backbone", None)
        return backbone if isinstance(backbone, Backbone) and backbone.is_frozen else None

    def linear_map(self) -> tuple[Tensor, Tensor] | None:
        """W and b, if logits = W features + b."""
        return None

    def architecture(self) -> dict[str, Any]:
        """What `Method.build` needs, beside the recipe, to make this network again."""
        backbone = next((module for module in self.modules() if isinstance(module, Backbone)), None)
        return {"backbone": backbone.architecture() if backbone else {}}

    def describe(self) -> dict[str, Any]:
        """What the report shows of the structure that training arrived at."""
        return {}


class Classifier(Network):
    def __init__(self, backbone: Backbone, num_classes: int) -> None:
        super().__init__()
        self.num_classes = num_classes
        self.backbone = backbone
        self.head = LinearHead(backbone.width, num_classes)

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        features = self.backbone(images)
        return {"logits": self.head(features), "features": features}

    def linear_map(self) -> tuple[Tensor, Tensor]:
        return self.head.linear_map()


@dataclass(frozen=True)
class Blueprint:
    """What a method builds its network from."""

    settings: ModelSettings
    classes: Sequence[Lineage]
    stored: dict[str, Any] | None = None
    """The architecture of a saved network that is being loaded."""
    init: Classifier | None = None

    def backbone(self) -> Backbone:
        if self.init is None:
            return build_backbone(self.settings, self.stored and self.stored["backbone"])
        backbone = build_backbone(self.settings, self.init.backbone.architecture())
        backbone.load_state_dict(self.init.backbone.state_dict())
        return backbone

    def classifier(self) -> Classifier:
        classifier = Classifier(self.backbone(), len(self.classes))
        if self.init is not None:
            classifier.head.load_state_dict(self.init.head.state_dict())
            classifier.head.standardise.is_fixed = True
        return classifier
