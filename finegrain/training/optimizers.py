"""Optimisers and learning-rate schedules."""

import math

import torch
from torch import nn
from torch.optim import LBFGS, SGD, Adam, AdamW, Optimizer

from finegrain.training.settings import TrainSettings


def build_optimizer(model: nn.Module, settings: TrainSettings) -> Optimizer:
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    lr, decay = settings.lr, settings.weight_decay
    if settings.optimizer == "lbfgs":
        return LBFGS(parameters, lr, max_iter=1000, history_size=20, tolerance_grad=1e-5, line_search_fn="strong_wolfe")
    if settings.optimizer == "sgd":
        return SGD(parameters, lr, settings.momentum, weight_decay=decay, nesterov=settings.momentum > 0)
    fused = parameters[0].device.type in ("cpu", "cuda")
    return (AdamW if settings.optimizer == "adamw" else Adam)(parameters, lr, weight_decay=decay, fused=fused)


def weight_penalty(model: nn.Module, decay: float) -> torch.Tensor:
    """L-BFGS has no weight decay of its own. As in logistic regression, biases go free."""
    weights = (parameter for parameter in model.parameters() if parameter.requires_grad and parameter.ndim > 1)
    return decay / 2 * torch.stack([weight.square().sum() for weight in weights]).sum()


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
