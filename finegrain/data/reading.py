"""How a file becomes a picture: what is cut off, which values are black and white, and how boxes are cut out."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from finegrain._util.hashing import digest
from finegrain.data.boxes.cropping import Cropping, cut_out
from finegrain.data.decode import SQUEEZED, Box, Framing, PictureError, Size, ValueRange, decode

Pixels = NDArray[np.uint8]


@dataclass(frozen=True)
class ReadOptions:
    """A detector keeps those of its training pictures, and reads new ones the same way."""

    banner: int = 0
    """Rows of pixels at the foot of each picture that no model may see."""
    value_range: ValueRange | None = None
    cropping: Cropping | None = None
    """For boxes in whole frames. Without it, a box is a dataset's plain crop of one picture."""

    def identity(self, content_digest: str) -> str:
        """Hash a file's digest with the options that change its pixels."""
        if self.value_range not in (None, (0, 65535)):
            content_digest = digest(content_digest, self.value_range)
        if self.cropping and self.cropping != Cropping():
            content_digest = digest(content_digest, self.cropping.dump())
        return content_digest

    def decode(
        self,
        content: bytes | Image.Image,
        boxes: Sequence[Box | None],
        size: Size | None,
        draft: bool = True,
        framing: Framing = SQUEEZED,
    ) -> list[Pixels | PictureError]:
        """Decode a file, and return the pixels of each box or the reason why there are none. None is the whole."""
        try:
            if self.cropping and len(placed := [box for box in boxes if box]) == len(boxes):
                finish = partial(decode, size=size, framing=framing)
                return cut_out(content, placed, finish, self.cropping, self.banner, self.value_range)
            return [decode(content, size, box, self.banner, draft, self.value_range, framing) for box in boxes]
        except PictureError as error:
            return [PictureError(str(error))] * len(boxes)  # Without its traceback, which would keep the frame alive.
