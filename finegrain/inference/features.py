"""The cache of what frozen backbones make of images."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from finegrain.files.array_cache import cached_rows
from finegrain.files.rows import JoinedRows, Rows, StackedRows
from finegrain.images.store import image_keys
from finegrain.inference.inputs import Inputs, pixel_inputs
from finegrain.models.backbones.base import Backbone
from finegrain.models.network import Network
from finegrain.models.settings import ModelSettings
from finegrain.runtime.paths import cache_folder
from finegrain.sources.base import Source
from finegrain.splits.manifest import read_content

_SHARD_ROWS = 512
"""Few, since a backbone may take minutes over them, and a killed process loses its last shard."""


def model_inputs(
    network: Network, images: pd.DataFrame, sources: Mapping[str, Source], settings: ModelSettings
) -> Inputs:
    """The cheapest inputs that give the network's outputs on these manifest rows."""
    trunk = network.frozen_trunk()
    return cached_features(trunk, images, sources) if trunk else pixel_inputs(images, sources, settings)


def cached_features(trunk: Backbone, images: pd.DataFrame, sources: Mapping[str, Source]) -> Inputs:
    if trunk.settings.given_width:
        return Inputs(_embeddings(images, sources), None)
    first, *others = (_cached(member, images, sources) for member in trunk.members)
    return Inputs(JoinedRows([first, *others]) if others else first, None)


def _cached(trunk: Backbone, images: pd.DataFrame, sources: Mapping[str, Source]) -> Rows:
    settings = trunk.settings

    def compute(positions: list[int]) -> Iterator[NDArray[np.float32]]:
        inputs, was_training = pixel_inputs(images.iloc[positions], sources, settings), trunk.training
        trunk.eval()
        for batch in inputs.batches(trunk.device):
            with torch.no_grad():
                features = trunk.frozen_part(batch).cpu().numpy()
            yield from features
        trunk.train(was_training)

    return _through_cache(trunk, images, sources, compute)


def store_features(
    trunk: Backbone, images: pd.DataFrame, sources: Mapping[str, Source], features: NDArray[np.float32]
) -> None:
    """Of one backbone, where they have been computed in another way."""
    _through_cache(trunk, images, sources, lambda positions: features[positions])


def _through_cache(
    trunk: Backbone, images: pd.DataFrame, sources: Mapping[str, Source], compute: Callable[[list[int]], Iterable[Any]]
) -> Rows:
    folder = cache_folder("features") / f"{trunk.digest()}-{trunk.settings.input_name}"
    width, doing = (trunk.stem or trunk).width, f"Running {trunk.settings.backbone}"
    return cached_rows(folder, image_keys(images, sources), (width,), np.float32, compute, doing, _SHARD_ROWS)


def _embeddings(images: pd.DataFrame, sources: Mapping[str, Source]) -> Rows:
    for row in images[:: max(1, len(images) // 32)].itertuples():
        read_content(row, sources)
    parts = [sources[origin].vectors_of(rows.path.tolist()) for origin, rows in images.groupby("origin", sort=False)]
    return (
        parts[0]
        if len(parts) == 1
        else StackedRows(parts, np.argsort(np.argsort(pd.factorize(images.origin)[0], kind="stable")))
    )
