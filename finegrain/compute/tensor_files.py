"""Tensors on disk, as safetensors: never as pickles."""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save, save_file
from torch import Tensor

from finegrain.compute.large_tensors import IN_MEMORY_BYTES, separate_copy
from finegrain.runtime.atomic import atomic_path
from finegrain.runtime.errors import InputError, RunError
from finegrain.runtime.hashing import digest_bytes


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


def released_tensors_digest(tensors: Mapping[str, Tensor]) -> str:
    """What run format 1 has in the key of a user's own model."""
    return digest_bytes(save({name: separate_copy(tensor) for name, tensor in tensors.items()}))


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
