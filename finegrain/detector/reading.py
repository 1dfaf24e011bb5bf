"""Turning what a caller passes into a model's inputs."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Number
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from finegrain.config.lineage import Lineage
from finegrain.files.finding import find_pictures
from finegrain.files.pictures import PictureError, Size, ValueRange, decode, thumbnail
from finegrain.files.text import clean_name
from finegrain.files.vectors import non_finite_rows
from finegrain.images.store import centre_crop
from finegrain.models.settings import ModelSettings
from finegrain.runtime.errors import InputError
from finegrain.runtime.paths import PathLike
from finegrain.splits.manifest import numbered_groups

Picture = PathLike | bytes | Image.Image | NDArray[np.uint8]


@dataclass(frozen=True)
class Reader:
    """Reads a picture as the training source's were read."""

    model: ModelSettings
    banner: int = 0
    value_range: ValueRange | None = None

    def pixels(self, picture: Picture) -> NDArray[np.uint8] | str:
        """The model's input; or why the picture is broken."""
        try:
            return centre_crop(self.decoded(picture, self.model.stored_size), self.model.image_size)
        except (PictureError, OSError) as error:
            return str(error) or type(error).__name__

    def decoded(self, picture: Picture, size: Size | None) -> NDArray[np.uint8]:
        if isinstance(picture, np.ndarray):
            picture = Image.fromarray(picture)
        content = picture if isinstance(picture, bytes | Image.Image) else Path(picture).read_bytes()
        return decode(content, size, None, self.banner, self.model.draft, self.value_range)

    def thumbnail(self, picture: Picture) -> bytes:
        return thumbnail(self.decoded(picture, None))


def as_pictures(given: Any) -> list[Picture] | None:
    """One picture or many as a list, with a folder standing for those in it. None if `given` holds features."""
    if isinstance(given, Tensor | pd.DataFrame):
        return None
    if isinstance(given, np.ndarray) and given.dtype.kind not in "OUS":
        if given.ndim <= 2:
            return None
        given = [given] if given.ndim == 3 else given
    elif isinstance(given, str | os.PathLike | bytes | bytearray | memoryview | Image.Image):
        given = [given]
    elif not isinstance(given, Iterable):
        raise InputError(f"pictures: expected paths, bytes, PIL images or arrays, but got {type(given).__name__}.")
    items, pictures = list(given), list[Picture]()
    if items and (isinstance(items[0], list | tuple | Number) or getattr(items[0], "ndim", None) == 1):
        return None
    for number, item in enumerate(items):
        if isinstance(item, str | os.PathLike):
            pictures += find_pictures(Path(item)) if Path(item).is_dir() else [item]
        elif isinstance(item, bytes | bytearray | memoryview):
            pictures.append(bytes(item))
        elif isinstance(item, Image.Image) or (
            isinstance(item, np.ndarray)
            and item.dtype == np.uint8
            and item.ndim == 3
            and item.shape[2] == 3
            and item.size
        ):
            pictures.append(item)
        else:
            what = (
                f"a {item.dtype} array of shape {item.shape}" if isinstance(item, np.ndarray) else type(item).__name__
            )
            raise InputError(
                f"pictures[{number}] is {what}. Pass a path, bytes, a PIL image or a uint8 array of height x width x 3."
            )
    return pictures


def name_of(picture: Picture) -> str:
    return (
        os.fspath(picture).encode(errors="backslashreplace").decode() if isinstance(picture, str | os.PathLike) else ""
    )


def as_features(given: Any, width: int | None = None) -> Tensor:
    """N x D finite numbers, of which a single vector is one row."""
    try:
        array = np.asarray(given.detach().cpu().float() if isinstance(given, Tensor) else given)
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


def as_lineages(given: Any, count: int, depth: int | None = None) -> list[Lineage]:
    """Each a list of names from the top. A bare name is a lineage of one."""
    rows = given.to_numpy().tolist() if isinstance(given, pd.DataFrame) else given
    rows = rows.tolist() if isinstance(rows, np.ndarray | Tensor) else rows
    if isinstance(rows, str) or not isinstance(rows, Iterable):
        raise InputError("lineages: pass one list of names per image, as in [['Boeing', '747'], ...].")
    raw = [tuple(row) if isinstance(row, list | tuple | np.ndarray) else (row,) for row in rows]
    if len(raw) != count:
        raise InputError(f"lineages: there are {len(raw):,} of them for {count:,} images. Give one for each.")
    cleaned = {}
    for row in dict.fromkeys(raw):
        depth = depth or len(row)
        if not row or len(row) != depth or any(pd.isna(name) or not str(name).strip() for name in row):
            raise InputError(
                f"lineages[{raw.index(row)}] is {list(row)}. Give every image a name at each of {depth} level(s)."
            )
        cleaned[row] = tuple(clean_name(str(name)) for name in row)
    return [cleaned[row] for row in raw]


def as_groups(given: Any, count: int) -> tuple[Tensor, list[Any]]:
    """Each image's number, and each number's name. An image with no group is its own."""
    names = pd.Series(given.tolist() if isinstance(given, Tensor) else list(given), dtype=object)
    if len(names) != count:
        raise InputError(f"groups: there are {len(names):,} of them for {count:,} images. Give one for each.")
    numbers = numbered_groups(names)
    return torch.tensor(numbers), names.iloc[np.unique(numbers, return_index=True)[1]].tolist()
