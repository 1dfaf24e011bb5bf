"""Unaugmented inputs, and a model's outputs on them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from finegrain.files.locations import cache_folder
from finegrain.files.pictures import Size
from finegrain.files.progress import progress
from finegrain.files.rows import Rows, cached_rows
from finegrain.images.batches import as_input
from finegrain.images.store import centre_crop, image_keys, stored_images
from finegrain.models import team
from finegrain.models.backbones import Backbone
from finegrain.models.folding import batch_norm_folded
from finegrain.models.network import Network, Outputs
from finegrain.models.settings import ModelSettings
from finegrain.models.spill import joined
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

    def sample(self, device: torch.device) -> Tensor:
        return next(self.subset(slice(1)).batches(device))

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
    return cached_features(trunk, images, sources) if trunk else pixel_inputs(images, sources, settings)


def cached_features(trunk: Backbone, images: pd.DataFrame, sources: Mapping[str, Source]) -> Inputs:
    settings, device = trunk.settings, trunk.normalise.mean.device

    def compute(positions: list[int]) -> Iterator[NDArray[np.float32]]:
        inputs, was_training = pixel_inputs(images.iloc[positions], sources, settings), trunk.training
        with batch_norm_folded(trunk.eval(), inputs.sample(device)):
            for batch in inputs.batches(device):
                with torch.inference_mode():
                    features = trunk.frozen_part(batch).cpu().numpy()
                yield from features
        trunk.train(was_training)

    sizes = "-".join(f"{height}x{width}" for height, width in (settings.stored_size, settings.image_size))
    folder, width = cache_folder("features") / f"{trunk.digest()}-{sizes}", (trunk.stem or trunk).width
    return Inputs(
        cached_rows(folder, image_keys(images, sources), (width,), np.float32, compute, "Computing features"), None
    )


@torch.no_grad()
def outputs_of(network: Network, inputs: Inputs, doing: str = "Running the model") -> Outputs:
    """Processes that work together each take their own stretch of the images, and all get the whole."""
    count, is_divided = len(inputs), 1 < team.size() <= len(inputs)
    edges = (count * edge // team.size() for edge in (team.rank(), team.rank() + 1))
    own, device = inputs.subset(slice(*edges)) if is_divided else inputs, network.device

    def parts() -> Iterator[dict[str, Tensor]]:
        with batch_norm_folded(network.eval(), inputs.sample(device)), progress(doing, len(own)) as advance:
            for batch in own.batches(device):
                yield {name: tensor.float() for name, tensor in network(batch).items()}
                advance(len(batch))

    outputs = joined(parts(), len(own))
    for name, tensor in outputs.items() if is_divided else ():
        outputs |= joined(({name: part} for part in team.each_of(tensor)), count)
    return Outputs(outputs)
