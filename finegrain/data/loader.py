"""Training batches. Each depends on the seed, the epoch and the step alone, never on a worker or a process."""

import math
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from finegrain._util.devices import memory_format, sent_to
from finegrain._util.rows import Rows

if TYPE_CHECKING:  # albumentations is slow to import, and a detector needs none of it.
    from finegrain.data.augment import Augmenter

_KNOWN, _OUTLIERS = 0, 1


@dataclass
class Batch:
    images: Tensor
    """N x 3 x H x W from 0 to 1; or N x D features, when a frozen trunk's are cached."""
    targets: Tensor
    """N x K, one-hot."""
    outliers: Tensor
    """Like `images`, and empty unless the method asks for them."""
    share: float = 1.0
    """How much of the whole batch this is, when several processes divide it."""
    places: Sequence[int] = ()
    """Of the images among the training images, and then of the outliers after those."""
    progress: float = 0.0
    """How much of the training is done with this step, up to 1."""

    @property
    def labels(self) -> Tensor:
        return self.targets.argmax(dim=1)


def as_input(rows: NDArray[Any] | Tensor, device: torch.device) -> Tensor:
    """Stored bytes or features as a model's input. Bytes cross to the device before they are widened."""
    tensor = sent_to(device, torch.as_tensor(rows))
    if tensor.dtype != torch.uint8:
        return tensor
    if device.type == "cpu":  # NumPy widens and divides in one pass over the memory.
        return torch.from_numpy(np.divide(tensor.numpy(), 255, dtype=np.float32)).permute(0, 3, 1, 2)
    return tensor.permute(0, 3, 1, 2).contiguous(memory_format=memory_format(device)).float().div_(255)


def steps_per_epoch(images: int, batch_size: int) -> int:
    """Batches are of nearly equal size, as a last one of a few images would upset batch norm."""
    return max(1, min(math.ceil(images / batch_size), images // 2))


@lru_cache(maxsize=64)
def _order(count: int, *seed: int) -> NDArray[np.int64]:
    return np.random.default_rng(seed).permutation(count)


@dataclass
class TrainingBatches(Dataset[tuple[Tensor, Tensor, Tensor, float, list[int]]]):
    known: Rows
    labels: Tensor
    targets: Callable[[Tensor], Tensor]
    """Makes a batch's targets of its labels. Those of all the images would be too large with many classes."""
    outliers: Rows | None
    outliers_per_image: float
    augment: "Augmenter | None"
    batch_size: int
    streams: int
    seed: int
    part: slice = field(default_factory=lambda: slice(None))
    """Which images of each batch are this process's."""

    @property
    def steps(self) -> int:
        return steps_per_epoch(len(self.known), self.batch_size)

    def __getitem__(self, key: tuple[int, int]) -> tuple[Tensor, Tensor, Tensor, float, list[int]]:
        epoch, step = key
        count = len(self.known)
        start, stop = (count * edge // self.steps for edge in (step, step + 1))
        laps = range(epoch * self.streams, (epoch + 1) * self.streams)
        share = range(start, stop)[self.part]
        chosen = [(int(index), lap) for lap in laps for index in _order(count, self.seed, _KNOWN, lap)[share]]
        images = self._load(self.known, chosen, _KNOWN)
        outliers, indices = images[:0], [index for index, _ in chosen]
        targets = self.targets(self.labels[indices])
        if self.outliers is not None:
            # One endless stream across epochs, so that a pool of any size is used evenly.
            first, last = (math.ceil((epoch * count + edge) * self.outliers_per_image) for edge in (start, stop))
            pool = len(self.outliers)
            places = (divmod(position, pool) for position in range(first, max(last, first + 1)))
            picks = [(int(_order(pool, self.seed, _OUTLIERS, lap)[offset]), lap) for lap, offset in places]
            picks = picks[self.part] or picks[:1]
            outliers, indices = self._load(self.outliers, picks, _OUTLIERS), indices + [count + i for i, _ in picks]
        return images, targets, outliers, len(share) / (stop - start), indices

    def _load(self, rows: Rows, picks: list[tuple[int, int]], kind: int) -> Tensor:
        if self.augment is None:
            return torch.from_numpy(rows.take(index for index, _ in picks))
        batch = np.empty((len(picks), *self.augment.size, 3), np.uint8)  # Filled in place, while each is in the cache.
        for image, (index, lap) in zip(batch, picks, strict=True):
            image[:] = self.augment(rows[index], (self.seed, kind, lap, index))
        return torch.from_numpy(batch)

    def load(self, epoch: int, device: torch.device, workers: int = 0) -> Iterator[Batch]:
        keys = [(epoch, step) for step in range(self.steps)]
        # The loader gets its own generator, or it would draw from the one that dropout uses.
        options: dict[str, Any] = {"pin_memory": device.type == "cuda", "generator": torch.Generator()}
        with _without_main_script():
            loaded = iter(DataLoader(self, None, sampler=keys, num_workers=workers, **options))
        for images, targets, outliers, share, places in loaded:
            yield Batch(as_input(images, device), as_input(targets, device), as_input(outliers, device), share, places)


@contextmanager
def _without_main_script() -> Iterator[None]:
    """Workers need nothing from the user's script. Under `spawn` they would run it again, guarded or not."""
    script, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = script
