"""Filling the store and reading augmented batches from it, on one core."""

from collections import deque
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
from sample import DECODERS, Jpegs, files_of, plain_plan
from timing import Result, empty_cache, median_times, one_core, seconds
from torch.nn import Identity, Module
from torch.utils.data import DataLoader

from finegrain.data.augment import Augmenter
from finegrain.data.loader import Loader, TrainingBatches
from finegrain.data.store import stored_images
from finegrain.models.backbones.base import Normalise
from finegrain.study.images import images_of

SIZE = (224, 224)


def loading(data: Path) -> Iterator[Result]:
    plan = plain_plan("baseline", data, SIZE)
    split, is_train = plan.split, plan.split.manifest.set == "train"
    files, fill = (
        files_of(plan, is_train),
        partial(stored_images, images_of(split.manifest[is_train], split.sources), SIZE),
    )

    def torchvision(decoder: Any, normalises: bool) -> float:
        return seconds(partial(deque, DataLoader(Jpegs(files, SIZE, True, decoder, normalises), 32, shuffle=True), 0))

    def ours(last: Module) -> None:
        for batch in Loader(batches, torch.device("cpu"), 0)(0):
            last(batch.images)

    with one_core(), empty_cache():
        peers = {decoder: torchvision(decoder, False) for decoder in DECODERS}
        peer, normalised = min(peers.values()), torchvision(min(peers, key=peers.__getitem__), True)
        filling = seconds(fill)
        labels, augment = torch.tensor(split.labels())[is_train.tolist()], Augmenter(plan.recipe.train.augment, SIZE)
        batches = TrainingBatches(fill(), labels, torch.eye(len(split.classes)).__getitem__, None, 0, augment, 32, 1, 0)
        warm = median_times({"plain": partial(ours, Identity()), "normalised": partial(ours, Normalise())}, 5)
    yield Result("An epoch of augmented 224-pixel float batches, beside torchvision", warm["plain"], peer)
    yield Result("The same, and normalised, which our models do themselves", warm["normalised"], normalised)
    yield Result("Filling the store, beside that epoch of torchvision", filling, peer)
