"""From a picture to a model's input."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from finegrain.boxes.cropping import Cropping, cut_out
from finegrain.detector.inputs import Crop, Picture, by_frame, frame_of
from finegrain.files.pictures import THUMBNAIL_SIDE, PictureError, ValueRange, decode, preview, thumbnail
from finegrain.images.store import centre_crop
from finegrain.models.settings import ModelSettings
from finegrain.runtime.hashing import digest, digest_bytes
from finegrain.runtime.threads import in_threads


@dataclass(frozen=True)
class Reader:
    """Reads a picture as the training source's were read."""

    model: ModelSettings
    banner: int = 0
    value_range: ValueRange | None = None
    cropping: Cropping = Cropping()

    def pixels(self, picture: Picture) -> NDArray[np.uint8] | str:
        """The model's input; or why the picture is broken."""
        return self._inputs([picture])[0]

    def all_pixels(self, pictures: Sequence[Picture], ahead: int) -> Iterator[NDArray[np.uint8] | str]:
        """On all cores. Crops of one frame that follow each other share one decoding of it."""
        runs = by_frame(pictures)
        return chain.from_iterable(in_threads(self._inputs, runs, ahead, len) if runs[1:] else map(self._inputs, runs))

    def _inputs(self, run: Sequence[Picture]) -> list[NDArray[np.uint8] | str]:
        size, framing = self.model.stored_size, self.model.framing
        try:
            if isinstance(run[0], Crop):
                found = self._cut(run, partial(decode, size=size, framing=framing))
            else:
                found = [decode(_content(run[0]), size, None, self.banner, self.model.draft, self.value_range, framing)]
        except (PictureError, OSError) as error:
            return [str(error) or type(error).__name__] * len(run)
        return [str(one) if isinstance(one, PictureError) else centre_crop(one, self.model.image_size) for one in found]

    def _cut(
        self, crops: Sequence[Any], finish: Callable[[Image.Image], NDArray[np.uint8]]
    ) -> list[NDArray[np.uint8] | PictureError]:
        boxes = [crop.box for crop in crops]
        return cut_out(_content(crops[0]), boxes, finish, self.cropping, self.banner, self.value_range)

    def thumbnail(self, picture: Picture) -> bytes:
        if not isinstance(picture, Crop):
            return thumbnail(preview(_content(picture), 2 * THUMBNAIL_SIDE, self.banner, self.value_range))
        (pixels,) = self._cut([picture], partial(preview, side=2 * THUMBNAIL_SIDE))
        if isinstance(pixels, PictureError):
            raise pixels
        return thumbnail(pixels)

    def hashes_of(self, pictures: Sequence[Picture]) -> list[str]:
        """For files of 8-bit pixels, what a split's pictures have as their keys."""
        hashes = []
        for run in by_frame(pictures):
            content = _content(run[0])
            whole = digest_bytes(content.tobytes() if isinstance(content, Image.Image) else content)
            hashes += [
                digest(whole, picture.box if isinstance(picture, Crop) else None, self.banner) for picture in run
            ]
        return hashes


def _content(picture: Picture) -> bytes | Image.Image:
    whole = frame_of(picture)
    return whole if isinstance(whole, bytes | Image.Image) else Path(whole).read_bytes()
