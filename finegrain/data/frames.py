"""Whole frames, which may be far larger than other pictures, and of which only parts are wanted."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray
from PIL import Image

from finegrain.data.decode import (
    SIDEWAYS,
    Box,
    PictureError,
    ValueRange,
    as_picture_error,
    deep_values,
    open_picture,
    stretched,
    to_rgb,
    turn_of,
)

MAX_FRAME_PIXELS = 1_000_000_000
_LARGE = 40_000_000
_ONE_LARGE, _PILLOW_LIMIT = threading.Lock(), threading.Lock()


class Header(NamedTuple):
    width: int
    height: int
    """Of the upright picture."""
    turn: int | None
    """Pillow's `Transpose` that makes the stored picture upright."""


@dataclass
class OpenFrame:
    image: Image.Image
    deep: NDArray[Any] | None
    value_range: ValueRange | None
    width: int
    height: int
    """Without the banner."""

    def crop(self, box: Box) -> Image.Image:
        """In RGB. The whole frame is never converted, which would double its memory."""
        left, top, right, bottom = box
        if self.deep is not None and self.value_range:
            return stretched(self.deep[top:bottom, left:right], *self.value_range)
        with as_picture_error():
            part = to_rgb(self.image.crop((left, top, right, bottom)))
        part.info = {}  # With the frame's EXIF, it would be turned upright a second time.
        return part

    def reduced(self, side: int) -> Image.Image:
        """The whole frame in RGB, no longer than `side`."""
        scale = min(1.0, side / max(self.width, self.height))
        size = max(1, round(self.width * scale)), max(1, round(self.height * scale))
        whole = 0, 0, self.width, self.height
        image = self.image if self.image.mode in ("RGB", "L") and self.deep is None else self.crop(whole)
        return image.resize(size, Image.Resampling.BILINEAR, whole, reducing_gap=2).convert("RGB")


def header_of(picture: Path | bytes | Image.Image, max_pixels: float = MAX_FRAME_PIXELS) -> Header:
    """Without decoding it."""
    with as_picture_error(), picture.open("rb") if isinstance(picture, Path) else nullcontext(picture) as given:
        with _without_pillow_limit():
            image = open_picture(given, max_pixels)
        turn = turn_of(image, may_load=False)
        is_stored_size = image.format != "TIFF"  # Pillow gives a TIFF's size as it will be once it is turned.
        width, height = image.size[::-1] if turn in SIDEWAYS and is_stored_size else image.size
    return Header(width, height, turn)


@contextmanager
def opened_frame(
    picture: bytes | Image.Image, banner: int = 0, value_range: ValueRange | None = None
) -> Iterator[OpenFrame]:
    """Upright. However many threads ask, one large frame is in memory at a time."""
    with as_picture_error(), _without_pillow_limit():
        image = open_picture(picture, MAX_FRAME_PIXELS)
    is_large = image.width * image.height > _LARGE
    with _ONE_LARGE if is_large else nullcontext():
        with as_picture_error(), _without_pillow_limit() if is_large else nullcontext():
            deep = deep_values(image, picture) if value_range else None
            image.load()
            if (turn := turn_of(image)) is not None:
                if deep is not None and value_range:
                    image, deep = stretched(deep, *value_range), None
                image = image.transpose(Image.Transpose(turn))
        if banner >= image.height:
            raise PictureError(f"cropping its {banner}-pixel banner leaves nothing of it")
        try:
            yield OpenFrame(image, deep, value_range, image.width, image.height - banner)
        finally:
            if image is not picture:
                image.close()


@contextmanager
def _without_pillow_limit() -> Iterator[None]:
    """Pillow refuses an aerial scene, and has only this global switch. `MAX_FRAME_PIXELS` is the limit here."""
    with _PILLOW_LIMIT:
        limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            yield
        finally:
            Image.MAX_IMAGE_PIXELS = limit
