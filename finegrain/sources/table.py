"""Images listed in a table."""

import posixpath
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from finegrain.config.settings import Encoding
from finegrain.files.pictures import Box
from finegrain.files.tables import Table, column_key, read_table
from finegrain.files.text import clean_name
from finegrain.runtime.errors import Faults, InputError
from finegrain.sources.base import PARTITION_NAMES, FileSource, Record, pixel_box

CORNERS = ("xmin", "ymin", "xmax", "ymax")
_FAILED_FORMULAS = {"#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!"}
_HAS = dict.fromkeys(["1", "true", "yes"], True) | dict.fromkeys(["0", "-1", "false", "no"], False)


class LabelTable(FileSource):
    kind: str = "table"
    root: Path = Path()
    file: Path
    encoding: Encoding | None = None

    def _table(self, *required: str) -> Table:
        file = self.root / self.file.expanduser()
        if not file.is_file():
            raise self.absent(f"the table {self.file}, with a column `path` and one column per level")
        return read_table(file, ["path", *required], self.encoding)

    def attribute_records(self, at: str) -> tuple[list[str], list[Record]]:
        """Each column that is not otherwise spoken for is an attribute."""
        table = self._table()
        names = [name for name in table.header if column_key(name) not in ("id", "path", "split", "group", *CORNERS)]
        records = []
        for record, (line, row) in zip(self.records([]), table.rows, strict=True):
            cells = {name: row[column_key(name)].casefold() for name in names}
            if odd := [name for name in names if cells[name] not in _HAS]:
                raise InputError(
                    f"{table.path}:{line}: {odd[0]} is '{cells[odd[0]]}'. Write 1 or 0, or remove the column."
                )
            records.append(record._replace(attributes=tuple(name for name in names if _HAS[cells[name]])))
        return names, records

    def records(self, levels: Sequence[str]) -> list[Record]:
        table = self._table(*levels[-1:])
        file = table.path
        if 0 < sum(map(table.has, CORNERS)) < len(CORNERS):
            raise InputError(f"{file}: a box needs all of the columns {', '.join(CORNERS)}. Add the rest.")
        if not levels:
            labels = [name for name in ("class", "label") if table.has(name)][:1]
        else:
            labels = list(levels if all(map(table.has, levels)) else levels[-1:])
        records, faults = [], Faults()
        for line, row in table.rows:
            with faults.collect():
                records.append((line, _record(table, f"{file}:{line}", row, labels)))
        boxes_per_image = Counter(record.path for _, record in records)
        first_lines: dict[str, int] = {}
        unique = []
        for line, record in records:
            if record.box and boxes_per_image[record.path] > 1:
                # Crops of one picture share its background, so they stay together.
                record = record._replace(
                    id=f"{record.id}#{','.join(map(str, record.box))}", group=record.group or record.id
                )
            if (first := first_lines.setdefault(record.id, line)) != line:
                faults.add(f"{file}:{line}: '{record.id}' is already listed on line {first}. Keep one row.")
            unique.append(record)
        faults.raise_any()
        return unique


def _record(table: Table, place: str, row: dict[str, str], labels: list[str]) -> Record:
    if empty := [name for name in ("path", *labels) if not row[column_key(name)]]:
        raise InputError(f"{place}: the column '{empty[0]}' is empty. Fill it, or remove the row.")
    if failed := [name for name in ("group", *labels) if row.get(column_key(name)) in _FAILED_FORMULAS]:
        raise InputError(f"{place}: {failed[0]} is {row[column_key(failed[0])]}, a formula that failed. Correct it.")
    partition = row.get("split", "").casefold()
    if "split" in row and partition not in PARTITION_NAMES:
        raise InputError(f"{place}: split is '{row['split']}'. Write train, val or test.")
    path = posixpath.normpath(row["path"].replace("\\", "/"))
    lineage = tuple(row[column_key(name)] for name in labels)
    return Record(
        clean_name(path),
        path,
        lineage,
        PARTITION_NAMES.get(partition, ""),
        clean_name(row.get("group", "")),
        _box(table, place, row),
    )


def _box(table: Table, place: str, row: dict[str, str]) -> Box | None:
    cells = [row.get(corner, "") for corner in CORNERS]
    if not any(cells):
        return None
    corners = [number for cell in cells if (number := table.number(cell)) is not None and abs(number) < 1e9]
    if len(corners) < len(CORNERS) or max(corners) <= 1:
        raise InputError(
            f"{place}: the box is {cells}. Give four numbers in pixels with no thousands separator, or "
            "leave all four empty."
        )
    return pixel_box(*corners)
