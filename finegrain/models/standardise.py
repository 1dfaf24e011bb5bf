"""Scaling frozen features."""

import torch
from torch import Tensor, nn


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


def unit_scale(std: Tensor, active: Tensor) -> Tensor:
    """1 / std. A channel that is all but dead in training would blow up on the first image that wakes it.

    `active` is the share of images on which each channel is not zero.
    """
    is_live = std > 1e-12 * std.max()
    usual = std[is_live].quantile(0.75) if is_live.any() else 1.0
    is_faint = (active < 0.9) | (std < 1e-4 * usual)
    return torch.where(is_live, 1 / torch.where(is_faint, std.clamp_min(0.1 * usual), std), 0)
