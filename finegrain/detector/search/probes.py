"""The features of many candidates from few passes: one pass gives every depth and read-out, and views are shared."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from finegrain._util.cache import cached_rows
from finegrain._util.hashing import digest
from finegrain._util.paths import cache_folder
from finegrain.data.imageset import ImageSet
from finegrain.models.backbones.base import Backbone, view_of
from finegrain.models.backbones.engines import fixed_copy
from finegrain.models.backbones.readouts import Readouts, blocks_of, cut
from finegrain.models.backbones.settings import VIEW_COUNTS
from finegrain.models.backbones.side_by_side import balancing_scale
from finegrain.models.features import frozen_backbone, pixel_inputs, store_features
from finegrain.models.patching import replaced, watching
from finegrain.models.settings import ModelSettings

_SHARD_ROWS = 128

Parts = dict[tuple[int | None, str], Tensor]
"""Features by depth and read-out."""


@dataclass(frozen=True)
class Probes:
    images: ImageSet
    depths: Sequence[int | None]
    readouts: Sequence[str]
    _kept: dict[Any, Parts] = field(default_factory=dict)
    _loaded: dict[Any, tuple[Backbone, str]] = field(default_factory=dict)

    def features(self, model: ModelSettings) -> Tensor:
        """What this model would give, standardised so that each read-out of each backbone weighs the same."""
        parts = [part for name in model.names for part in self._mean_of_views(model, name)]
        features = torch.cat(parts, dim=1)
        return (features - features.mean(dim=0)) * balancing_scale(features, [part.shape[1] for part in parts])

    def keep(self, model: ModelSettings) -> None:
        """Hands this model's features to the cache, so that the pass over all the pictures skips these."""
        for name, member in zip(model.names, frozen_backbone(model).members, strict=True):
            if member.arithmetic == "fp32":
                features = torch.cat(self._mean_of_views(model, name), dim=1)
                store_features(member, self.images, features.numpy())

    def _mean_of_views(self, model: ModelSettings, name: str) -> list[Tensor]:
        views = [self._parts(model, name, view) for view in range(VIEW_COUNTS[model.views])]
        return [torch.stack([view[model.depth, readout] for view in views]).mean(dim=0) for readout in model.readout]

    def _parts(self, model: ModelSettings, name: str, view: int) -> Parts:
        if (key := (name, model.input_name, view)) not in self._kept:
            self._kept[key] = self._probed(*self._whole(model, name), model, view)
        return self._kept[key]

    def _whole(self, model: ModelSettings, name: str) -> tuple[Backbone, str]:
        """Load a backbone and hash its weights once for all framings and views. That takes longer than a GPU's pass."""
        if (key := (name, model.image_size)) not in self._loaded:
            whole = {"backbone": name, "depth": None, "views": "one", "readout": self.readouts, "inference": "fp32"}
            backbone = frozen_backbone(model.model_copy(update=whole)).members[0]
            self._loaded[key] = backbone, backbone.digest()
        return self._loaded[key]

    def _probed(self, backbone: Backbone, weights: str, model: ModelSettings, view: int) -> Parts:
        settings, blocks = backbone.settings, len(blocks_of(backbone.net))
        depths = [depth for depth in self.depths if depth is None or depth <= blocks]

        def compute(positions: list[int]) -> Iterator[Any]:
            for batch in pixel_inputs(self.images[positions], model).batches(backbone.device):
                yield from at_every_depth(backbone, view_of(batch, view), depths).cpu().numpy()

        folder = cache_folder("features") / f"{digest(weights, depths, view)}-{model.input_name}"
        keys, doing = (
            self.images.table.hash.tolist(),
            f"Trying {settings.backbone} at {settings.image_size[0]} pixels",
        )
        rows = cached_rows(folder, keys, (len(depths), backbone.width), np.float32, compute, doing, _SHARD_ROWS)
        features = torch.from_numpy(rows.take(range(len(rows))))
        return {
            (depth, readout): part
            for place, depth in enumerate(depths)
            for readout, part in zip(settings.readout, features[:, place].split(backbone.widths, dim=1), strict=True)
        }


@torch.no_grad()
def at_every_depth(backbone: Backbone, images: Tensor, depths: Sequence[int | None]) -> Tensor:
    """Images x depths x features, as from networks that were cut there. The blocks run only once."""
    reader, inputs, outputs = fixed_copy(backbone.reader), backbone.normalise(images), list[Any]()
    net = reader.net if isinstance(reader, Readouts) else reader
    with watching(blocks_of(net), lambda block, given, output: outputs.append(output)):
        features: dict[int | None, Tensor] = {None: reader(inputs)}
    repeats = {block: _returning(output) for block, output in zip(blocks_of(net), outputs, strict=True)}
    with replaced(repeats):
        for depth in sorted(filter(None, depths), reverse=True):
            cut(net, depth, backbone.settings.names[0])
            features[depth] = reader(inputs)
    return torch.stack([features[depth] for depth in depths], dim=1)


def _returning(output: Any) -> Callable[..., Any]:
    return lambda *_, **__: output
