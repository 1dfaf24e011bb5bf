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
from finegrain._util.tensors import chunks
from finegrain.data.device_augment import DeviceAugmenter

if TYPE_CHECKING:  # albumentations is slow to import, and a detector needs none of it.
    from finegrain.data.augment import Augmenter

_KNOWN, _OUTLIERS, _AUGMENTED = 0, 1, 2
_PREFETCHED = 4
_RESIDENT_SHARE = 0.15
"""A set stays on the device if it takes no more than this share of its memory."""
Pick = tuple[int, int]
"""An image's position, and which time over the set this is."""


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
class TrainingBatches(Dataset[tuple[Tensor, Tensor]]):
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

    def picks(self, epoch: int, step: int) -> tuple[list[Pick], list[Pick], float]:
        """Choose a step's known images and outliers. Also returns this process's share of the batch."""
        count = len(self.known)
        start, stop = (count * edge // self.steps for edge in (step, step + 1))
        laps = range(epoch * self.streams, (epoch + 1) * self.streams)
        share = range(start, stop)[self.part]
        chosen = [(int(index), lap) for lap in laps for index in _order(count, self.seed, _KNOWN, lap)[share]]
        picks: list[Pick] = []
        if self.outliers is not None:
            # One endless stream across epochs, so that a pool of any size is used evenly.
            first, last = (math.ceil((epoch * count + edge) * self.outliers_per_image) for edge in (start, stop))
            pool = len(self.outliers)
            places = (divmod(position, pool) for position in range(first, max(last, first + 1)))
            picks = [(int(_order(pool, self.seed, _OUTLIERS, lap)[offset]), lap) for lap, offset in places]
            picks = picks[self.part] or picks[:1]
        return chosen, picks, len(share) / (stop - start)

    def __getitem__(self, key: tuple[int, int]) -> tuple[Tensor, Tensor]:
        chosen, picks, _ = self.picks(*key)
        images = self._load(self.known, chosen, _KNOWN)
        return images, images[:0] if self.outliers is None else self._load(self.outliers, picks, _OUTLIERS)

    def _load(self, rows: Rows, picks: list[Pick], kind: int) -> Tensor:
        if self.augment is None:
            return torch.from_numpy(rows.take(index for index, _ in picks))
        batch = np.empty((len(picks), *self.augment.size, 3), np.uint8)  # Filled in place, while each is in the cache.
        for image, (index, lap) in zip(batch, picks, strict=True):
            image[:] = self.augment(rows[index], (self.seed, kind, lap, index))
        return torch.from_numpy(batch)


class _Steps:
    """A sampler whose epoch can be changed, so that the workers can stay."""

    def __init__(self, steps: int) -> None:
        self.steps, self.epoch = steps, 0

    def __len__(self) -> int:
        return self.steps

    def __iter__(self) -> Iterator[tuple[int, int]]:
        return iter([(self.epoch, step) for step in range(self.steps)])


class Loader:
    """Brings batches to a device. Pictures cross as bytes, from workers that last across epochs, or lie there."""

    def __init__(
        self, batches: TrainingBatches, device: torch.device, workers: int, augment: DeviceAugmenter | None = None
    ) -> None:
        self.batches, self.device, self.augment, self._steps = batches, device, augment, _Steps(batches.steps)
        sets = [rows for rows in (batches.known, batches.outliers) if rows is not None]
        room = torch.cuda.mem_get_info(device)[0] * _RESIDENT_SHARE if device.type == "cuda" else 0
        is_small = batches.augment is None and room and sum(len(rows) * rows.take([0]).nbytes for rows in sets) < room
        self._resident = [_on_device(rows, device) for rows in sets] if is_small else []
        # The loader gets its own generator, or it would draw from the one that dropout uses.
        options: dict[str, Any] = {"pin_memory": device.type == "cuda", "generator": torch.Generator()}
        options |= {"persistent_workers": True, "prefetch_factor": _PREFETCHED} if workers else {}
        self._loader = DataLoader(batches, None, sampler=self._steps, num_workers=workers, **options)

    def __call__(self, epoch: int) -> Iterator[Batch]:
        batches, device, self._steps.epoch = self.batches, self.device, epoch
        with _without_main_script():
            loaded = None if self._resident else iter(self._loader)
        for step in range(batches.steps):
            chosen, picks, share = batches.picks(epoch, step)
            known, outliers = ([index for index, _ in own] for own in (chosen, picks))
            parts = [as_input(rows, device) for rows in (next(loaded) if loaded else self._taken(known, outliers))]
            if self.augment:
                seed = batches.seed, _AUGMENTED, epoch, step, batches.part.start or 0
                parts = [self.augment(part, (*seed, kind)) for kind, part in enumerate(parts)]
            targets = as_input(batches.targets(batches.labels[known]), device)
            yield Batch(parts[0], targets, parts[1], share, known + [len(batches.known) + index for index in outliers])

    def _taken(self, known: list[int], outliers: list[int]) -> list[Tensor]:
        pairs = ((self._resident[0], known), (self._resident[-1], outliers))
        return [rows[sent_to(self.device, torch.tensor(places, dtype=torch.long))] for rows, places in pairs]


def _on_device(rows: Rows, device: torch.device) -> Tensor:
    return torch.cat([torch.from_numpy(rows.take(range(len(rows))[part])).to(device) for part in chunks(len(rows), 16)])


@contextmanager
def _without_main_script() -> Iterator[None]:
    """Workers need nothing from the user's script. Under `spawn` they would run it again, guarded or not."""
    script, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = script
