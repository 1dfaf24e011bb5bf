"""Images decoded once per size into a memory-mapped store that all runs share."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from finegrain.files.array_cache import cached_rows
from finegrain.files.framing import SQUEEZED, Framing
from finegrain.files.pictures import Size
from finegrain.files.rows import Rows
from finegrain.runtime.hashing import digest
from finegrain.runtime.paths import cache_folder
from finegrain.sources.base import Source
from finegrain.splits.manifest import read_pictures


def image_keys(images: pd.DataFrame, sources: Mapping[str, Source]) -> list[str]:
    """One key per crop of a file's content, so a changed image never finds stale pixels."""
    rows = zip(images.digest, images.box, images.origin, strict=True)
    return [digest(content, box, sources[origin].banner) for content, box, origin in rows]


def stored_images(
    images: pd.DataFrame, sources: Mapping[str, Source], size: Size, draft: bool = True, framing: Framing = SQUEEZED
) -> Rows:
    """The pixels of manifest rows, as height x width x 3 bytes each."""
    # The boxes of a frame are put side by side, so that it is decoded once.
    order = np.argsort(pd.factorize(images.digest)[0], kind="stable")
    rows: list[Any] = list(images[["origin", "path", "box", "digest"]].iloc[order].itertuples())

    def compute(positions: list[int]) -> Iterator[NDArray[np.uint8]]:
        return read_pictures((rows[position] for position in positions), sources, size, draft, framing)

    folder = cache_folder("images") / f"{size[0]}x{size[1]}-{'draft' if draft else 'exact'}{framing.name}"
    keys = image_keys(images.iloc[order], sources)
    return cached_rows(folder, keys, (*size, 3), np.uint8, compute, "Decoding images").subset(order.argsort())


def centre_crop(pixels: NDArray[np.uint8], size: Size) -> NDArray[np.uint8]:
    """Of one image or of a batch."""
    top, left = (pixels.shape[-3] - size[0]) // 2, (pixels.shape[-2] - size[1]) // 2
    return pixels[..., top : top + size[0], left : left + size[1], :]
