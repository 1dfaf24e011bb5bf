"""Cutting boxes out of a frame that is decoded once. Training and prediction both come here."""

import math
from collections.abc import Callable, Sequence
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydantic import Field

from finegrain._util.config import Settings
from finegrain.data.boxes.box import clipped, enclosing, outline
from finegrain.data.decode import Box, PictureError, ValueRange
from finegrain.data.frames import OpenFrame, opened_frame

NO_AREA = "the box has no area inside its frame"
_LONGEST_TURNED = 8192


class Cropping(Settings):
    margin: Annotated[float, Field(ge=0, le=2)] = 0.0
    """Added on each side, as a share of the box's width or height."""
    square: bool = False
    """Whether the shorter side grows to the longer."""
    turn: bool = False
    """Whether a box is turned until its longer side lies level. Otherwise an oriented one gives its enclosing box."""

    def cut(self, frame: OpenFrame, box: Box) -> Image.Image:
        if not has_area(box, frame.width, frame.height):
            raise PictureError(f"{NO_AREA} of {frame.width}x{frame.height} pixels")
        if self.turn:
            centre, along, size = _rectangle(box)
            if along[1]:
                return _turned(frame, centre, along, self._grown(*size))
        left, top, right, bottom = clipped(box, frame.width, frame.height)
        width, height = self._grown(right - left, bottom - top)
        left, top = (left + right - width) // 2, (top + bottom - height) // 2
        if self.square:  # It moves into the frame, so as to stay square.
            left, top = max(0, min(left, frame.width - width)), max(0, min(top, frame.height - height))
        return frame.crop(clipped((left, top, left + width, top + height), frame.width, frame.height))

    def _grown(self, width: float, height: float) -> tuple[int, int]:
        sides = (max(width, height),) * 2 if self.square else (width, height)
        width, height = (max(1, round(side * (1 + 2 * self.margin))) for side in sides)
        return width, height


def has_area(box: Box, width: int, height: int) -> bool:
    left, top, right, bottom = clipped(box, width, height)
    return left < right and top < bottom and (len(box) == 4 or min(_rectangle(box)[2]) >= 0.5)


def cut_out(
    picture: bytes | Image.Image,
    boxes: Sequence[Box],
    finish: Callable[[Image.Image], NDArray[np.uint8]],
    cropping: Cropping,
    banner: int = 0,
    value_range: ValueRange | None = None,
) -> list[NDArray[np.uint8] | PictureError]:
    """What `finish` makes of each crop, or why there is none."""
    crops: list[NDArray[np.uint8] | PictureError] = []
    with opened_frame(picture, banner, value_range) as frame:
        for box in boxes:
            try:
                crops.append(finish(cropping.cut(frame, box)))
            except PictureError as error:
                crops.append(PictureError(str(error)))  # Without its traceback, which would keep the frame alive.
    return crops


def _rectangle(box: Box) -> tuple[NDArray[np.float64], NDArray[np.float64], tuple[float, float]]:
    """The centre, the longer side's direction and the size of the least rectangle round the corners, in any order."""
    points, candidates = np.unique(np.array(outline(box), float), axis=0), []
    sides = [second - first for place, first in enumerate(points) for second in points[place + 1 :]]
    for x, y in sides or [(1.0, 0.0)]:
        for side in ((x, y), (-y, x)):
            along = np.array(side) / math.hypot(*side) * (1 if side > (0, 0) else -1)
            axes = np.array([along, (-along[1], along[0])])
            low, high = (points @ axes.T).min(axis=0), (points @ axes.T).max(axis=0)
            length, breadth = high - low
            order = round(length * breadth, 6), round(breadth, 6), abs(along[1])
            candidates.append((order, (low + high) / 2 @ axes, along, (length, breadth)))
    return min(candidates, key=lambda candidate: candidate[0])[1:]


def _turned(
    frame: OpenFrame, centre: NDArray[np.float64], along: NDArray[np.float64], size: tuple[int, int]
) -> Image.Image:
    """What lies beyond the frame is black."""
    step = max(1.0, max(size) / _LONGEST_TURNED)
    across = np.array([-along[1], along[0]])
    corners = [centre + a * along * size[0] / 2 + b * across * size[1] / 2 for a in (-1, 1) for b in (-1, 1)]
    left, top, right, bottom = enclosing(tuple(round(value) for corner in corners for value in corner))
    region = clipped((left - 2, top - 2, right + 2, bottom + 2), frame.width, frame.height)
    x, y = corners[0] - region[:2]
    matrix = along[0] * step, across[0] * step, x, along[1] * step, across[1] * step, y
    size = math.ceil(size[0] / step), math.ceil(size[1] / step)
    return frame.crop(region).transform(size, Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR)
