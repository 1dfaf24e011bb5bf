"""Random maps from p numbers to s that keep lengths and angles on average. Each is a few tensors."""

import math
from typing import Literal

import torch
from scipy import fft
from torch import Tensor

from finegrain.scores.base import State

Sketch = Literal["srft", "sparse", "dense"]
MAX_DENSE = 250_000_000


def draw_sketch(kind: Sketch, length: int, size: int, generator: torch.Generator) -> State:
    def signs(*shape: int) -> Tensor:
        return 2 * torch.randint(2, shape, generator=generator, dtype=torch.int8) - 1

    if kind == "dense":
        return {"matrix": signs(length, size)}
    if kind == "sparse":
        # Evenly filled buckets, in a random order: with as many buckets as numbers, nothing is lost.
        buckets = (torch.randperm(length, generator=generator) % size).int()
        return {"signs": signs(length), "buckets": buckets, "size": torch.tensor(size)}
    padded = fft.next_fast_len(length, real=True)
    return {
        "signs": signs(length),
        "picks": torch.randperm(padded, generator=generator)[:size].clone(),
        "padded": torch.tensor(padded),
    }


def apply_sketch(rows: Tensor, sketch: State) -> Tensor:
    """n x p to n x s. An empty `sketch` leaves the rows as they are."""
    if "matrix" in sketch:
        parts = zip(rows.split(8192, dim=1), sketch["matrix"].split(8192), strict=True)
        return sum((part @ block.to(rows) for part, block in parts), rows.new_zeros(())) / math.sqrt(
            sketch["matrix"].shape[1]
        )
    if "signs" not in sketch:
        return rows
    signed = rows * sketch["signs"].to(rows)
    if "buckets" in sketch:
        buckets = sketch["buckets"].to(rows.device, torch.int64).expand_as(rows)
        return rows.new_zeros(len(rows), int(sketch["size"])).scatter_add_(1, buckets, signed)
    padded, picks = int(sketch["padded"]), sketch["picks"]
    mixed = fft.idct(signed.cpu().numpy(), n=padded, norm="ortho", overwrite_x=True, workers=torch.get_num_threads())
    return torch.from_numpy(mixed)[:, picks].to(rows) * math.sqrt(padded / len(picks))
