"""Boxes that a program passes beside its frames."""

from collections.abc import Sequence
from contextlib import suppress
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from PIL import Image

from finegrain.boxes.box import EXTENT, clipped, extent_of, from_extent, numbers
from finegrain.detector.inputs import Crop, as_pictures, frame_of
from finegrain.files.frames import header_of
from finegrain.files.pictures import Box, PictureError
from finegrain.runtime.errors import InputError

_FORM = "Pass one list for each frame, as in [[(left, top, width, height), ...], ...]."


class GivenBoxes(NamedTuple):
    crops: list[Crop]
    frames: list[int]
    """Each crop's frame, by position."""
    shown: list[Box]
    """The part of each box that lies in its frame."""

    def columns(self) -> pd.DataFrame:
        return pd.DataFrame(map(extent_of, self.shown), columns=list(EXTENT), dtype=np.int64).assign(frame=self.frames)


def given_boxes(frames: Any, boxes: Any) -> GivenBoxes:
    if (pictures := as_pictures(frames, may_be_grey=True)) is None:
        raise InputError("boxes: these are features, and a box needs a picture. Pass the frames.")
    lists = _as_list(boxes, "boxes")
    if len(pictures) == 1 and lists and isinstance(next(iter(_as_list(lists[0], "boxes[0]")), None), Real):
        lists = [lists]
    if len(lists) != len(pictures):
        raise InputError(f"boxes: there are {len(lists):,} list(s) for {len(pictures):,} frame(s). {_FORM}")
    found = GivenBoxes([], [], [])
    for number, (picture, values) in enumerate(zip(pictures, lists, strict=True)):
        frame = frame_of(picture)
        placed = [_box(box, f"boxes[{number}][{n}]") for n, box in enumerate(_as_list(values, f"boxes[{number}]"))]
        shown = placed
        with suppress(PictureError):  # Its rows will say so.
            width, height, _ = header_of(frame if isinstance(frame, bytes | Image.Image) else Path(frame))
            shown = [clipped(box, width, height) for box in placed]
        found.crops.extend(Crop(frame, box) for box in placed)
        found.frames.extend([number] * len(placed))
        found.shown.extend(shown)
    return found


def _as_list(given: Any, place: str) -> Sequence[Any]:
    given = given.tolist() if hasattr(given, "tolist") else given
    if not isinstance(given, list | tuple):
        raise InputError(f"{place} is {type(given).__name__}, and no list. {_FORM}")
    return given


def _box(given: Any, place: str) -> Box:
    values = _as_list(given, place)
    try:
        corners = numbers(values) if len(values) == 8 else from_extent(values)
    except (ValueError, TypeError, OverflowError) as error:
        raise InputError(f"{place}: {error}. Give left, top, width and height, or four corners, in pixels.") from error
    if max(corners) <= 1.001 and not all(corner.is_integer() for corner in corners):
        raise InputError(f"{place} is {list(values)}, which seem to be fractions of the frame. Give pixels.")
    return tuple(map(round, corners))
