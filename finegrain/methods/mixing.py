"""Blending two batches of images."""

import math
from typing import Literal

from numpy.random import Generator
from torch import Tensor

Mix = Literal["linear", "cut"]


def mix(kind: Mix, images: Tensor, others: Tensor, keep: float, rng: Generator) -> tuple[Tensor, float]:
    """The blend, and the share of it that really comes from `images`."""
    if kind == "linear":
        return others.lerp(images, keep), keep
    height, width = images.shape[-2:]
    return cut(images, others, keep, (int(rng.integers(height)), int(rng.integers(width))))


def cut(images: Tensor, others: Tensor, keep: float, centre: tuple[int, int]) -> tuple[Tensor, float]:
    """Paste a box of `others` into a copy of `images`. The frame may clip the box, which raises the share kept."""
    spans = []
    for side, middle in zip(images.shape[-2:], centre, strict=True):
        reach = int(side * math.sqrt(1 - keep)) // 2
        spans.append(slice(max(middle - reach, 0), min(middle + reach, side)))
    rows, columns = spans
    blend = images.clone()
    blend[..., rows, columns] = others[..., rows, columns]
    return blend, 1 - (rows.stop - rows.start) * (columns.stop - columns.start) / math.prod(images.shape[-2:])
