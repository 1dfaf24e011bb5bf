"""Reading what a program passes: pictures, features, boxes, labels and groups."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from numbers import Number, Real
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from finegrain._util.errors import InputError, counted, listed
from finegrain._util.io import clean_name
from finegrain._util.paths import PathLike
from finegrain._util.rows import non_finite_rows
from finegrain.data.boxes.box import EXTENT, clipped, extent_of, from_extent, numbers
from finegrain.data.boxes.cropping import Cropping
from finegrain.data.decode import Box, PictureError
from finegrain.data.finding import find_pictures
from finegrain.data.frames import header_of
from finegrain.data.imageset import ImageSet
from finegrain.data.lineage import Lineage
from finegrain.data.pages import warn_of_further_pages
from finegrain.data.reading import ReadOptions
from finegrain.data.sources.given import PictureList

Picture = PathLike | bytes | Image.Image
_PIXEL_TYPES = (np.uint8, np.uint16)
_CHANNELS = (1, 3, 4)
_FORM = "Pass one list for each frame, as in [[(left, top, width, height), ...], ...]."


def as_images(
    given: Any,
    reading: ReadOptions,
    boxes: Any = None,
    may_be_grey: bool = True,
    width: int | None = None,
    names: Sequence[str] | None = None,
) -> ImageSet:
    """Make a set of pictures, of the `boxes` in them, or of rows of features with this `width` and these `names`."""
    if isinstance(given, ImageSet):
        return given
    given = list(given) if isinstance(given, Iterator) and not hasattr(given, "read") else given
    if (pictures := as_pictures(given, may_be_grey or boxes is not None)) is None:
        if boxes is not None:
            raise InputError("boxes: these are features, and a box needs a picture. Pass the frames.")
        return ImageSet.of_features(as_features(given, width, names))
    warn_of_further_pages(pictures)
    return picture_set(pictures, reading) if boxes is None else _with_boxes(pictures, boxes, reading)


def picture_set(
    pictures: Sequence[Picture],
    reading: ReadOptions,
    frames: Sequence[int] | None = None,
    boxes: Sequence[Box | None] = (),
) -> ImageSet:
    """Make a row of each picture; or of each box, where `frames` has the position of its picture."""
    source = PictureList.of(
        pictures, replace(reading, cropping=reading.cropping or Cropping()) if any(boxes) else reading
    )
    paths = list(map(str, range(len(pictures)) if frames is None else frames))
    names, boxes = list(map(source.name, paths)), boxes or [None] * len(paths)
    ids = [
        f"{name}#{','.join(map(str, box))}" if name and box else name for name, box in zip(names, boxes, strict=True)
    ]
    return ImageSet.of(len(paths), source, id=ids, name=names, path=paths, box=boxes)


def _with_boxes(pictures: Sequence[Picture], boxes: Any, reading: ReadOptions) -> ImageSet:
    lists = _box_list(boxes, "boxes")
    if len(pictures) == 1 and lists and isinstance(next(iter(_box_list(lists[0], "boxes[0]")), None), Real):
        lists = [lists]
    if len(lists) != len(pictures):
        raise InputError(f"boxes: it has {counted(len(lists), 'list')} for {counted(len(pictures), 'frame')}. {_FORM}")
    frames, placed, shown = list[int](), list[Box](), list[Box]()
    for number, (frame, values) in enumerate(zip(pictures, lists, strict=True)):
        own = inside = [
            _box(box, f"boxes[{number}][{n}]") for n, box in enumerate(_box_list(values, f"boxes[{number}]"))
        ]
        with suppress(PictureError):  # Its rows will say so.
            width, height, _ = header_of(frame if isinstance(frame, bytes | Image.Image) else Path(frame))
            inside = [clipped(box, width, height) for box in own]
        frames, placed, shown = frames + [number] * len(own), placed + own, shown + inside
    extents = pd.DataFrame(map(extent_of, shown), columns=list(EXTENT), dtype=np.int64)
    return replace(picture_set(pictures, reading, frames, placed), extras=extents.assign(frame=frames))


def _box_list(given: Any, place: str) -> Sequence[Any]:
    given = given.tolist() if hasattr(given, "tolist") else given
    if not isinstance(given, list | tuple):
        raise InputError(f"{place} is {type(given).__name__}, and no list. {_FORM}")
    return given


def _box(given: Any, place: str) -> Box:
    values = _box_list(given, place)
    try:
        corners = numbers(values) if len(values) == 8 else from_extent(values)
    except (ValueError, TypeError, OverflowError) as error:
        raise InputError(f"{place}: {error}. Give left, top, width and height, or four corners, in pixels.") from error
    if max(corners) <= 1.001 and not all(corner.is_integer() for corner in corners):
        raise InputError(f"{place} is {list(values)}, which seem to be fractions of the frame. Give pixels.")
    return tuple(map(round, corners))


def as_pictures(given: Any, may_be_grey: bool) -> list[Picture] | None:
    """One picture or many as a list, with a folder standing for those in it. None if `given` holds features.

    Rows of numbers are features. But where it `may_be_grey`, a matrix of whole 8 or 16-bit values is one picture.
    """
    if isinstance(given, Tensor):
        given = given.cpu().numpy() if given.dtype == torch.uint8 else given
    if isinstance(given, Tensor | pd.DataFrame):
        return None
    if isinstance(given, np.ndarray) and given.dtype.kind not in "OUS":
        if given.ndim < 2 or (given.ndim == 2 and not (may_be_grey and given.dtype in _PIXEL_TYPES)):
            return None
        given = [given] if given.ndim <= 3 else given
    elif isinstance(given, str | os.PathLike | bytes | bytearray | memoryview | Image.Image) or hasattr(given, "read"):
        given = [given]
    elif not isinstance(given, Iterable):
        raise InputError(f"pictures: expected paths, bytes, PIL images or arrays, but got {type(given).__name__}.")
    items = list(given)
    is_row = items and (isinstance(items[0], list | tuple | Number) or getattr(items[0], "ndim", None) == 1)
    if is_row:
        return None
    return [picture for number, item in enumerate(items) for picture in _pictures_in(item, number)]


def _pictures_in(item: Any, number: int) -> Sequence[Picture]:
    if isinstance(item, str | os.PathLike):
        return find_pictures(Path(item)) if os.path.isdir(item) else [item]
    if isinstance(item, Image.Image):
        return [item]
    if hasattr(item, "read"):
        if getattr(item, "seekable", bool)():  # A web framework may have read the upload once already.
            item.seek(0)
        item = item.read()
    if isinstance(item, bytes | bytearray | memoryview):
        return [bytes(item)]
    if isinstance(item, np.ndarray) and _is_picture(item):
        return [Image.fromarray(item[:, :, 0] if item.shape[2:] == (1,) else item)]
    what = f"a {item.dtype} array of shape {item.shape}" if isinstance(item, np.ndarray) else type(item).__name__
    raise InputError(
        f"pictures[{number}] is {what}. Pass a path, bytes, a PIL image or a uint8 array of height x width x 3. "
        "Pass several grey arrays as a list."
    )


def _is_picture(array: NDArray[Any]) -> bool:
    if array.ndim == 2:
        return array.size > 0 and array.dtype in _PIXEL_TYPES
    return array.size > 0 and array.dtype == np.uint8 and array.ndim == 3 and array.shape[2] in _CHANNELS


def column_names(given: Any) -> list[str] | None:
    is_named = isinstance(given, pd.DataFrame) and all(isinstance(name, str) for name in given.columns)
    return list(given.columns) if is_named and given.columns.is_unique and given.shape[1] > 1 else None


def as_features(given: Any, width: int | None = None, names: Sequence[str] | None = None) -> Tensor:
    """N x D finite numbers, of which a single vector is one row. A table's columns are put in the order of `names`."""
    if names and (columns := column_names(given)) and not set(names).isdisjoint(columns):
        if missing := [name for name in names if name not in columns]:
            raise InputError(
                f"features: the table lacks {listed(missing)}, which the detector was fitted on. Add them."
            )
        given = given[list(names)]
    try:
        array = _as_array(given)
    except ValueError as error:
        raise InputError("features: the rows differ in length. Give every image as many numbers.") from error
    array = array[None] if array.ndim == 1 and width and array.size else array
    if array.dtype.kind not in "fiu" or array.ndim != 2 or not array.shape[1]:
        raise InputError(f"features: expected N x D numbers, but got a {array.dtype} array of shape {array.shape}.")
    if width and array.shape[1] != width:
        raise InputError(f"features: each row has {array.shape[1]} numbers, and this detector takes {width}.")
    with np.errstate(over="ignore"):
        array = np.require(array, np.float32, ["C", "W"])
    if len(bad := non_finite_rows(array)):
        raise InputError(
            f"features: {counted(len(bad), 'row is', 'rows are')} not finite, the first being row {bad[0]}. Remove "
            "them."
        )
    return torch.from_numpy(array)


def _as_array(given: Any) -> NDArray[Any]:
    array = np.asarray(given.detach().cpu().float() if isinstance(given, Tensor) else given)
    if array.dtype == object:  # From pandas: a vector to a cell, or columns of several types.
        array = np.asarray((array[:, 0] if array.shape[1:] == (1,) else array).tolist())
    return array


def _as_list(given: Any) -> list[Any]:
    rows = given.to_numpy(object) if isinstance(given, pd.DataFrame) else given
    return [row.tolist() if isinstance(row, Tensor | np.ndarray | np.generic | pd.Series) else row for row in rows]


def _as_name(value: Any) -> str:
    """Empty if it is missing. pandas makes 101 into 101.0 in a column that has a gap."""
    if isinstance(value, Tensor | np.generic):
        value = value.item()
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if pd.isna(value) is True else clean_name(str(value))


def as_lineages(given: Any, count: int, depth: int | None = None, may_be_irrelevant: bool = False) -> list[Lineage]:
    """Each a list of names from the top. A bare name is a lineage of one, and None may stand for irrelevant."""
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise InputError("lineages: pass one list of names per image, as in [['Boeing', '747'], ...].")
    rows = [tuple(row) if isinstance(row, list | tuple) else (row,) for row in _as_list(given)]
    if len(rows) != count:
        raise InputError(f"lineages: there are {len(rows):,} of them for {count:,} images. Give one for each.")
    lineages: dict[Any, Lineage] = {}
    for row in dict.fromkeys(rows):
        lineages[row] = names = tuple(map(_as_name, row))
        if may_be_irrelevant and row and not any(names) and not any(isinstance(name, str) for name in row):
            lineages[row] = ()
            continue
        depth = depth or len(row)
        if not row or len(row) != depth or not all(names):
            raise InputError(
                f"lineages[{rows.index(row)}] is {list(row)}. Give every image a name at each of "
                f"{counted(depth, 'level')}."
            )
    return [lineages[row] for row in rows]


def one_each(given: Any, count: int, argument: str = "groups") -> list[Any]:
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise InputError(f"{argument}: pass one name or number per image.")
    values = [tuple(value) if isinstance(value, list) else value for value in _as_list(given)]
    if len(values) != count:
        raise InputError(f"{argument}: there are {len(values):,} of them for {count:,} images. Give one for each.")
    return values


def as_group_names(given: Any, count: int, argument: str = "groups") -> list[str]:
    """Empty for an image with no group."""
    return [""] * count if given is None else list(map(_as_name, one_each(given, count, argument)))
