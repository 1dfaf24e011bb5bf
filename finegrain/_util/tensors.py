"""Large tensors: in chunks, backed by files, and saved as safetensors, never as pickles."""

import hashlib
import json
import math
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from finegrain._util.errors import InputError, RunError
from finegrain._util.io import atomic_path
from finegrain._util.paths import cache_root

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


def save_tensors(path: Path, tensors: Mapping[str, Tensor], info: Any = None) -> None:
    copies = {name: tensor if _is_large(tensor) else separate_copy(tensor) for name, tensor in tensors.items()}
    with atomic_path(path) as scratch:
        scratch.touch()
        mode = scratch.stat().st_mode  # safetensors would leave the file readable by its owner alone.
        try:
            save_file(copies, scratch, {"info": json.dumps(info)})
        except SafetensorError as error:
            raise RunError(
                f"{path}: cannot be written ({error}). Free some disk space, then repeat the command."
            ) from error
        scratch.chmod(mode)


def load_tensors(path: Path) -> tuple[dict[str, Tensor], Any]:
    try:
        with safe_open(path, "pt") as file:
            tensors = {name: t if _is_large(t := file.get_tensor(name)) else separate_copy(t) for name in file.keys()}  # noqa: SIM118
            return tensors, json.loads((file.metadata() or {}).get("info", "null"))
    except (OSError, SafetensorError) as error:
        raise InputError(f"{path}: this file is missing or damaged ({error}). Restore it, or make it again.") from error


def tensors_digest(tensors: Mapping[str, Tensor]) -> str:
    hashed = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        hashed.update(f"{name} {tensor.dtype} {tuple(tensor.shape)}".encode())
        hashed.update(tensor.detach().cpu().reshape(-1).contiguous().view(torch.uint8).numpy().data)
    return hashed.hexdigest()[:32]


def read_tensor_info(path: Path) -> Any:
    """What was saved beside the tensors. None if the file is missing or cut."""
    with suppress(OSError, SafetensorError), safe_open(path, "pt") as file:
        return json.loads((file.metadata() or {}).get("info", "null"))
    return None


def prefixed(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {f"{prefix}.{name}": tensor for name, tensor in tensors.items()}


def under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(f"{prefix}."): t for name, t in tensors.items() if name.startswith(f"{prefix}.")}


def _is_large(tensor: Tensor) -> bool:
    """Such a one is written and read in place, as a copy would double the memory."""
    return tensor.nbytes > 5 * IN_MEMORY_BYTES and tensor.is_cpu and tensor.is_contiguous()
