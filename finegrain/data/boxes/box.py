"""What every box format is read into."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from finegrain._util.errors import InputError
from finegrain.data.decode import Box
from finegrain.data.lineage import Lineage

Corners = tuple[float, ...]
"""Left, top, right and bottom; or x and y of each of the four corners of an oriented box."""
EXTENT = ("left", "top", "width", "height")
ORIENTED = ("x1", "y1", "x2", "y2", "x3", "y3", "x4", "y4")
_FARTHEST = 1e7


class Annotation(NamedTuple):
    """One box, as its file gives it."""

    frame: str
    corners: Corners
    names: Lineage
    place: str
    """For messages: the file, and the line or the entry."""
    in_fractions: bool = False
    confidence: float | None = None
    category: str = ""
    """What an object detector called it, where a classifier has given it `names` since."""
    dropped: str = ""
    """Why nothing can be learnt from it, if so."""

    @property
    def kind(self) -> str:
        return self.category or "".join(self.names[-1:])


class Frame(NamedTuple):
    """What a box file says of a whole picture."""

    size: tuple[int, int] | None = None
    """Width and height."""
    group: str = ""
    site: str = ""
    alias: str = ""
    """Another name, which serves if the first finds no picture."""


@dataclass
class BoxFile:
    path: Path
    format: str
    boxes: list[Annotation] = field(default_factory=list)
    frames: dict[str, Frame] = field(default_factory=dict)
    """Also those without a box."""
    levels: list[str] = field(default_factory=list)
    """What the file calls the parts of a box's names, if anything."""
    document: Any = None
    """The JSON that came in, where results are written back into it."""


def numbers(values: Iterable[Any], count: int | None = None) -> Corners:
    found = tuple(map(float, values))
    if count is not None and len(found) != count:
        raise ValueError(f"a box has {count} numbers, and this has {len(found)}")
    if not all(math.isfinite(value) and abs(value) < _FARTHEST for value in found):
        raise ValueError(f"{list(found)} are no coordinates")
    return found


def from_extent(values: Iterable[Any]) -> Corners:
    """Of left, top, width and height."""
    left, top, width, height = numbers(values, 4)
    return left, top, left + width, top + height


def rotated(corners: Corners, degrees: float) -> Corners:
    """Turn an upright box clockwise about its centre, as CVAT does."""
    if not degrees % 360:
        return corners
    left, top, right, bottom = corners
    x, y, cosine, sine = (
        (left + right) / 2,
        (top + bottom) / 2,
        math.cos(math.radians(degrees)),
        math.sin(math.radians(degrees)),
    )
    steps = ((left - x, top - y), (right - x, top - y), (right - x, bottom - y), (left - x, bottom - y))
    return tuple(value for a, b in steps for value in (x + a * cosine - b * sine, y + a * sine + b * cosine))


def around(points: Corners) -> Corners:
    """Find the upright box round a polygon."""
    if len(points) < 6 or len(points) % 2:
        raise ValueError(f"a polygon has x and y of three points or more, and this has {len(points)} numbers")
    return min(points[::2]), min(points[1::2]), max(points[::2]), max(points[1::2])


def with_fractions_found(file: BoxFile) -> BoxFile:
    """Read a file of pixels as fractions of the frame if no number is much over 1, as no real box is so small."""
    values = [value for box in file.boxes if not box.in_fractions for value in box.corners]
    if values and max(values) <= 2 and not all(float(value).is_integer() for value in values):
        if max(values) > 1.05:
            raise InputError(
                f"{file.path}: its boxes seem to be fractions of the frame, yet some end far outside it. If they give "
                "centres, convert them to left and top, in pixels."
            )
        file.boxes = [box._replace(in_fractions=True) for box in file.boxes]
    return file


def stated_size(width: Any, height: Any) -> tuple[int, int] | None:
    """Some tools write 0 where they do not know."""
    size = round(float(width or 0)), round(float(height or 0))
    return size if min(size) > 0 else None


def enclosing(box: Box) -> Box:
    """The upright box round an oriented one."""
    return box if len(box) == 4 else (min(box[::2]), min(box[1::2]), max(box[::2]), max(box[1::2]))


def outline(box: Box) -> list[tuple[int, int]]:
    """The four corners."""
    corners = box if len(box) == 8 else [box[index] for index in (0, 1, 2, 1, 2, 3, 0, 3)]
    return list(zip(corners[::2], corners[1::2], strict=True))


def clipped(box: Box, width: int, height: int) -> Box:
    """The part of the enclosing box that lies in the frame. It may have no area."""
    left, top, right, bottom = (min(max(v, 0), end) for v, end in zip(enclosing(box), (width, height) * 2, strict=True))
    return left, top, max(left, right), max(top, bottom)


def extent_of(box: Box) -> tuple[int, int, int, int]:
    left, top, right, bottom = enclosing(box)
    return left, top, right - left, bottom - top


@contextmanager
def reading(place: object, format_name: str) -> Iterator[None]:
    """Turns what goes wrong with an entry that lacks the expected shape into a message."""
    try:
        yield
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        reason = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        raise InputError(f"{place}: this is not valid {format_name} ({reason}). Correct or remove it.") from error
