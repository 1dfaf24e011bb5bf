"""Running a network over many images, through the cache of frozen backbones' features."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from finegrain._util import distributed
from finegrain._util.cache import cached_rows
from finegrain._util.devices import batch_size_for, on_device, seeded
from finegrain._util.paths import cache_folder
from finegrain._util.progress import progress
from finegrain._util.rows import JoinedRows, Rows, StackedRows
from finegrain._util.tensors import joined
from finegrain.data.decode import Size
from finegrain.data.imageset import LABELLED, ImageSet
from finegrain.data.loader import as_input
from finegrain.data.store import centre_crop, stored_images
from finegrain.models.backbones.base import Backbone
from finegrain.models.backbones.build import build_backbone
from finegrain.models.backbones.settings import BackboneSettings
from finegrain.models.backbones.side_by_side import SideBySide
from finegrain.models.decoding import decoded_batches, run_batches
from finegrain.models.heads.linear import Classifier
from finegrain.models.network import Network
from finegrain.models.outputs import Outputs
from finegrain.models.settings import ModelSettings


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


def pixel_inputs(images: ImageSet, settings: BackboneSettings) -> Inputs:
    """Get the pictures from the store, for work that reads them more than once."""
    return Inputs(stored_images(images, settings.stored_size, settings.draft, settings.framing), settings.image_size)


_CPU_SHARD_ROWS, _DEVICE_SHARD_ROWS = 512, 32_768
"""A killed process loses its last shard, which should hold a minute's work at most. Each starts the decoding anew."""


def model_inputs(network: Network, images: ImageSet, settings: ModelSettings) -> Inputs:
    """Get the cheapest inputs that give the network's outputs on these pictures."""
    trunk = network.frozen_trunk()
    return cached_features(trunk, images) if trunk else pixel_inputs(images, settings)


def cached_features(trunk: Backbone, images: ImageSet, may_be_broken: bool = False) -> Inputs:
    """Run a frozen backbone over the pictures that it has not seen. A picture that `may_be_broken` then gets NaNs."""
    if trunk.settings.given_width:
        return Inputs(_embeddings(images), None)
    first, *others = (_cached(member, images, may_be_broken) for member in trunk.members)
    return Inputs(JoinedRows([first, *others]) if others else first, None)


def _cached(trunk: Backbone, images: ImageSet, may_be_broken: bool) -> Rows:
    width, was_training = (trunk.stem or trunk).width, trunk.training
    run = torch.no_grad()(trunk.eval().frozen_part)
    try:
        return through_cache(_folder(trunk), images, trunk.settings, trunk.device, width, run, may_be_broken)
    finally:
        trunk.train(was_training)


def through_cache(
    folder: Path,
    images: ImageSet,
    settings: BackboneSettings,
    device: torch.device,
    width: int,
    run: Callable[[Tensor], Tensor],
    may_be_broken: bool,
) -> Rows:
    """Stream the pictures that `folder` lacks through `run`, and store its rows there. No pixels are stored."""
    ordered = images[order := images.file_order()]

    def compute(positions: list[int]) -> Iterator[NDArray[np.float32]]:
        part = ordered[positions]
        places = zip(part.table.source, part.table.path, strict=True)
        for found, errors in run_batches(lambda batch: {"": run(batch)}, decoded_batches(part, settings, device)):
            rows = iter(found[""].float().numpy() if found else ())
            for error, (source, path) in zip(errors, places, strict=False):
                if error and not may_be_broken:
                    raise part.sources[source].unusable(path, error)
                yield np.full(width, np.nan, np.float32) if error else next(rows)

    shard_rows = _CPU_SHARD_ROWS if device.type == "cpu" else _DEVICE_SHARD_ROWS
    keys, doing = ordered.table.hash.tolist(), f"Running {settings.backbone}"
    return cached_rows(folder, keys, (width,), np.float32, compute, doing, shard_rows).subset(order.argsort())


def store_features(trunk: Backbone, images: ImageSet, features: NDArray[np.float32]) -> None:
    """Put one backbone's features into the cache, where they have been computed in another way."""
    keys = images.table.hash.tolist()
    cached_rows(_folder(trunk), keys, (trunk.width,), np.float32, features.__getitem__, "Storing features")


def _folder(trunk: Backbone) -> Path:
    return cache_folder("features") / f"{trunk.digest()}-{trunk.settings.input_name}"


def _embeddings(images: ImageSet) -> Rows:
    table, sources = images.table, images.sources
    for row in table[:: max(1, len(table) // 32)].itertuples():
        sources[row.source].unchanged_content(row.path, row.digest)
    parts = [sources[key].vectors_of(rows.path.tolist()) for key, rows in table.groupby("source", sort=False)]
    if len(parts) == 1:
        return parts[0]
    return StackedRows(parts, np.argsort(np.argsort(pd.factorize(table.source)[0], kind="stable")))


_BALANCED_ON = 100_000


def frozen_backbone(settings: BackboneSettings) -> Backbone:
    with seeded(0):
        return on_device(build_backbone(settings)).eval()


@torch.no_grad()
def frozen_features(trunk: Backbone, images: ImageSet) -> Tensor:
    """Compute features through the cache. Backbones side by side are first balanced on the labelled pictures."""
    inputs = cached_features(trunk, images)
    if isinstance(trunk, SideBySide):
        rows = np.flatnonzero(images.column("role") == LABELLED)
        some = inputs.subset(rows[:: -(-len(rows) // _BALANCED_ON)])
        trunk.balance(torch.cat(list(some.batches(torch.device("cpu")))))
    return joined(({"": trunk(batch).cpu()} for batch in inputs.batches(trunk.device)), len(inputs))[""]


_STORED_LOGITS = 10_000_000
"""Beyond so many, a linear head makes them again from the features when they are read."""


@torch.no_grad()
def outputs_of(network: Network, inputs: Inputs, doing: str = "Running the model") -> Outputs:
    """Processes that work together each take their own stretch of the images, and all get the whole."""
    count, is_divided = len(inputs), 1 < distributed.size() <= len(inputs)
    edges = (count * edge // distributed.size() for edge in (distributed.rank(), distributed.rank() + 1))
    share, device = inputs.subset(slice(*edges)) if is_divided else inputs, network.device

    head = head_of(network) if count * network.num_classes > _STORED_LOGITS and type(network) is Classifier else {}

    def parts() -> Iterator[dict[str, Tensor]]:
        network.eval()
        with progress(doing, len(share)) as advance:
            for batch in share.batches(device):
                found = {"features": network.backbone(batch)} if head and batch.ndim == 2 else network.infer(batch)  # type: ignore[operator]
                yield {name: tensor.float() for name, tensor in found.items() if not (head and name == "logits")}
                advance(len(batch))

    outputs = joined(parts(), len(share))
    for name, tensor in outputs.items() if is_divided else ():
        outputs |= joined(({name: part} for part in distributed.each_of(tensor)), count)
    return Outputs(outputs, head)


def head_of(network: Network) -> dict[str, Tensor]:
    return {name: part.cpu() for name, part in zip(("weight", "bias"), network.linear_map() or (), strict=False)}
