"""VAN-tiny, a Visual Attention Network (Guo et al., 2022, arXiv:2202.09741). It is convolutional throughout."""

from itertools import islice

import torch
from timm.layers import DropPath, LayerNorm2d
from timm.layers.adaptive_avgmax_pool import FastAdaptiveAvgPool
from torch import Tensor, nn
from torch.nn.functional import conv2d

_STAGES = ((32, 3, 8), (64, 3, 8), (160, 5, 4), (256, 2, 4))
"""Width, depth and MLP ratio."""


class _Depthwise(nn.Conv2d):
    def __init__(self, width: int, kernel: int, dilation: int = 1) -> None:
        super().__init__(width, width, kernel, padding=dilation * (kernel // 2), dilation=dilation, groups=width)

    def forward(self, maps: Tensor) -> Tensor:
        # On a small map the outer taps meet nothing but padding, and would take most of the time.
        middle, step = self.kernel_size[0] // 2, self.dilation[0]
        reach = min(middle, (max(maps.shape[-2:]) - 1) // step)
        taps = slice(middle - reach, middle + reach + 1)
        return conv2d(maps, self.weight[..., taps, taps], self.bias, 1, step * reach, step, self.groups)


class _LargeKernelAttention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.enter = nn.Sequential(nn.Conv2d(width, width, 1), nn.GELU())
        self.gate = nn.Sequential(_Depthwise(width, 5), _Depthwise(width, 7, 3), nn.Conv2d(width, width, 1))
        self.leave = nn.Conv2d(width, width, 1)

    def forward(self, maps: Tensor) -> Tensor:
        values = self.enter(maps)
        return maps + self.leave(values * self.gate(values))


class _Residual(nn.Module):
    def __init__(self, width: int, drop: float, *layers: nn.Module) -> None:
        super().__init__()
        self.branch = nn.Sequential(nn.BatchNorm2d(width), *layers, DropPath(drop))
        self.scale = nn.Parameter(torch.full((width, 1, 1), 0.01))

    def forward(self, maps: Tensor) -> Tensor:
        return maps + self.scale * self.branch(maps)


def _block(width: int, ratio: int, drop: float) -> nn.Module:
    hidden = width * ratio
    mlp = nn.Conv2d(width, hidden, 1), _Depthwise(hidden, 3), nn.GELU(), nn.Conv2d(hidden, width, 1)
    return nn.Sequential(_Residual(width, drop, _LargeKernelAttention(width)), _Residual(width, drop, *mlp))


def van_tiny(size: tuple[int, int]) -> nn.Module:
    drops = iter(torch.linspace(0, 0.3, sum(depth for _, depth, _ in _STAGES)).tolist())
    net, before = nn.Sequential(), 3
    for number, (width, depth, ratio) in enumerate(_STAGES, start=1):
        kernel, stride = (7, 4) if number == 1 else (3, 2)
        shrink = nn.Conv2d(before, width, kernel, stride, kernel // 2), nn.BatchNorm2d(width)
        blocks = (_block(width, ratio, drop) for drop in islice(drops, depth))
        net.add_module(f"stage{number}", nn.Sequential(*shrink, *blocks, LayerNorm2d(width)))
        before = width
    net.add_module("pool", FastAdaptiveAvgPool(flatten=True))
    return net
