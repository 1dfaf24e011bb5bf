"""One update of the weights. Nothing here waits for the device."""

from contextlib import nullcontext

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils import clip_grad_norm_
from torch.optim import LBFGS, Optimizer

from finegrain.images.batches import Batch
from finegrain.methods.base import Method
from finegrain.models import team
from finegrain.models.network import Network
from finegrain.training.optimizers import weight_penalty
from finegrain.training.settings import TrainSettings


def precision_of(settings: TrainSettings, network: Network) -> str:
    if settings.precision != "auto":
        return settings.precision
    has_bf16 = network.device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return "bf16" if has_bf16 and not network.frozen_trunk() else "fp32"


def take_step(
    method: Method, settings: TrainSettings, network: Network, optimizer: Optimizer, batch: Batch, seed: tuple[int, ...]
) -> dict[str, Tensor]:
    """Returns the named losses."""
    device = batch.images.device
    is_mixed = precision_of(settings, network) == "bf16"
    terms: dict[str, Tensor] = {}

    def backward() -> Tensor:
        optimizer.zero_grad(set_to_none=True)  # A parameter with no gradient is left alone, decay and all.
        with torch.autocast(device.type, torch.bfloat16) if is_mixed else nullcontext():
            losses = method.losses(network, batch, np.random.default_rng(seed))
        if isinstance(optimizer, LBFGS):
            losses["weight_decay"] = weight_penalty(network, settings.weight_decay)
        total = torch.stack([loss.float() for loss in losses.values()]).sum()
        total.backward()
        terms.update({name: loss.detach() for name, loss in losses.items()})
        return total.detach()

    if isinstance(optimizer, LBFGS):
        optimizer.step(backward)
        optimizer.state.clear()
    else:
        backward()
        team.average_step(network, batch.share)
        if settings.clip_norm:
            clip_grad_norm_(network.parameters(), settings.clip_norm)
        optimizer.step()
    network.constrain(is_first=False)
    method.after_step(network, batch)
    return terms
