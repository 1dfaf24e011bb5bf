"""Fitting a picture into a model's input: cutting a plain border away, and padding in place of squeezing."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

_TOLERANCE = 10
"""A pixel this near to the border's colour is background."""
_PLAIN_SHARE = 0.75
_MARGIN = 0.05


class Framing(NamedTuple):
    pad: bool = False
    trim: bool = False

    @property
    def name(self) -> str:
        """For a folder of the cache."""
        return "".join(f"-{step}" for step, is_taken in self._asdict().items() if is_taken)


SQUEEZED = Framing()


def framed(image: Image.Image, size: tuple[int, int], framing: Framing) -> Image.Image:
    """An RGB picture that is ready to be resized to this height and width."""
    pixels = np.asarray(image)
    background, (left, top, right, bottom) = border_colour(pixels), (0, 0, image.width, image.height)
    if framing.trim and (box := subject_box(pixels)):
        margin = math.ceil(_MARGIN * max(box[2] - box[0], box[3] - box[1]))
        left, top, right, bottom = box[0] - margin, box[1] - margin, box[2] + margin, box[3] + margin
    width, height = right - left, bottom - top
    if framing.pad:
        scale = max(height / size[0], width / size[1])
        if scale > 2:  # Padding a long strip at its full size could take gigabytes.
            image = image.crop((max(left, 0), max(top, 0), min(right, image.width), min(bottom, image.height)))
            image = image.resize([max(1, round(side * 2 / scale)) for side in image.size], Image.Resampling.BILINEAR)
            left, top, width, height, scale = 0, 0, image.width, image.height, 2
        padded = round(scale * size[1]), round(scale * size[0])
        left, top, (width, height) = left - (padded[0] - width) // 2, top - (padded[1] - height) // 2, padded
    canvas = Image.new("RGB", (max(1, width), max(1, height)), tuple(background.tolist()))
    canvas.paste(image, (-left, -top))
    return canvas


def _border(pixels: NDArray[np.uint8]) -> NDArray[np.uint8]:
    return np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])


def border_colour(pixels: NDArray[np.uint8]) -> NDArray[np.uint8]:
    return np.median(_border(pixels), axis=0).astype(np.uint8)


def subject_box(pixels: NDArray[np.uint8]) -> tuple[int, int, int, int] | None:
    """Left, top, right and bottom of what differs from a plain border. None if there is no such border, or nothing."""
    colour = border_colour(pixels).astype(np.int16)

    def differs(values: NDArray[np.uint8]) -> NDArray[np.bool_]:
        return np.asarray(((values < colour - _TOLERANCE) | (values > colour + _TOLERANCE)).any(axis=-1))

    if differs(_border(pixels)).mean() > 1 - _PLAIN_SHARE or not (is_subject := differs(pixels)).any():
        return None
    rows, columns = np.flatnonzero(is_subject.any(axis=1)), np.flatnonzero(is_subject.any(axis=0))
    return int(columns[0]), int(rows[0]), int(columns[-1]) + 1, int(rows[-1]) + 1
