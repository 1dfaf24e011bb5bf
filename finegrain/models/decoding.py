"""Decoding pictures as fast as the device that reads them."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain

import torch

from finegrain._util.parallel import usable_cores
from finegrain.data.decode import PictureError
from finegrain.data.imageset import ImageSet
from finegrain.data.loader import in_workers
from finegrain.data.reading import Pixels
from finegrain.models.backbones.settings import BackboneSettings

_FEWEST_FOR_WORKERS, _PART = 2500, 64
"""Starting the workers takes about as long as threads take for so many pictures."""


def decoded_for(
    images: ImageSet, settings: BackboneSettings, device: torch.device, ahead: int = 256
) -> Iterator[Pixels | PictureError]:
    """Yield each picture's pixels, or why it has none. Threads keep up with a CPU, and a GPU needs processes."""
    if device.type == "cpu" or len(images) < _FEWEST_FOR_WORKERS or usable_cores() < 3:
        return images.decoded(settings.stored_size, settings.draft, settings.framing, ahead)
    return decoded_in_workers(images, settings, usable_cores() - 1)


def decoded_in_workers(images: ImageSet, settings: BackboneSettings, workers: int) -> Iterator[Pixels | PictureError]:
    work = partial(_decoded, replace(images, outputs={}), settings)
    return chain.from_iterable(in_workers(work, len(images), _PART, workers))


def _decoded(images: ImageSet, settings: BackboneSettings, rows: slice) -> list[Pixels | PictureError]:
    return list(images[rows].decoded(settings.stored_size, settings.draft, settings.framing, ahead=1))
