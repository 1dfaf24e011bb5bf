"""Sources whose images are boxes in whole frames."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydantic import SerializerFunctionWrapHandler, model_serializer

from finegrain.boxes.cropping import Cropping, cut_out
from finegrain.files.pictures import Box, PictureError, Size, decode
from finegrain.runtime.hashing import digest
from finegrain.sources.base import FileSource, Source


class FrameSource(FileSource):
    cropping: Cropping = Cropping()
    """How a box is cut out. A detector remembers it."""

    @model_serializer(mode="wrap")
    def _without_plain_cropping(self, handler: SerializerFunctionWrapHandler) -> Any:
        """Stored splits and runs are known by their settings, which had no such key."""
        return {key: value for key, value in handler(self).items() if key != "cropping" or self._is_changed}

    @property
    def _is_changed(self) -> bool:
        return self.cropping != Cropping()

    def stamp(self, path: str) -> str:
        return digest(super().stamp(path), self.cropping.dump()) if self._is_changed else super().stamp(path)

    def digest(self, path: str, content: bytes) -> str:
        plain = super().digest(path, content)
        return digest(plain, self.cropping.dump()) if self._is_changed else plain

    def crops(
        self, content: bytes, boxes: Sequence[Box], finish: Callable[[Image.Image], NDArray[np.uint8]]
    ) -> list[NDArray[np.uint8] | PictureError]:
        return cut_out(content, boxes, finish, self.cropping, self.banner, self.value_range)

    def pixels(
        self, content: bytes, size: Size | None, box: Box | None = None, draft: bool = True
    ) -> NDArray[np.uint8]:
        if box is None:
            return super().pixels(content, size, box, draft)
        (pixels,) = self.crops(content, [box], lambda crop: decode(crop, size))
        if isinstance(pixels, PictureError):
            raise pixels
        return pixels


def cropping_of(source: Source) -> Cropping:
    return source.cropping if isinstance(source, FrameSource) else Cropping()
