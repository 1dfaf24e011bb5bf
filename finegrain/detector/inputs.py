"""Telling pictures from features among what a caller passes, and reading either."""

import os
from collections.abc import Iterable, Sequence
from numbers import Number
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from finegrain.files.finding import find_pictures
from finegrain.files.pictures import Box
from finegrain.files.vectors import non_finite_rows
from finegrain.runtime.errors import InputError, listed
from finegrain.runtime.paths import PathLike

_PIXEL_TYPES = (np.uint8, np.uint16)
_CHANNELS = (1, 3, 4)


class Crop(NamedTuple):
    """A part of a picture."""

    picture: PathLike | bytes | Image.Image
    box: Box


Picture = PathLike | bytes | Image.Image | Crop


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
    if is_row and not isinstance(items[0], Crop):
        return None
    return [picture for number, item in enumerate(items) for picture in _pictures_in(item, number)]


def _pictures_in(item: Any, number: int) -> Sequence[Picture]:
    if isinstance(item, str | os.PathLike):
        return find_pictures(Path(item)) if Path(item).is_dir() else [item]
    if isinstance(item, Image.Image | Crop):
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


def frame_of(picture: Picture) -> PathLike | bytes | Image.Image:
    return picture.picture if isinstance(picture, Crop) else picture


def by_frame(pictures: Sequence[Picture]) -> list[list[Picture]]:
    """In runs of the crops of one frame. Any other picture is alone."""
    runs: list[list[Picture]] = []
    for picture in pictures:
        last = runs[-1][-1] if runs else None
        if isinstance(picture, Crop) and isinstance(last, Crop) and _is_same(picture.picture, last.picture):
            runs[-1].append(picture)
        else:
            runs.append([picture])
    return runs


def _is_same(first: object, second: object) -> bool:
    return first is second or (isinstance(first, str | os.PathLike) and first == second)


def name_of(picture: Picture) -> str:
    """Its path, if it has one."""
    whole = frame_of(picture)
    return os.fspath(whole).encode(errors="backslashreplace").decode() if isinstance(whole, str | os.PathLike) else ""


def id_of(picture: Picture) -> str:
    """Its path, and its box if it has one."""
    name = name_of(picture)
    return f"{name}#{','.join(map(str, picture.box))}" if name and isinstance(picture, Crop) else name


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
        raise InputError(f"features: {len(bad):,} row(s) are not finite, the first being row {bad[0]}. Remove them.")
    return torch.from_numpy(array)


def _as_array(given: Any) -> NDArray[Any]:
    array = np.asarray(given.detach().cpu().float() if isinstance(given, Tensor) else given)
    if array.dtype == object:  # From pandas: a vector to a cell, or columns of several types.
        array = np.asarray((array[:, 0] if array.shape[1:] == (1,) else array).tolist())
    return array
