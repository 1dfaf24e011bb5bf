"""Filling the store and reading augmented batches from it, on one core."""

from collections import deque
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch
from sample import DECODERS, Jpegs, files_of, plain_plan
from timing import Result, empty_cache, median_times, one_core, seconds
from torch.utils.data import DataLoader

from finegrain.images.augment import Augmenter
from finegrain.images.batches import TrainingBatches
from finegrain.images.store import stored_images
from finegrain.models.backbones import Normalise

SIZE = (224, 224)


def loading(data: Path) -> Iterator[Result]:
    plan = plain_plan("baseline", data, SIZE)
    split, is_train, normalise = plan.split, plan.split.manifest.set == "train", Normalise()
    fill = partial(stored_images, split.manifest[is_train], split.sources, SIZE)
    loaders = [DataLoader(Jpegs(files_of(plan, is_train), SIZE, True, d), 32, shuffle=True) for d in DECODERS]
    with one_core(), empty_cache():
        peer = min(seconds(partial(deque, loader, 0)) for loader in loaders)
        filling = seconds(fill)
        targets, augment = torch.from_numpy(split.targets()[is_train]), Augmenter(plan.recipe.train.augment, SIZE)
        batches = TrainingBatches(fill(), targets, None, 0, augment, 32, 1, 0)

        def epoch() -> None:
            for batch in batches.load(0, torch.device("cpu")):
                normalise(batch.images)

        warm = median_times({"ours": epoch}, 5)["ours"]
    yield Result("An epoch of augmented 224-pixel batches, beside torchvision", warm, peer, 10, True)
    yield Result("Filling the store, beside that epoch of torchvision", filling, peer, 1, False)
