"""Tensors with one row per image. A large one is backed by a file, so it need not fit in memory."""

import math
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from finegrain.runtime.paths import cache_root

IN_MEMORY_BYTES = 100e6
ROWS_AT_ONCE = 1024
_CELLS_AT_ONCE = 2_000_000


def room_for(shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    size = math.prod(shape) * dtype.itemsize
    if size <= IN_MEMORY_BYTES:
        return torch.empty(tuple(shape), dtype=dtype)
    cache_root().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=cache_root()) as file:  # It has no name, and goes when the tensor does.
        if hasattr(os, "posix_fallocate"):  # A full disk is then an error here, and no crash later.
            os.posix_fallocate(file.fileno(), 0, size)
        return torch.from_numpy(np.memmap(file, np.uint8, "w+", shape=size)).view(dtype).view(*shape)


def separate_copy(tensor: Tensor) -> Tensor:
    """Contiguous, on the CPU, and sharing no memory."""
    return room_for(tensor.shape, tensor.dtype).copy_(tensor.detach())


def chunks(count: int, width: int = 1) -> Iterator[slice]:
    """Wide rows come in fewer at a time."""
    step = max(1, min(ROWS_AT_ONCE, _CELLS_AT_ONCE // width))
    return (slice(start, start + step) for start in range(0, max(1, count), step))


def joined(parts: Iterable[dict[str, Tensor]], count: int) -> dict[str, Tensor]:
    """Like `torch.cat` for each name, on parts that come one at a time and have `count` rows in all.

    No part is kept: small blocks among the large temporary ones would stop the heap from shrinking.
    """
    whole: dict[str, Tensor] = {}
    stop = 0
    for part in parts:
        whole = whole or {name: room_for((count, *tensor.shape[1:]), tensor.dtype) for name, tensor in part.items()}
        start, stop = stop, stop + len(next(iter(part.values())))
        for name, tensor in part.items():
            whole[name][start:stop] = tensor
    assert stop == count
    return whole


def in_chunks(work: Callable[[slice], Tensor], count: int) -> Tensor:
    return joined(({"": work(rows)} for rows in chunks(count)), count)[""]
