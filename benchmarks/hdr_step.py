"""HDR's time per training step at 5 and at 50 members, on random features of DINOv2-small's width."""

from collections.abc import Callable
from itertools import count

import torch
from timing import median_times

from finegrain._util import distributed
from finegrain.data.loader import Batch
from finegrain.methods import METHODS
from finegrain.models.build import Blueprint
from finegrain.models.settings import ModelSettings
from finegrain.training.settings import TrainSettings
from finegrain.training.steps import build_optimizer, take_step

CLASSES = 13


def stepper(members: int, batch_size: int) -> Callable[[], object]:
    method, train, device = METHODS.parse({"name": "hdr", "members": members}), TrainSettings(), distributed.device()
    settings = ModelSettings(backbone="vit_small_patch16_224", pretrained=False, freeze="all")
    network = method.build(Blueprint(settings, [(str(label),) for label in range(CLASSES)])).to(device)
    features = torch.randn(batch_size, 384, device=device)
    targets = torch.eye(CLASSES, device=device)[torch.arange(batch_size) % CLASSES]
    batch, optimizer, steps = Batch(features, targets, features[:0]), build_optimizer(network, train), count()
    return lambda: take_step(method, train, network, optimizer, batch, (next(steps),))["known"].item()


if __name__ == "__main__":
    for size in (32, 256):
        few, many = median_times({str(members): stepper(members, size) for members in (5, 50)}, 1000).values()
        print(f"Batch {size}: {1000 * few:.2f} ms at 5 members, {1000 * many:.2f} ms at 50, ratio {many / few:.2f}")
