"""Unaugmented inputs, and a model's outputs on them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from finegrain.files.pictures import Size
from finegrain.files.progress import progress
from finegrain.files.rows import Rows, cached_rows
from finegrain.images.batches import as_input
from finegrain.images.store import centre_crop, image_keys, stored_images
from finegrain.models.backbones import Backbone
from finegrain.models.network import Network, Outputs
from finegrain.models.settings import ModelSettings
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
    return max(1, min(256, _PIXELS_PER_BATCH.get(device.type, _PIXELS_PER_BATCH["cpu"]) // (size[0] * size[1])))


def pixel_inputs(images: pd.DataFrame, sources: Mapping[str, Source], settings: ModelSettings) -> Inputs:
    return Inputs(stored_images(images, sources, settings.stored_size), settings.image_size)


def model_inputs(
    network: Network, images: pd.DataFrame, sources: Mapping[str, Source], settings: ModelSettings
) -> Inputs:
    """The cheapest inputs that give the network's outputs on these manifest rows."""
    trunk = network.frozen_trunk()
    return _cached_features(trunk, images, sources) if trunk else pixel_inputs(images, sources, settings)


def _cached_features(trunk: Backbone, images: pd.DataFrame, sources: Mapping[str, Source]) -> Inputs:
    settings = trunk.settings

    def compute(positions: list[int]) -> Iterator[NDArray[np.float32]]:
        for batch in pixel_inputs(images.iloc[positions], sources, settings).batches(trunk.normalise.mean.device):
            with torch.inference_mode():
                features = trunk(batch).cpu().numpy()
            yield from features

    sizes = "-".join(f"{height}x{width}" for height, width in (settings.stored_size, settings.image_size))
    name = f"features-v1/{trunk.digest()}-{sizes}"
    rows = cached_rows(name, image_keys(images, sources), (trunk.width,), np.float32, compute, "Computing features")
    return Inputs(rows, None)


@torch.no_grad()
def outputs_of(network: Network, inputs: Inputs, doing: str = "Running the model") -> Outputs:
    network.eval()
    parts = []
    with progress(doing, len(inputs)) as advance:
        for batch in inputs.batches(network.device):
            parts.append(Outputs({name: tensor.float().cpu().clone() for name, tensor in network(batch).items()}))
            advance(len(batch))
    return Outputs.join(parts)
