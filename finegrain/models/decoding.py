"""Decoding pictures into batches on a device, as fast as the network there reads them."""

import math
import mmap
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from finegrain._util.devices import batch_size_for, memory_format
from finegrain._util.parallel import in_processes
from finegrain.data.decode import PictureError, Size
from finegrain.data.imageset import ImageSet
from finegrain.data.loader import as_input
from finegrain.data.reading import Pixels
from finegrain.data.store import centre_crop
from finegrain.models.backbones.settings import BackboneSettings

_PARTS = 4
"""A batch is divided among so many processes, so that few large photographs still keep all busy."""


class Decoded(NamedTuple):
    inputs: Tensor
    """Of the pictures that are sound."""
    errors: list[PictureError | None]
    """An entry for each picture."""


Batches = Generator[Decoded, None, None]


def decoded_batches(images: ImageSet, settings: BackboneSettings, device: torch.device) -> Batches:
    """Threads keep up with a CPU, and a GPU needs processes."""
    if device.type != "cpu" and (processes := images.processes(images.table.path.nunique())):
        return decoded_in_processes(images, settings, device, processes)
    return in_batches(decoded_in_threads(images, settings, device), settings, device)


def decoded_in_threads(
    images: ImageSet, settings: BackboneSettings, device: torch.device
) -> Iterator[Pixels | PictureError]:
    ahead = 2 * batch_size_for(settings.image_size, device)
    return images.decoded(settings.stored_size, settings.draft, settings.framing, ahead)


def in_batches(decoded: Iterable[Pixels | PictureError], settings: BackboneSettings, device: torch.device) -> Batches:
    """Batch decoded pictures as they come, and keep none."""
    remaining, size = iter(decoded), settings.image_size
    while some := list(islice(remaining, batch_size_for(size, device))):
        pixels = np.empty((len(some), *size, 3), np.uint8)
        errors = _packed(some, pixels, size)
        yield Decoded(as_input(pixels[: errors.count(None)], device), errors)


def decoded_in_processes(images: ImageSet, settings: BackboneSettings, device: torch.device, processes: int) -> Batches:
    """The processes write into a ring of shared memory. A pipe is too slow, and containers limit named memory."""
    size, slots = settings.image_size, 2 * processes + _PARTS
    count = math.ceil(batch_size_for(size, device) / _PARTS)
    shape = slots, count, *size, 3
    ring = np.frombuffer(mmap.mmap(-1, math.prod(shape)), np.uint8).reshape(shape)
    images = replace(images, outputs={})  # torch may hang in a forked process.

    def decode(number: int) -> list[PictureError | None]:
        part = images[number * count : (number + 1) * count]
        decoded = part.decoded(settings.stored_size, settings.draft, settings.framing, ahead=0)
        return _packed(decoded, ring[number % slots], size)

    # Each part leaves the ring before the next is asked for, which is when its slot is given out again.
    found = enumerate(in_processes(decode, math.ceil(len(images) / count), processes, slots))
    parts = (Decoded(as_input(ring[n % slots, : errors.count(None)], device), errors) for n, errors in found)
    while some := list(islice(parts, _PARTS)):
        inputs = torch.cat([part.inputs for part in some]).contiguous(memory_format=memory_format(device))
        yield Decoded(inputs, [error for part in some for error in part.errors])


def _packed(decoded: Iterable[Pixels | PictureError], room: Pixels, size: Size) -> list[PictureError | None]:
    """Write the sound pictures to the start of `room`."""
    errors: list[PictureError | None] = []
    places = iter(room)
    for found in decoded:
        errors.append(found if isinstance(found, PictureError) else None)
        if not isinstance(found, PictureError):
            next(places)[:] = centre_crop(found, size)
    return errors


Found = tuple[dict[str, Tensor], list[PictureError | None]]


def run_batches(run: Callable[[Tensor], dict[str, Tensor]], batches: Batches) -> Iterator[Found]:
    """Yield each batch's outputs on the CPU, which are empty if it has no sound picture, and its errors.

    A device works on one batch while the next is fetched and the one before is read.
    """
    running: list[Found] = []
    with closing(batches):  # A notebook keeps a traceback, which would keep the processes.
        for batch in batches:
            done = list(map(_on_cpu, running))
            running = [(run(batch.inputs) if len(batch.inputs) else {}, batch.errors)]
            yield from done
    yield from map(_on_cpu, running)


def _on_cpu(found: Found) -> Found:
    return {name: tensor.cpu() for name, tensor in found[0].items()}, found[1]
