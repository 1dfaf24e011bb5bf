"""What each optimisation gains for ResNet-18 at 96x144, on a random batch of 32."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from timing import median_times, seconds
from torch import Tensor
from torch.nn.functional import cross_entropy

from finegrain.models.build import Blueprint
from finegrain.models.heads.linear import Classifier
from finegrain.models.settings import ModelSettings

IMAGES, LABELS = torch.rand(32, 96, 144, 3).permute(0, 3, 1, 2), torch.arange(32) % 13


def network_of(layout: torch.memory_format = torch.channels_last, **model: Any) -> Classifier:
    settings = ModelSettings(pretrained=False, image_size=(96, 144), **model)
    return Blueprint(settings, [(str(label),) for label in range(13)]).classifier().to(memory_format=layout)


def stepper(network: Classifier, images: Tensor = IMAGES, fused: bool = True) -> Callable[[], float]:
    optimizer = torch.optim.AdamW([weight for weight in network.parameters() if weight.requires_grad], fused=fused)

    def step() -> float:
        optimizer.zero_grad()
        (loss := cross_entropy(network(images).logits, LABELS)).backward()
        optimizer.step()
        return loss.item()

    return step


def compare(name: str, without: Callable[[], object], using: Callable[[], object], rounds: int = 6) -> None:
    slow, fast = median_times({"without": without, "using": using}, rounds).values()
    print(f"| {name} | {slow:.2f} s | {fast:.2f} s | {slow / fast:.2f}× |", flush=True)


if __name__ == "__main__":
    print("| Optimisation | Without | With | Gain |\n|---|---|---|---|")
    default = stepper(network_of(torch.contiguous_format), IMAGES.contiguous())
    compare("Channels last, per step", default, stepper(network_of()))
    compare("Fused AdamW, per step", stepper(network_of(), fused=False), stepper(network_of()))
    cached = network_of(freeze="layer3")
    assert cached.backbone.find_stem()
    rows = cached.backbone.frozen_part(IMAGES)
    compare("Caching a trunk frozen to `layer3`, per step", stepper(network_of(freeze="layer3")), stepper(cached, rows))
    eager = network_of()
    compiled = copy.deepcopy(eager)
    compiled.backbone.net.compile(dynamic=False)
    steps, losses = (stepper(eager), stepper(compiled)), []
    wait = [seconds(lambda step=step: losses.append(step())) for step in steps][1]
    assert abs(losses[0] - losses[1]) < 1e-4
    compare(f"`train.compile`, per step, after {wait:.0f} s of compiling", *steps)
