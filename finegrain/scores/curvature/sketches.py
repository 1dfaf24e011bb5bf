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
        # A count sketch. Each run of `size` numbers is turned by a random offset, so memory is read in order.
        offsets = torch.randint(size, (math.ceil(length / size),), generator=generator)
        return {"signs": signs(length), "offsets": offsets, "size": torch.tensor(size)}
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
    if "offsets" in sketch:
        size = int(sketch["size"])
        twice = rows.new_zeros(len(rows), 2 * size)
        for run, signs, offset in zip(
            rows.split(size, dim=1), sketch["signs"].split(size), sketch["offsets"].tolist(), strict=True
        ):
            twice[:, offset : offset + len(signs)].addcmul_(run, signs.to(rows))
        return twice[:, :size] + twice[:, size:]
    signed = rows * sketch["signs"].to(rows)
    padded, picks = int(sketch["padded"]), sketch["picks"]
    mixed = fft.idct(signed.cpu().numpy(), n=padded, norm="ortho", overwrite_x=True, workers=torch.get_num_threads())
    return torch.from_numpy(mixed)[:, picks.cpu()].to(rows) * math.sqrt(padded / len(picks))
