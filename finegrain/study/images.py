"""A split's rows as sets of pictures, for the code that runs networks."""

from collections.abc import Mapping
from dataclasses import replace

import pandas as pd
import torch
from torch import Tensor

from finegrain.data.imageset import ImageSet
from finegrain.data.sources.base import Source
from finegrain.study.splits.manifest import Split


def images_of(rows: pd.DataFrame, sources: Mapping[str, Source]) -> ImageSet:
    """Convert rows of a manifest, or of a pool of outliers."""
    columns = {name: rows[name] for name in ("id", "path", "box", "digest", "lineage", "group") if name in rows}
    return replace(ImageSet.of(len(rows), **columns).assign(source=rows.origin), sources=sources).hashed()


def labels_of(split: Split) -> Tensor:
    """One label per manifest row."""
    return torch.from_numpy(split.targets()).float() if split.is_multi_label else torch.tensor(split.labels())
