"""Images listed in a table."""

import posixpath
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal

from pydantic import field_validator

from finegrain._util.config import Encoding
from finegrain._util.errors import Faults, InputError, listed, suggest
from finegrain._util.io import clean_name
from finegrain._util.tables import NO, YES, Table, column_key, find_table, read_list, read_table, unguarded
from finegrain.data.boxes.box import ORIENTED, enclosing
from finegrain.data.boxes.table import CORNERS
from finegrain.data.decode import Box
from finegrain.data.domains import TAKEN, domain_columns, time_column
from finegrain.data.finding import PictureIndex
from finegrain.data.lineage import UNCONFIRMED, Lineage
from finegrain.data.sources.base import PARTITION_NAMES, FileSource, Record, pixel_box
from finegrain.data.sources.camtrap_dp import package_in

EXTENT = ("x", "y", "width", "height")
PATH_AND_LABEL = r"([^,;]+?)\s+(-?\d+)"
"""A line of a list with no header, as OpenOOD's are."""
_ROLES = (
    "path",
    "id",
    "split",
    "group",
    "box",
    "label",
    "lineage",
    "folder",
    "one_hot",
    "missing",
    *CORNERS,
    *EXTENT,
    *ORIENTED,
)
_FILE_ROLES = (("folder", ""), ("path", "path"))
_CLASS_IDS = ("label", "class_id", "label_id", "category_id", "id")
_FAILED_FORMULAS = {"#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!"}
_HAS = dict.fromkeys(["1", "true", "yes"], True) | dict.fromkeys(["0", "-1", "false", "no"], False)
_STATUS = re.compile(r"(status|method|source|labell?ed_?by|decided_?by)$")
_GUESSED = re.compile(
    r"predicted|dubious|machine|auto(matic|mated)?|model|ai|un(validated|verified|confirmed)|detector"
)
_CONFIRMED = re.compile(r"((is|human|manually|expert)_?)?(validated|verified|confirmed|reviewed|checked)")
_FAULTS_SHOWN = 10

Cells = dict[str, str]


class LabelTable(FileSource):
    kind: str = "table"
    root: Path = Path()
    file: Path | dict[Literal["train", "val", "test"], Path]
    encoding: Encoding | None = None
    columns: dict[str, str] = {}
    """The header of each level, and of `path`, `split`, `group` and the box, where it is not that name.

    `folder` is a column that goes before the path. `one_hot` lists columns of 0 and 1, one for each class.
    `missing` lists the words, such as NA, that stand for an empty label.
    """
    classes: Path | None = None
    """A second table, which gives the names and the ancestors of the class ids in the first."""

    names_rows_by: ClassVar[str] = "path"

    @field_validator("columns", mode="before")
    @classmethod
    def _from_lists(cls, columns: Any) -> Any:
        for role in ("one_hot", "missing"):
            if isinstance(columns, dict) and isinstance(columns.get(role), list):
                columns = columns | {role: "|".join(map(str, columns[role]))}
        if not isinstance(columns, dict) or not isinstance(box := columns.get("box"), list):
            return columns
        if len(box) != 4:
            raise ValueError("list the box's four columns: left, top, right and bottom.")
        roles = EXTENT if re.search(r"width$|(^|[^a-z])w$", str(box[2]).casefold()) else CORNERS
        return {key: value for key, value in columns.items() if key != "box"} | dict(zip(roles, box, strict=True))

    def _header(self, role: str) -> str:
        return self.columns.get(role, role)

    def _file(self, name: Path) -> Path:
        if not (file := self.root / name.expanduser()).is_file():
            raise self.absent(f"the table {name}, with a column `{self.names_rows_by}` and one column per level")
        return file

    def _tables(self, label: str) -> Iterator[tuple[str, Table]]:
        """Each with the partition that it stands for, if any."""
        first = self._header(self.names_rows_by)
        for partition, name in self.file.items() if isinstance(self.file, dict) else [("", self.file)]:
            file = self._file(name)
            table = find_table(file, first, self.encoding) or read_list(
                file, PATH_AND_LABEL, [first, label], self.encoding
            )
            try:
                yield partition, table or read_table(file, [first], self.encoding)
            except InputError as error:
                fix = f" To use another column, add `columns: {{{self.names_rows_by}: ITS HEADER}}` to the source."
                raise InputError(*(fault + fix if "no column" in fault else fault for fault in error.faults)) from error

    def attribute_records(self, at: str) -> tuple[list[str], list[Record]]:
        """Each column that is not otherwise spoken for is an attribute."""
        tables, taken = (
            [table for _, table in self._tables("label")],
            {*self.columns.values(), "id", "path", "split", "group", *CORNERS},
        )
        names = [name for name in tables[0].header if column_key(name) not in map(column_key, taken)]
        rows, records = ((table, *row) for table in tables for row in table.rows), []
        for record, (table, line, row) in zip(self.records([]), rows, strict=True):
            cells = {name: row.get(column_key(name), "").casefold() for name in names}
            if odd := [name for name in names if cells[name] not in _HAS]:
                raise InputError(
                    f"{table.path}:{line}: {odd[0]} is '{cells[odd[0]]}'. Write 1 or 0, or remove the column."
                )
            records.append(record._replace(attributes=tuple(name for name in names if _HAS[cells[name]])))
        return names, records

    def records(self, levels: Sequence[str]) -> list[Record]:
        if odd := [role for role in self.columns if levels and role not in (*_ROLES, *levels)]:
            raise InputError(
                f"{self.root}: `columns` has '{odd[0]}', which is no level. {suggest(odd[0], [*levels, *_ROLES])}"
            )
        found, faults, index = list[tuple[Path, int, Record]](), Faults(), PictureIndex(self.root)
        for partition, table in self._tables(self._header(levels[-1] if levels and not self.classes else "label")):
            self._check_columns(table)
            words = self.columns.get("missing", "").split("|")
            table, guessed = table.without_missing(map(self._header, [*levels, "group"]), words), _guessed_lines(table)
            lineage_of = self._labeller(table, levels)
            # A level may be called `group`, as in group and kind. That column then names no objects.
            is_level = "group" not in self.columns and "group" in map(column_key, map(self._header, levels))
            for line, row in table.rows:
                try:
                    record = self._record(table, row, lineage_of(row), partition)
                    record = record._replace(line=line, group="" if is_level else record.group)
                    if levels and line in guessed:
                        record = record._replace(lineage=(), dropped=UNCONFIRMED)
                    found.append((table.path, line, self._located(record, len(found), index)))
                except RowError as error:
                    faults.add(f"{table.path}:{line}: {error}")
        records = _with_unique_ids(self._without_repeats(found), faults)
        if len(faults.found) > _FAULTS_SHOWN:
            raise InputError(
                *faults.found[:_FAULTS_SHOWN], f"{len(faults.found) - _FAULTS_SHOWN:,} more rows have faults."
            )
        faults.raise_any()
        return records

    def files(self, table: Table) -> list[Path]:
        """Find the picture of each row, whatever its other cells hold."""
        found, index, faults = list[Path](), PictureIndex(self.root), Faults()
        for line, row in table.rows:
            cells = (row.get(column_key(self.columns.get(role, default)), "") for role, default in _FILE_ROLES)
            name = unguarded("/".join(filter(None, cells)))
            try:
                found.append(self.file_of(self._located(Record(name, name, ()), len(found), index).path))
            except RowError as error:
                faults.add(f"{table.path}:{line}: {error}")
        faults.raise_any()
        return found

    def domains(self, levels: Sequence[str]) -> dict[str, dict[int, str]]:
        """The columns of days, sites or cameras, with their values by line."""
        if isinstance(self.file, dict):
            return {}
        table = next(self._tables(self._header(levels[-1])))[1].without_missing()
        lines = [line for line, _ in table.rows]
        columns = domain_columns(table, [*map(self._header, levels), *self.columns.values()])
        columns |= {TAKEN: times} if (times := time_column(table)) else {}
        return {header: dict(zip(lines, values, strict=True)) for header, values in columns.items()}

    def _without_repeats(self, found: list[tuple[Path, int, Record]]) -> list[tuple[Path, int, Record]]:
        return found

    def _check_columns(self, table: Table) -> None:
        if self.classes and not table.has(self.columns.get("group", "mediaID")) and package_in(table.path):
            raise InputError(f"{table.path}: this is Camtrap DP. Write `source: {{kind: camtrap_dp, root: ...}}`.")
        for role in self.columns.keys() & {"split", "group", "lineage", "folder", *CORNERS, *EXTENT}:
            table.require(self.columns[role])
        is_partial = "width" not in self.columns and 0 < sum(table.has(self._header(role)) for role in CORNERS) < 4
        if is_partial or 0 < len(self.columns.keys() & EXTENT) < 4:
            raise InputError(
                f"{table.path}: a box needs all of {', '.join(CORNERS if is_partial else EXTENT)}. Add the rest."
            )
        if self.names_rows_by == "path" and re.match(
            r"(https?|s3|gs|ftp)://", url := table.rows[0][1][column_key(self._header("path"))]
        ):
            raise InputError(
                f"{table.path}:{table.rows[0][0]}: '{url}' is a URL, and the pictures must be downloaded first. "
                "Save each under its id, and name that column as `columns: {path: ...}`."
            )

    def _labeller(self, table: Table, levels: Sequence[str]) -> Callable[[Cells], Lineage]:
        """What gives a row's lineage, in which a name that the row lacks is empty."""
        if levels and (names := self.columns.get("one_hot")):
            return _one_hot(table, names.split("|"))
        if self.classes and levels:
            return self._through_classes(table, self._file(self.classes), levels)
        if not levels:
            label_columns = [name for name in ("class", self._header("label")) if table.has(name)][:1]
            return lambda row: tuple(filter(None, (row[column_key(name)] for name in label_columns)))
        return self._names(table, levels)

    def _names(self, table: Table, levels: Sequence[str]) -> Callable[[Cells], Lineage]:
        if joined := self.columns.get("lineage"):
            blank = [""] * len(levels)
            return lambda row: tuple([*re.split(r"\s*[>;|]\s*", row[column_key(joined)]), *blank][: len(levels)])
        for level in (level for level in levels if level in self.columns or level == levels[-1]):
            table.require(self._header(level))
        headers = list(map(self._header, levels))
        keys, shared = (
            list(map(column_key, headers if all(map(table.has, headers)) else headers[-1:])),
            dict[Lineage, Lineage](),
        )
        return lambda row: shared.setdefault(names := tuple(row[key] for key in keys), names)

    def _through_classes(self, table: Table, file: Path, levels: Sequence[str]) -> Callable[[Cells], Lineage]:
        leaf = self._header("lineage" if "lineage" in self.columns else levels[-1])
        classes = find_table(file, leaf, self.encoding) or read_list(
            file, r"(\d+)[\s,:]+([^,;]+)", ["id", leaf], self.encoding
        )
        classes = classes or read_table(file, [leaf], self.encoding)
        ids = (
            [self.columns["label"]]
            if "label" in self.columns
            else [*_CLASS_IDS[:-1], *filter(classes.has, table.header)]
        )
        id_column = next(filter(table.has, ids), ids[0])
        table.require(id_column)
        theirs = next(filter(classes.has, (id_column, *_CLASS_IDS)), id_column)
        classes.require(theirs)
        names_of, lineages = self._names(classes, levels), dict[str, Lineage]()
        for line, row in classes.rows:
            if lineages.setdefault(key := _as_id(row[column_key(theirs)]), names_of(row)) != names_of(row) and key:
                raise InputError(f"{file}:{line}: {theirs} '{key}' is listed above with other names. Keep one row.")
        blank = ("",) * len(names_of(classes.rows[0][1]))

        def lineage_of(row: Cells) -> Lineage:
            if (key := _as_id(row[column_key(id_column)])) in ("", "-1"):
                return blank
            if key not in lineages:
                raise RowError(f"{id_column} is '{key}', which {file.name} does not list. Add it there.")
            return lineages[key]

        return lineage_of

    def _record(self, table: Table, row: Cells, lineage: Lineage, partition: str) -> Record:
        first = self._header(self.names_rows_by)
        name, group, split = (
            row.get(column_key(self._header(role))) for role in (self.names_rows_by, "group", "split")
        )
        if not name:
            raise RowError(f"the column '{first}' is empty. Fill it, or remove the row.")
        if "folder" in self.columns and (folder := row[column_key(self.columns["folder"])]):
            name = f"{folder}/{name}"
        if failed := _FAILED_FORMULAS.intersection((group, *lineage)):
            column = next((name for name in table.header if row.get(column_key(name)) in failed), "a label")
            raise RowError(f"{column} is {min(failed)}, a formula that failed. Correct it.")
        if split is not None and not partition and split.casefold() not in PARTITION_NAMES:
            raise RowError(f"split is '{split}'. Write train, val or test.")
        if table.delimiter == " " and lineage == ("-1",):
            lineage = ("",)
        partition = partition or PARTITION_NAMES.get((split or "").casefold(), "")
        return Record(name, name, lineage, partition, clean_name(group or ""), self._box(table, row))

    def _located(self, record: Record, row: int, index: PictureIndex) -> Record:
        """With its id, and the path that `read` finds it by."""
        written = posixpath.normpath(record.path.replace("\\", "/"))
        path, *others = index.find(written) or [written]
        if others:
            raise RowError(f"'{written}' could be {listed([path, *others], 3)}. Write more of its path, or remove one.")
        return record._replace(id=clean_name(written), path=path)

    def _box(self, table: Table, row: Cells) -> Box | None:
        is_oriented = "x4" in self.columns and row.get(column_key(self.columns["x4"]))
        roles = ORIENTED if is_oriented else EXTENT if "width" in self.columns else CORNERS
        if not any(cells := [row.get(column_key(self._header(role)), "") for role in roles]):
            return None
        numbers = [number for cell in cells if (number := table.number(cell)) is not None and abs(number) < 1e9]
        if len(numbers) < len(roles) or max(numbers) <= 1:
            raise RowError(
                f"the box is {cells}. Give four numbers in pixels with no thousands separator, or leave all four empty."
            )
        if is_oriented:
            return self._oriented(tuple(map(round, numbers)))
        left, top, right, bottom = numbers
        return pixel_box(left, top, *((left + right, top + bottom) if roles is EXTENT else (right, bottom)))

    def _oriented(self, box: Box) -> Box:
        """Only a `boxes` source turns its boxes."""
        return enclosing(box)


class RowError(Exception):
    """A fault in one row, and its fix."""


def _guessed_lines(table: Table) -> set[int]:
    """Find the rows that a column such as EcoTaxa's status marks as a machine's guess."""
    lines, found = [line for line, _ in table.rows], set[int]()
    for header in () if table.has("verdict") else table.header:
        if _STATUS.search(key := column_key(header)):
            cells = table.cells(header)
            guesses = {cell for cell in set(cells) if _GUESSED.fullmatch(cell.casefold())}
            found.update(line for line, cell in zip(lines, cells, strict=True) if cell in guesses)
        elif _CONFIRMED.fullmatch(key) and {cell.casefold() for cell in table.cells(header)} <= {*YES, *NO}:
            cells = [cell.casefold() for cell in table.cells(header)]
            found.update(line for line, cell in zip(lines, cells, strict=True) if cell in NO and any(cells))
    return found


def _one_hot(table: Table, names: Sequence[str]) -> Callable[[Cells], Lineage]:
    for name in names:
        table.require(name)

    def lineage_of(row: Cells) -> Lineage:
        if len(marked := [name for name in names if row[column_key(name)].casefold() in YES]) > 1:
            raise RowError(
                f"it has a 1 under {listed(marked)}, and a picture has one class. Keep one, or drop the row."
            )
        return ("".join(marked),)

    return lineage_of


def _as_id(cell: str) -> str:
    """A spreadsheet may have made 007 into 7, and pandas 7 into 7.0."""
    return str(int(match[1])) if (match := re.fullmatch(r"(-?\d+)(\.0)?", cell)) else cell


def _with_unique_ids(found: Sequence[tuple[Path, int, Record]], faults: Faults) -> list[Record]:
    rows_per_image = Counter(record.path for _, _, record in found)
    firsts: dict[str, int] = {}
    records = []
    for position, (file, line, record) in enumerate(found):
        if record.box and rows_per_image[record.path] > 1:
            # Crops of one picture share its background, so they stay together.
            record = record._replace(
                id=f"{record.id}#{','.join(map(str, record.box))}", group=record.group or record.id
            )
        if (first := firsts.setdefault(record.id, position)) != position:
            first_file, first_line, _ = found[first]
            place = f"line {first_line}" if first_file == file else f"line {first_line} of {first_file.name}"
            faults.add(
                f"{file}:{line}: '{record.id}' is already listed on {place}. Several rows for one picture "
                f"must be boxes, in the columns {', '.join(CORNERS)}. Add those, or keep one row."
            )
        records.append(record)
    return records
