"""Moving networks to their device, seeding it, and describing it."""

import math
import os
import platform
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from finegrain._util import distributed

N = TypeVar("N", bound=nn.Module)


def on_device(network: N) -> N:
    """Convolutions run faster with the channels last, which is how the store holds images too."""
    device = distributed.device()
    return network.to(device, memory_format=memory_format(device))  # type: ignore[call-overload]


def memory_format(device: torch.device) -> torch.memory_format:
    """On MPS, batch norm gives wrong gradients with the channels last: pytorch/pytorch#175189."""
    return torch.contiguous_format if device.type == "mps" else torch.channels_last


def sent_to(device: torch.device, tensor: Tensor) -> Tensor:
    """Only CUDA keeps the source alive while it copies. MPS may read it once it is freed: pytorch/pytorch#139550."""
    if device.type != "cuda" or not tensor.is_cpu:
        return tensor.to(device)
    if not tensor.is_pinned():  # From other memory, the copy would wait for the device.
        source, tensor = tensor, torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=True)
        np.copyto(tensor.numpy(), source.numpy())  # torch would take every core for it, from the decoders.
    return tensor.to(device, non_blocking=True)


_CPU_PIXELS, _DEVICE_PIXELS = 500_000, 8_000_000


def batch_size_for(size: Sequence[int], device: torch.device) -> int:
    """Count the pictures of this size that a network should take at once, when it does not train."""
    if device.type == "cpu":
        count, cores = max(1, min(256, _CPU_PIXELS // math.prod(size))), torch.get_num_threads()
        return -(-count // cores) * cores  # In int8 each core takes an image, and none should stand idle.
    # A fast GPU finishes fewer before Python has sent it the next step.
    count = (_DEVICE_PIXELS if device.type == "cuda" else _DEVICE_PIXELS // 4) // math.prod(size)
    return 1 << min(256, max(4, count)).bit_length() - 1


@contextmanager
def seeded(*seed: int) -> Iterator[None]:
    """Seeds torch's own generators, which layers draw from, and puts the caller's state back afterwards."""
    with torch.random.fork_rng(devices=[torch.cuda.current_device()] if torch.cuda.is_available() else []):
        torch.manual_seed(int(np.random.default_rng(seed).integers(2**63)))
        yield


_LIBRARIES = ("torch", "torchvision", "timm", "accelerate", "albumentations", "numpy", "pillow")


def environment() -> dict[str, Any]:
    device, processor = distributed.device(), platform.processor() or platform.machine()
    with suppress(OSError, StopIteration):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        processor = next(line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    hardware = {
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
        "processor": processor,
        "cores": os.cpu_count(),
        "threads": torch.get_num_threads(),
        "processes": distributed.launched(),
    }
    libraries = [*_LIBRARIES, "transformers"] if "transformers" in sys.modules else _LIBRARIES
    return {
        "versions": {"python": platform.python_version()} | {name: version(name) for name in libraries},
        "hardware": hardware,
    }
