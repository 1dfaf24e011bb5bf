"""A frozen backbone's features of many pictures, with no training run."""

from collections.abc import Mapping, Sequence

import pandas as pd
import torch
from torch import Tensor

from finegrain.compute.devices import on_device, seeded
from finegrain.compute.large_tensors import joined
from finegrain.inference.features import cached_features
from finegrain.models.backbones.base import Backbone
from finegrain.models.backbones.build import build_backbone
from finegrain.models.backbones.settings import BackboneSettings
from finegrain.models.backbones.side_by_side import SideBySide
from finegrain.sources.base import Source

_BALANCED_ON = 100_000


def frozen_backbone(settings: BackboneSettings) -> Backbone:
    with seeded(0):
        return on_device(build_backbone(settings)).eval()


@torch.no_grad()
def frozen_features(
    trunk: Backbone, images: pd.DataFrame, sources: Mapping[str, Source], is_known: Sequence[bool]
) -> Tensor:
    """Through the cache. Backbones side by side are first balanced on the known images."""
    inputs = cached_features(trunk, images, sources)
    if isinstance(trunk, SideBySide):
        rows = torch.tensor(is_known).nonzero()[:, 0].numpy()
        some = inputs.subset(rows[:: -(-len(rows) // _BALANCED_ON)])
        trunk.balance(torch.cat(list(some.batches(torch.device("cpu")))))
    return joined(({"": trunk(batch).cpu()} for batch in inputs.batches(trunk.device)), len(inputs))[""]
