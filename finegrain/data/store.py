"""Images decoded once per size into a memory-mapped store. Only training needs it: frozen networks stream."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from finegrain._util.cache import cached_rows
from finegrain._util.paths import cache_folder
from finegrain._util.rows import Rows
from finegrain.data.decode import SQUEEZED, Framing, Size
from finegrain.data.imageset import ImageSet


def stored_images(images: ImageSet, size: Size, draft: bool = True, framing: Framing = SQUEEZED) -> Rows:
    """Decode the pictures that the store lacks, and return all as height x width x 3 bytes each."""
    ordered = images[order := images.file_order()]

    def compute(positions: list[int]) -> Iterator[NDArray[np.uint8]]:
        return ordered[positions].pixels(size, draft, framing)

    folder = cache_folder("images") / f"{size[0]}x{size[1]}-{'draft' if draft else 'exact'}{framing.name}"
    keys = ordered.table.hash.tolist()
    return cached_rows(folder, keys, (*size, 3), np.uint8, compute, "Decoding images").subset(order.argsort())


def centre_crop(pixels: NDArray[np.uint8], size: Size) -> NDArray[np.uint8]:
    """Of one image or of a batch."""
    top, left = (pixels.shape[-3] - size[0]) // 2, (pixels.shape[-2] - size[1]) // 2
    return pixels[..., top : top + size[0], left : left + size[1], :]
