"""One training step: the optimizer, its learning rate, and the gradients."""

import math
import operator
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import clip_grad_norm_
from torch.optim import SGD, Adam, AdamW, Optimizer

from finegrain._util import distributed
from finegrain.data.loader import Batch
from finegrain.methods.base import Method
from finegrain.models.backbones.base import Backbone
from finegrain.models.backbones.readouts import blocks_of
from finegrain.models.network import Network
from finegrain.training.settings import TrainSettings


def build_optimizer(model: nn.Module, settings: TrainSettings) -> Optimizer:
    parameters = _by_rate(model, settings.layer_decay)
    lr, decay = settings.lr, settings.weight_decay
    if settings.optimizer == "sgd":
        return SGD(parameters, lr, settings.momentum, weight_decay=decay, nesterov=settings.momentum > 0)
    fused = parameters[0]["params"][0].device.type in ("cpu", "cuda")
    return (AdamW if settings.optimizer == "adamw" else Adam)(parameters, lr, weight_decay=decay, fused=fused)


def _by_rate(model: nn.Module, layer_decay: float) -> list[dict[str, Any]]:
    """Group the parameters by their `share` of the learning rate. What comes before a block learns slower still."""
    shares: dict[Tensor, float] = {}
    for backbone in (module for module in model.modules() if layer_decay < 1 and isinstance(module, Backbone)):
        blocks = blocks_of(backbone.net)
        depths = {weight: depth for depth, block in enumerate(blocks, start=1) for weight in block.parameters()}
        depth = 0
        for weight in backbone.net.parameters():
            shares[weight] = layer_decay ** (len(blocks) - (depth := depths.get(weight, depth)))
    runs = groupby((weight for weight in model.parameters() if weight.requires_grad), lambda own: shares.get(own, 1.0))
    return [{"params": list(run), "share": share} for share, run in runs]


def learning_rate(settings: TrainSettings, step: int, steps: int) -> float:
    """A function of the step alone, so a schedule has no state to save."""
    warmup = round(settings.warmup * steps)
    if step < warmup:
        return settings.lr * (step + 1) / (warmup + 1)
    if settings.schedule == "step":
        return settings.lr * 0.1 ** sum(step >= milestone * steps for milestone in settings.milestones)
    if settings.schedule == "cosine":
        share = (1 + math.cos(math.pi * (step - warmup) / (steps - warmup))) / 2
        return settings.min_lr + (settings.lr - settings.min_lr) * share
    return settings.lr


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
