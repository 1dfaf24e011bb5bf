"""Removing channels from inside residual blocks, so that the convolutions really shrink."""

from dataclasses import dataclass
from typing import Any

from timm.models.resnet import BasicBlock, Bottleneck
from torch import nn


@dataclass(frozen=True, eq=False)
class Site:
    """The channels between two convolutions of one block."""

    producer: nn.Conv2d
    norm: nn.BatchNorm2d
    consumer: nn.Conv2d

    @property
    def width(self) -> int:
        return self.producer.out_channels

    def keep(self, channels: list[int]) -> None:
        self.producer.weight = nn.Parameter(self.producer.weight.detach()[channels])
        self.consumer.weight = nn.Parameter(self.consumer.weight.detach()[:, channels])
        for name, parameter in list(self.norm.named_parameters()):
            setattr(self.norm, name, nn.Parameter(parameter.detach()[channels]))
        for name in ("running_mean", "running_var"):
            setattr(self.norm, name, getattr(self.norm, name)[channels])
        self.producer.out_channels = self.norm.num_features = self.consumer.in_channels = len(channels)


def sites_of(block: Any) -> list[Site]:
    """None, unless this is a plain residual block."""
    if not isinstance(block, BasicBlock | Bottleneck) or not isinstance(block.aa, nn.Identity):
        return []
    sites = [Site(block.conv1, block.bn1, block.conv2)]
    if isinstance(block, Bottleneck):
        sites.append(Site(block.conv2, block.bn2, block.conv3))
    is_plain = all(type(s.norm) is nn.BatchNorm2d and s.producer.groups == s.consumer.groups == 1 for s in sites)
    return sites if is_plain else []
