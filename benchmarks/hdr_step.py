"""HDR's time per training step at 5 and at 50 members, on random features of DINOv2-small's width."""

from collections.abc import Callable
from itertools import count
from types import SimpleNamespace
from typing import Any

import torch
from timing import median_times

from finegrain.images.batches import Batch
from finegrain.methods import METHODS
from finegrain.models.blueprint import Blueprint
from finegrain.models.settings import ModelSettings
from finegrain.training.loop import _step, get_accelerator
from finegrain.training.optimizers import build_optimizer
from finegrain.training.settings import TrainSettings

CLASSES = 13


def stepper(members: int, batch_size: int) -> Callable[[], object]:
    method, accelerator = METHODS.parse({"name": "hdr", "members": members}), get_accelerator()
    settings = ModelSettings(backbone="vit_small_patch16_224", pretrained=False, freeze="all")
    network = method.build(Blueprint(settings, [(str(label),) for label in range(CLASSES)])).to(accelerator.device)
    job: Any = SimpleNamespace(method=method, settings=TrainSettings(), seed=0)
    features = torch.randn(batch_size, 384, device=accelerator.device)
    targets = torch.eye(CLASSES, device=accelerator.device)[torch.arange(batch_size) % CLASSES]
    batch, optimizer, steps = Batch(features, targets, features[:0]), build_optimizer(network, job.settings), count()
    return lambda: _step(job, network, optimizer, accelerator, batch, next(steps))["known"].item()


if __name__ == "__main__":
    for size in (32, 256):
        few, many = median_times({str(members): stepper(members, size) for members in (5, 50)}, 1000).values()
        print(f"Batch {size}: {few:.2f} ms at 5 members, {many:.2f} ms at 50, ratio {many / few:.2f}")
