"""Several frozen backbones or read-outs, joined so that each weighs the same."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from finegrain.models.backbones.base import Backbone, Normalise
from finegrain.models.backbones.settings import TUNED, BackboneSettings
from finegrain.models.standardise import unit_scale


def balancing_scale(features: Tensor, widths: list[int]) -> Tensor:
    share, active = sum(widths) / len(widths), (features != 0).float().mean(dim=0)
    parts = zip(features.std(dim=0, correction=0).split(widths), active.split(widths), strict=True)
    return torch.cat([unit_scale(*part) * math.sqrt(share / len(part[0])) for part in parts])


class SideBySide(Backbone):
    """Its features are standardised on the training images. The cache holds each member's as they come."""

    centre: Tensor
    scale: Tensor

    def __init__(self, members: Sequence[Backbone], settings: BackboneSettings) -> None:
        super().__init__(nn.ModuleList(members), Normalise(0.0, 1.0), settings)
        self.register_buffer("centre", torch.zeros(self.width))
        self.register_buffer("scale", torch.ones(self.width))

    def _measure_widths(self) -> list[int]:
        return [width for member in self.members for width in member.widths]

    @property
    def members(self) -> list[Backbone]:
        return list(self.net)  # type: ignore[call-overload]

    @property
    def is_tuned(self) -> bool:
        """Tell whether the last member is a tuned copy."""
        return self.members[-1].settings.names[0].startswith(TUNED)

    @property
    def parts(self) -> tuple[int, ...]:
        """The widths of the frozen features and of the tuned ones, if it has both."""
        *others, last = self.members
        return (self.width - last.width, last.width) if others and self.is_tuned else ()

    def balance(self, cached: Tensor) -> None:
        """Gives every read-out of every backbone the same total variance on these training features."""
        self.centre.copy_(cached.cpu().mean(dim=0))
        self.scale.copy_(balancing_scale(cached.cpu(), self.widths))

    def as_cached(self, features: Tensor) -> Tensor:
        return torch.where(self.scale > 0, features / self.scale, 0) + self.centre

    def forward(self, images: Tensor) -> Tensor:
        features = images if images.ndim == 2 else torch.cat([member(images) for member in self.members], dim=1)
        return (features - self.centre) * self.scale

    def frozen_part(self, images: Tensor) -> Tensor:
        return torch.cat([member.frozen_part(images) for member in self.members], dim=1)

    def architecture(self) -> dict[str, Any]:
        described: dict[str, Any] = {"members": [member.architecture() for member in self.members]}
        if self.is_tuned:
            copy = self.members[-1]
            size = [side // copy.normalise.pooling for side in copy.settings.image_size]
            described["tuned_views"] = copy.settings.views
            described["tuned_keys"] = {
                "depth": copy.settings.depth,
                "readout": copy.settings.readout,
                "image_size": size,
            }
        return described
