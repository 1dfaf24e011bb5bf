"""Optimisers and learning-rate schedules."""

import math

from torch import nn
from torch.optim import SGD, Adam, AdamW, Optimizer

from finegrain.training.settings import TrainSettings


def build_optimizer(model: nn.Module, settings: TrainSettings) -> Optimizer:
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    lr, decay = settings.lr, settings.weight_decay
    if settings.optimizer == "sgd":
        return SGD(parameters, lr, settings.momentum, weight_decay=decay, nesterov=settings.momentum > 0)
    fused = parameters[0].device.type in ("cpu", "cuda")
    return (AdamW if settings.optimizer == "adamw" else Adam)(parameters, lr, weight_decay=decay, fused=fused)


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
