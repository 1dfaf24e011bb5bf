"""The cache of what frozen backbones make of images."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from finegrain.files.array_cache import cached_rows
from finegrain.images.store import image_keys
from finegrain.inference.inputs import Inputs, pixel_inputs
from finegrain.models.backbones.base import Backbone
from finegrain.models.network import Network
from finegrain.models.settings import ModelSettings
from finegrain.runtime.paths import cache_folder
from finegrain.sources.base import Source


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
        trunk.eval()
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
