"""Placing a network on this process's device, and seeding it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

import numpy as np
import torch
from torch import nn

from finegrain.compute import distributed

N = TypeVar("N", bound=nn.Module)


def on_device(network: N) -> N:
    """Convolutions run faster with the channels last, which is how the store holds images too."""
    return network.to(distributed.device(), memory_format=torch.channels_last)  # type: ignore[call-overload]


@contextmanager
def seeded(*seed: int) -> Iterator[None]:
    """Seeds torch's own generators, which layers draw from, and puts the caller's state back afterwards."""
    with torch.random.fork_rng(devices=[torch.cuda.current_device()] if torch.cuda.is_available() else []):
        torch.manual_seed(int(np.random.default_rng(seed).integers(2**63)))
        yield
