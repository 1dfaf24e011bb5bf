"""Unaugmented inputs to a network, in batches."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from finegrain.files.pictures import Size
from finegrain.files.rows import Rows
from finegrain.images.batches import as_input
from finegrain.images.store import centre_crop, stored_images
from finegrain.models.backbones.settings import BackboneSettings
from finegrain.sources.base import Source

_PIXELS_PER_BATCH = {"cpu": 500_000, "cuda": 12_000_000}


@dataclass(frozen=True)
class Inputs:
    """Stored images with the size to crop them to, or a frozen trunk's features."""

    rows: Rows
    size: Size | None

    def __len__(self) -> int:
        return len(self.rows)

    def subset(self, indices: Any) -> "Inputs":
        return replace(self, rows=self.rows.subset(indices))

    def batches(self, device: torch.device) -> Iterator[Tensor]:
        count = batch_size_for(self.size, device) if self.size else 1024
        for start in range(0, len(self), count):
            rows = self.rows.take(range(start, min(start + count, len(self))))
            yield as_input(centre_crop(rows, self.size) if self.size else rows, device)


def batch_size_for(size: Size, device: torch.device) -> int:
    count = max(1, min(256, _PIXELS_PER_BATCH.get(device.type, _PIXELS_PER_BATCH["cpu"]) // (size[0] * size[1])))
    cores = torch.get_num_threads() if device.type == "cpu" else 1
    return -(-count // cores) * cores  # In int8 each core takes an image, and none should stand idle.


def pixel_inputs(images: pd.DataFrame, sources: Mapping[str, Source], settings: BackboneSettings) -> Inputs:
    rows = stored_images(images, sources, settings.stored_size, settings.draft, settings.framing)
    return Inputs(rows, settings.image_size)
