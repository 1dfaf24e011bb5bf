"""One update of the weights. Nothing here waits for the device."""

import operator
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import clip_grad_norm_
from torch.optim import Optimizer

from finegrain.compute import distributed
from finegrain.images.batches import Batch
from finegrain.methods.base import Method
from finegrain.models.network import Network
from finegrain.training.settings import TrainSettings


def precision_of(settings: TrainSettings, network: Network) -> str:
    if settings.precision != "auto":
        return settings.precision
    has_bf16 = network.device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return "bf16" if has_bf16 and not network.frozen_trunk() else "fp32"


def autocast(settings: TrainSettings, network: Network) -> AbstractContextManager[Any]:
    is_mixed = precision_of(settings, network) == "bf16"
    return torch.autocast(network.device.type, torch.bfloat16) if is_mixed else nullcontext()


class OneCall(nn.Module):
    """A method's losses as one forward call, however many passes they take. DistributedDataParallel needs that."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, losses_of: Callable[[], dict[str, Tensor]]) -> dict[str, Tensor]:
        return losses_of()


def take_step(
    method: Method,
    settings: TrainSettings,
    network: Network,
    optimizer: Optimizer,
    batch: Batch,
    seed: tuple[int, ...],
    parallel: nn.Module | None = None,
) -> dict[str, Tensor]:
    """Returns the named losses. `parallel` is what `in_parallel` made of the network's `OneCall`."""
    optimizer.zero_grad(set_to_none=True)  # A parameter with no gradient is left alone, decay and all.
    with autocast(settings, network):
        losses = (parallel or operator.call)(partial(method.losses, network, batch, np.random.default_rng(seed)))
    (torch.stack([loss.float() for loss in losses.values()]).sum() * (batch.share * distributed.size())).backward()
    distributed.average_statistics(network, batch.share)
    if settings.clip_norm:
        clip_grad_norm_(network.parameters(), settings.clip_norm)
    optimizer.step()
    network.constrain(is_first=False)
    method.after_step(network, batch)
    return {name: loss.detach() for name, loss in losses.items()}
