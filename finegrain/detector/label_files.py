"""Labelled pictures for a detector that exists, from class folders or a table."""

from collections.abc import Container, Sequence
from itertools import dropwhile
from pathlib import Path
from typing import NamedTuple

from finegrain.config.lineage import IRRELEVANT, Lineage, path_of
from finegrain.detector.info import DetectorInfo
from finegrain.detector.inputs import Crop, Picture
from finegrain.files.tables import find_table
from finegrain.files.text import as_it_looks
from finegrain.runtime.errors import Faults, InputError
from finegrain.sources.base import FileSource, Record
from finegrain.sources.boxes import Boxes
from finegrain.sources.groups import BY_FOLDER
from finegrain.sources.guessing import guess_columns
from finegrain.sources.labelling import LabelledFolder, ReviewedTable, is_irrelevant


class Labels(NamedTuple):
    pictures: list[Picture]
    lineages: list[Lineage | None]
    """None for an irrelevant picture."""
    groups: list[str]


def _records(path: Path, levels: Sequence[str], group_column: str | None = None) -> tuple[FileSource, list[Record]]:
    if path.is_dir():
        return (folder := LabelledFolder(root=path)), folder.labelled()
    group = group_column if group_column and find_table(path, group_column) else None
    columns = guess_columns(path, levels, group=group, only_last=True).columns if levels else {}
    table = ReviewedTable(root=path.parent, file=Path(path.name), columns=columns)
    return table, table.records(levels)


def listed_pictures(path: Path, levels: Sequence[str], ids: Container[str]) -> list[Picture]:
    """Whatever their labels, which a table may lack. One of the `ids`, or one that is gone, is given by name."""
    has_labels = path.is_dir() or find_table(path, levels[-1])
    source, records = _records(path, levels if has_labels else [])
    pictures: list[Picture] = []
    for record in records:
        file = source.file_of(record.path)
        if not file.is_file() or (record.line and record.id in ids):
            pictures.append(record.id)
        else:
            pictures.append(Crop(file, record.box) if record.box else file)
    return pictures


def _box_records(frames: Boxes, levels: Sequence[str]) -> list[Record]:
    """Frame by frame. What is wrong with the others has been said."""
    records = sorted((record for record in frames.records(levels) if not record.dropped), key=lambda r: r.path)
    return [r._replace(lineage=(), dropped=IRRELEVANT) if is_irrelevant(r.lineage[-1:]) else r for r in records]


def read_labels(
    path: Path,
    info: DetectorInfo,
    classes: Sequence[Lineage],
    may_be_short: bool = False,
    frames: Boxes | None = None,
) -> Labels:
    """With `may_be_short`, a new class needs only its own name too. `frames` are read in place of `path`."""
    levels = info.levels
    source, records = (frames, _box_records(frames, levels)) if frames else _records(path, levels, info.group_column)
    faults, labels = Faults(), Labels([], [], [])
    is_a_class = any(known[-1] == IRRELEVANT for known in classes)
    for record in records:
        file = source.file_of(record.path)
        at = f"{path}:{record.line}" if record.line else str(file.parent)
        if frames:
            at = f"{frames.boxes}: the box {record.id}"
        with faults.collect():
            if not file.is_file():
                raise InputError(f"{at}: there is no picture '{record.id}'. A relative path starts from the table.")
            names = (IRRELEVANT,) if record.dropped and is_a_class and not record.line else record.lineage
            if info.group_pattern == BY_FOLDER and len(names) == len(levels) + 1:  # The last folder is the object's.
                names = names[:-1]
            labels.lineages.append(
                _placed(names, levels, classes, at, may_be_short) if names or not record.dropped else None
            )
            labels.pictures.append(Crop(file, record.box) if record.box else file)
            labels.groups.append(record.group)
    faults.raise_any()
    return labels


def _placed(names: Lineage, levels: Sequence[str], classes: Sequence[Lineage], at: str, may_be_short: bool) -> Lineage:
    """An old class needs only its own name."""
    if not any(names):
        raise InputError(f"{at}: a picture has no label. Name its class, in the table or by its folder.")
    if len(names) == len(levels) and all(names):
        return names
    ending = [as_it_looks(name) for name in dropwhile(lambda name: not name, names)]
    fitting = [known for known in classes if ending and list(map(as_it_looks, known[-len(ending) :])) == ending]
    if len(fitting) == 1:
        return fitting[0]
    if may_be_short and not fitting and len(names) <= len(levels) and (given := tuple(filter(None, names))):
        return given[:1] * (len(levels) - len(given)) + given
    raise InputError(
        f"{at}: '{path_of(names)}' is no known class, and a new one needs a name at each level: {'/'.join(levels)}."
    )
