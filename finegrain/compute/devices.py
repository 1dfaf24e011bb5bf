"""Placing a network on this process's device, and seeding it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from finegrain.compute import distributed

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
    return tensor.to(device, non_blocking=device.type == "cuda")


@contextmanager
def seeded(*seed: int) -> Iterator[None]:
    """Seeds torch's own generators, which layers draw from, and puts the caller's state back afterwards."""
    with torch.random.fork_rng(devices=[torch.cuda.current_device()] if torch.cuda.is_available() else []):
        torch.manual_seed(int(np.random.default_rng(seed).integers(2**63)))
        yield
