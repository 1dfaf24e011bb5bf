"""A training epoch of ResNet-18 at 96x144, with its validation pass. Ours writes a checkpoint too."""

import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from sample import Jpegs, best_settings, files_of, plain_plan
from timing import Result, empty_cache, seconds
from torch import Tensor
from torch.nn.functional import cross_entropy, one_hot
from torch.utils.data import DataLoader, RandomSampler
from torchvision.models import resnet18

from finegrain._util.devices import on_device
from finegrain.data.loader import Batch
from finegrain.models.build import Blueprint
from finegrain.study.plan.plan import Plan
from finegrain.training.loop import train_network
from finegrain.training.steps import build_optimizer

RECIPES = {"baseline": ("baseline", 1), "MixOE": ("mixoe-linear", 2), "TernaryMixOE": ("ternary-mixoe-linear", 3)}
"""Each method's recipe, and how many images it passes per known one."""


def epochs(data: Path) -> Iterator[Result]:
    settings = None
    for name, (recipe, passes) in RECIPES.items():
        plan = _thinned(plain_plan(recipe, data), passes)
        ours, ready = _ours_and_ready(plan, passes)
        yield Result(f"An epoch of {name}, beside the same passes on ready tensors", ours, ready)
        train = files_of(plan, plan.split.manifest.set == "train")
        settings = settings or best_settings(train, plan.recipe.model.image_size, PlainLoop(plan, 1).train)
        plain = seconds(partial(PlainLoop(plan, passes).epoch, *settings))
        yield Result(f"An epoch of {name}, beside a plain torchvision loop", ours, plain)


def _thinned(plan: Plan, passes: int) -> Plan:
    """With every second or third training image, so that each method's epoch costs what the baseline's does."""
    manifest = plan.split.manifest
    kept = manifest[(manifest.set != "train") | (manifest.index % passes == 0)].reset_index(drop=True)
    return replace(plan, split=replace(plan.split, manifest=kept))


def _ours_and_ready(plan: Plan, passes: int) -> tuple[float, float]:
    """The real loop runs, and after each of its steps the rival takes one."""
    job, marks, rival_steps = plan.job(), [], []
    network = on_device(Blueprint(job.model, job.classes).classifier()).train()
    optimizer = build_optimizer(network, job.settings)
    ready = torch.rand(96, *job.model.image_size, 3, device=network.device).permute(0, 3, 1, 2)
    labels = torch.zeros(len(ready), dtype=torch.long, device=network.device)

    def rival_step(count: int) -> None:
        optimizer.zero_grad()
        cross_entropy(network(ready[:count]).logits, labels[:count]).backward()
        optimizer.step()

    def after_step(_: Any, model: Any, batch: Batch) -> None:
        rival_steps.append(seconds(partial(rival_step, passes * len(batch.images))))

    def stop(*_: Any) -> None:
        marks.append(time.perf_counter())
        raise InterruptedError

    rival_step(passes * 31)  # Neither side pays for torch's first use of its kernels.
    hooks = {"start": lambda *_: marks.append(time.perf_counter()), "after_step": after_step}
    with empty_cache() as folder, patch.multiple(type(job.method), **hooks), suppress(InterruptedError):
        train_network(job, None, folder / "checkpoint.safetensors", stop)
    with torch.no_grad():
        validation = seconds(lambda: [network.eval()(part) for part in ready[: len(job.val)].split(32)])
    return marks[1] - marks[0] - sum(rival_steps), sum(rival_steps) + validation


class PlainLoop:
    """A pass per loss term, in torch's default layout."""

    def __init__(self, plan: Plan, passes: int) -> None:
        self.plan, self.passes, self.classes = plan, passes, len(plan.split.classes)
        self.model = resnet18(num_classes=self.classes)
        self.optimizer = torch.optim.AdamW(self.model.parameters())

    def epoch(self, decoder: Any, workers: int) -> None:
        def loader(files: list[tuple[str, int]], count: int, augment: bool) -> DataLoader[Any]:
            images = Jpegs(files, self.plan.recipe.model.image_size, augment, decoder)
            return DataLoader(images, 32, sampler=RandomSampler(images, num_samples=count), num_workers=workers)

        train, val = (files_of(self.plan, self.plan.split.manifest.set == name) for name in ("train", "val"))
        outliers = None
        if self.plan.pool and (pool := self.plan.recipe.outliers):
            outliers = loader([(pool.source.locate(path), -1) for path in self.plan.pool.images.path], len(train), True)
        self.train(loader(train, len(train), True), outliers)
        with torch.no_grad():
            for images, _ in loader(val, len(val), False):
                self.model.eval()(images)

    def train(self, known: Iterable[tuple[Tensor, Tensor]], outliers: Iterable[Any] | None = None) -> None:
        others, model = iter(outliers or ()), self.model.train()
        for images, labels in known:
            targets, kept = one_hot(labels, self.classes).float(), np.random.beta(1, 1)
            loss = cross_entropy(model(images), labels)
            if self.passes > 1:
                blend = kept * images + (1 - kept) * next(others)[0]
                loss = loss + 5 * cross_entropy(model(blend), kept * targets + (1 - kept) / self.classes)
            if self.passes > 2:
                order = torch.randperm(len(images))
                blend = kept * images + (1 - kept) * images[order]
                loss = loss + cross_entropy(model(blend), kept * targets + (1 - kept) * targets[order])
            self.optimizer.zero_grad()
            loss.backward()
            self.optimizer.step()
