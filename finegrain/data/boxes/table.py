"""A table with one box to a row."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from finegrain._util.errors import InputError, listed
from finegrain._util.tables import YES, Table, column_key, find_table, read_table, unguarded
from finegrain.data.boxes.box import (
    EXTENT,
    ORIENTED,
    Annotation,
    BoxFile,
    Corners,
    Frame,
    from_extent,
    stated_size,
    with_fractions_found,
)
from finegrain.data.lineage import IRRELEVANT

TABLE = "a table"
CORNERS = ("xmin", "ymin", "xmax", "ymax")
_AS_CORNERS = (CORNERS, ("x1", "y1", "x2", "y2"), ("left", "top", "right", "bottom"))
_AS_EXTENT = (EXTENT, ("xmin", "ymin", "width", "height"), ("x", "y", "width", "height"), ("x", "y", "w", "h"))
_FRAMES = (
    "path",
    "file",
    "filename",
    "filepath",
    "image",
    "imagepath",
    "imagename",
    "imagefile",
    "relativepath",
    "frame",
    "imageid",
)
_LABELS = ("class", "label", "species", "classname", "labelname", "category", "categoryname", "name")
_CONFIDENCES = ("confidence", "conf", "score")
_FOLDERS = ("relativepath", "folder", "directory", "dir", "subfolder")
_TURNS = ("angle", "rotation", "rot", "theta")
_UNREAD = ("xcenter", "xcentre", "centerx", "centrex", "cx", "xc")


def _words(header: Iterable[str]) -> dict[str, str]:
    return {re.sub(r"^b?box|[\W_]+", "", name.strip().casefold()): name for name in header}


def box_columns(header: Iterable[str]) -> dict[str, str]:
    """The headers of a table's boxes by role: `xmin` to `ymax`, or `x`, `y`, `width` and `height`; and `x1` to `y4`."""
    words = _words(header)
    found = {role: words[role] for role in ORIENTED} if words.keys() >= set(ORIENTED) else {}
    layouts = [(CORNERS, names) for names in _AS_CORNERS] + [(_AS_EXTENT[2], names) for names in _AS_EXTENT]
    for roles, names in layouts:
        if words.keys() - found.keys() >= set(names):
            return found | {role: words[name] for role, name in zip(roles, names, strict=True)}
    return found


def read_box_table(path: Path, levels: Sequence[str]) -> BoxFile:
    """Boxes are in pixels; or in fractions, if no number is much over 1."""
    table = find_table(path, "path") or read_table(path, [])
    words, columns = _words(table.header), box_columns(table.header)
    frame_column = next((words[word] for word in _FRAMES if word in words), None)
    if not columns or not frame_column:
        centres = " Centres are not read: give each box's left and top." if words.keys() & _UNREAD else ""
        raise InputError(
            f"{path}:{table.header_line}: a table of boxes needs `path`, and left, top, width, height or xmin, ymin, "
            f"xmax, ymax. It has {listed(table.header, 12)}. Rename its columns.{centres}"
        )
    labels = [level for level in levels if table.has(level)] or [words[w] for w in _LABELS if w in words][:1]
    confidence = next((words[word] for word in _CONFIDENCES if word in words), "")
    free = {word: name for word, name in words.items() if name not in columns.values()}
    sizes = [free.get(f"image{side}") or free.get(side) or "" for side in ("width", "height")]
    found = BoxFile(path, TABLE, levels=labels)
    folders = [column_key(words[word]) for word in _FOLDERS if word in words and words[word] != frame_column][:1]
    for name in (words[word] for word in _TURNS if word in words and "x4" not in columns):
        if any(table.number(cell) for cell in table.cells(name)):
            raise InputError(
                f"{path}: the column '{name}' turns the boxes, but does not say about which point or in which unit. "
                "Give the four corners as x1, y1 to x4, y4, or remove the column."
            )
    for line, row in table.rows:
        place, frame = f"{path}:{line}", unguarded(row[column_key(frame_column)])
        if not frame:
            raise InputError(f"{place}: the column '{frame_column}' is empty. Fill it, or remove the row.")
        frame = "/".join([*filter(None, (row[folder] for folder in folders)), frame])
        group = "" if "group" in map(column_key, labels) else row.get("group", "")
        found.frames[frame] = Frame(stated_size(*_numbers(table, row, sizes, place) or (0, 0)), group)
        if corners := _corners(table, row, columns, place):
            names = tuple(unguarded(row[column_key(label)]) for label in labels)
            if row.get(IRRELEVANT, "").casefold() in YES:
                names = (IRRELEVANT,)
            score = next(iter(_numbers(table, row, [confidence], place)), None)
            found.boxes.append(Annotation(frame, corners, names, place, False, score, row.get("category", "")))
    return with_fractions_found(found)


def _corners(table: Table, row: dict[str, str], columns: dict[str, str], place: str) -> Corners:
    if "x4" in columns and (oriented := _numbers(table, row, [columns[role] for role in ORIENTED], place)):
        return oriented
    values = _numbers(table, row, [name for role, name in columns.items() if role not in ORIENTED], place)
    return from_extent(values) if values and "width" in columns else values


def _numbers(table: Table, row: dict[str, str], headers: Sequence[str], place: str) -> Corners:
    """Empty if all the cells are."""
    cells = [row[column_key(header)] for header in headers] if all(headers) else []
    values = [value for cell in cells if (value := table.number(cell)) is not None and abs(value) < 1e7]
    if any(cells) and len(values) < len(cells):
        raise InputError(f"{place}: {listed(headers)} hold {cells}. Give plain numbers, with no thousands separator.")
    return tuple(values)
