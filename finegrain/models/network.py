"""What every model gives, and the plain classifier."""

import math
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from finegrain.models.backbones import Backbone
from finegrain.models.heads import LinearHead
from finegrain.models.spill import chunks, joined
from finegrain.sources.base import Lineage

MAX_WIDTH = 8192
"""The most features whose covariance is still practical."""


Average = Literal["logits", "probabilities"]


def averaged(members: Tensor, average: Average) -> Tensor:
    """Images x members x classes to one row of logits. Either way, the members' mean energy stays readable."""
    if average == "logits":
        return members.mean(dim=1)
    energy = members.logsumexp(dim=2, keepdim=True)
    return (members - energy).logsumexp(dim=1) - math.log(members.shape[1]) + energy.mean(dim=1)


class Outputs(dict[str, Tensor]):
    """A model's outputs by name, each with one row per image."""

    @property
    def logits(self) -> Tensor:
        return self["logits"]

    @property
    def features(self) -> Tensor:
        return self["features"]

    def rows(self, index: Any, dtype: torch.dtype | None = None) -> "Outputs":
        """By a slice, a mask or positions."""
        if isinstance(index, slice):
            return Outputs({name: tensor[index].to(dtype or tensor.dtype) for name, tensor in self.items()})
        index = torch.as_tensor(index)
        positions = index.nonzero()[:, 0] if index.dtype == torch.bool else index
        parts = (
            {name: tensor[positions[rows]].to(dtype or tensor.dtype) for name, tensor in self.items()}
            for rows in chunks(len(positions))
        )
        return Outputs(joined(parts, len(positions)))

    def double(self) -> "Outputs":
        return Outputs({name: tensor.double() for name, tensor in self.items()})


class Network(nn.Module):
    """Images from 0 to 1 in, `Outputs` out."""

    num_classes: int
    classes: Sequence[Lineage] = ()
    is_multi_label = False
    takes_features = True
    """Whether `backbone`'s output may be passed in place of the images."""

    def __call__(self, *arguments: Any, **options: Any) -> Outputs:
        return Outputs(super().__call__(*arguments, **options))

    @property
    def device(self) -> torch.device:
        return next(chain(self.parameters(), self.buffers()), torch.empty(0)).device

    def parameter_sizes(self) -> dict[str, int]:
        return {name: parameter.numel() for name, parameter in self.named_parameters()}

    def criterion(self, logits: Tensor, targets: Tensor) -> Tensor:
        return (binary_cross_entropy_with_logits if self.is_multi_label else cross_entropy)(logits, targets)

    def known_losses(self, images: Tensor, targets: Tensor) -> dict[str, Tensor]:
        return {"known": self.criterion(self(images).logits, targets)}

    def constrain(self, is_first: bool) -> None:
        """Called before the first step, and after each one."""

    def finish(self, train: Callable[[], Outputs], val: Callable[[], Outputs], val_labels: Tensor) -> None:
        """Called after training. `train` and `val` run the network over those images."""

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
        self.head: Any = LinearHead(backbone.width, num_classes)

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        features = self.backbone(images)
        return {"logits": self.head(features), "features": features}

    def linear_map(self) -> tuple[Tensor, Tensor] | None:
        return self.head.linear_map()
