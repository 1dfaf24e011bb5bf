"""Tables as people save them, read as text; and tables written so that text stays text."""

import io
import json
import re
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from finegrain._util.errors import InputError, listed, suggest
from finegrain._util.io import atomic_path, read_text, write_text
from finegrain._util.paths import SUFFIXES
from finegrain._util.spreadsheets import Lines, parse_delimited, read_sheets

YES, NO = ("yes", "y", "true", "1", "1.0", "1,0", "x"), ("", "no", "n", "false", "0", "0.0", "0,0")
MISSING = frozenset({"NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "<NA>", "\\N", "?", "-"})
"""What R, pandas, databases and people write for an empty cell. `Na` and `none` may be real names."""
_HEADER_SEARCH_ROWS = 20
_PARQUET = (".parquet", ".pq")
_WORKBOOKS = (".xlsx", ".xlsm")
TABLE_INPUTS = (".csv", ".tsv", *_WORKBOOKS, *_PARQUET)
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


@lru_cache(maxsize=4096)
def column_key(name: str) -> str:
    """Headers match whatever their case and spacing."""
    return re.sub(r"[\s_]+", "_", name.strip().casefold())


@dataclass
class Table:
    path: Path
    header: list[str]
    rows: list[tuple[int, dict[str, str]]]
    """Each row's line number, and its cells by `column_key`."""
    delimiter: str
    header_line: int = 1

    def has(self, column: str) -> bool:
        return column_key(column) in map(column_key, self.header)

    def cells(self, column: str) -> list[str]:
        return [row[column_key(column)] for _, row in self.rows]

    def without_missing(self, columns: Iterable[str] | None = None, words: Container[str] = MISSING) -> "Table":
        """Empty the cells that only say that their value is missing, in these columns or in all."""
        keys = set(map(column_key, self.header if columns is None else columns))
        if not any(row.get(key) and row[key] in words for _, row in self.rows for key in keys):
            return self
        rows = [(n, {k: "" if k in keys and v in words else v for k, v in row.items()}) for n, row in self.rows]
        return replace(self, rows=rows)

    def require(self, column: str) -> None:
        if not self.has(column):
            raise InputError(
                f"{self.path}:{self.header_line}: there is no column '{column}'. {suggest(column, self.header)}"
            )

    @cached_property
    def _decimal_marks(self) -> set[str]:
        """Those that some cell shows beyond doubt."""
        cells = (cell for _, row in self.rows for cell in row.values())
        sure = (cell for cell in cells if _NUMBER.fullmatch(cell.replace(",", ".")) and not _GROUPED.fullmatch(cell))
        return {mark for cell in sure for mark in ".," if mark in cell}

    def number(self, cell: str) -> float | None:
        """The cell's value. None if it is no plain number, or if its mark may be one of thousands, as in 1,234."""
        if _GROUPED.fullmatch(cell):
            marks = self._decimal_marks or ({"."} if self.delimiter != ";" else set())
            if marks != {cell[-4]}:
                return None
        cell = cell.replace(",", ".").replace("\u2212", "-")
        return float(cell) if _NUMBER.fullmatch(cell) else None


def read_table(path: Path, required: Sequence[str], encoding: str | None = None) -> Table:
    """Read CSV, TSV, Parquet or an Excel workbook. The header is the first row that holds the first required column."""
    return _table(path, *_lines(path, "".join(required[:1]), encoding), required)


def _table(path: Path, lines: Lines, delimiter: str, required: Sequence[str]) -> Table:
    found = (_find_header(lines, column) for column in (*required[:1], ""))
    start = next((index for index in found if index is not None), 0)
    if len(lines) <= start + 1:
        raise InputError(f"{path}: the table has no rows. It needs a header with {listed(required)}, then rows.")
    header_line, header = lines[start]
    keys = [column_key(name) for name in header]
    faults = [
        f"{path}:{header_line}: there is no column '{name}'. {suggest(name, filter(None, header))}"
        for name in required
        if column_key(name) not in keys
    ]
    if repeated := sorted({key for key in keys if key and keys.count(key) > 1}):
        faults.append(f"{path}:{header_line}: the column {listed(repeated)} appears twice. Keep one.")
    if long := [line for line, cells in lines[start + 1 :] if any(cells[len(keys) :])]:
        faults.append(f"{path}:{long[0]}: more cells than the header has. Quote cells that hold '{delimiter}'.")
    if faults:
        raise InputError(*faults)
    blank = [""] * len(keys)
    if _are_types(lines[start + 1][1]):
        start += 1
    rows = [(line, dict(zip(keys, cells + blank, strict=False))) for line, cells in lines[start + 1 :]]
    return Table(path, [name for name in header if name], rows, delimiter, header_line)


def _are_types(cells: Sequence[str]) -> bool:
    """EcoTaxa gives each column's type below the header."""
    return set(cells) <= {"[t]", "[f]", ""}


def find_table(path: Path, column: str, encoding: str | None = None) -> Table | None:
    """The table, if it has this column."""
    lines, delimiter = _lines(path, column, encoding)
    return None if _find_header(lines, column) is None else _table(path, lines, delimiter, [column])


def read_list(path: Path, pattern: str, header: Sequence[str], encoding: str | None = None) -> Table | None:
    """A text file with no header, if each of its lines has the pattern, whose brackets are then the cells."""
    if path.suffix.lower() in (*_PARQUET, *_WORKBOOKS):
        return None
    rows, keys = [], list(map(column_key, header))
    for number, line in enumerate(read_text(path, encoding).splitlines(), start=1):
        if match := re.fullmatch(pattern, line.strip()):
            rows.append((number, dict(zip(keys, match.groups(""), strict=True))))
        elif line.strip():
            return None
    return Table(path, list(header), rows, " ") if rows else None


def _lines(path: Path, column: str, encoding: str | None) -> tuple[Lines, str]:
    if path.suffix.lower() in _PARQUET:
        return _parquet_lines(path), ","
    if path.suffix.lower() in _WORKBOOKS:
        return _sheet_lines(path, column), ","
    return _text_lines(path, column, encoding)


def _find_header(lines: Lines, column: str) -> int | None:
    """With no column to look for, a full row: the last above the first name of a picture, or else the first."""
    top = [cells for _, cells in lines[:_HEADER_SEARCH_ROWS]]
    if not column:
        filled = [sum(map(bool, cells)) for cells in top]
        full = [
            n for n, count in enumerate(filled) if count >= 0.7 * max(filled) and count > 1 and not _are_types(top[n])
        ]
        named = [index for index in full if any(cell.lower().endswith(tuple(SUFFIXES)) for cell in top[index])]
        above = [index for index in full if named and index < named[0]]
        return above[-1] if above else next(iter(full), None)
    return next((index for index, cells in enumerate(top) if column_key(column) in map(column_key, cells)), None)


def _text_lines(path: Path, column: str, encoding: str | None) -> tuple[Lines, str]:
    text = read_text(path, encoding)
    top = "\n".join(text[:200_000].splitlines()[: 2 * _HEADER_SEARCH_ROWS])

    def fit(delimiter: str) -> tuple[bool, int]:
        lines = parse_delimited(top, delimiter, path)[0]
        header = _find_header(lines, column)
        return header is not None, len(lines[header or 0][1]) if lines else 0

    delimiter = max(",;\t|", key=fit)
    lines, stray_quote = parse_delimited(text, delimiter, path)
    if stray_quote:
        raise InputError(
            f"{path}:{stray_quote}: a quote opens here and runs over the next cells or rows. Remove it; or put the "
            "whole cell in quotes, and double those inside it."
        )
    return lines, delimiter


def _sheet_lines(path: Path, column: str) -> Lines:
    sheets = read_sheets(path)
    fitting = [name for name, lines in sheets.items() if _find_header(lines, column) is not None]
    if len(fitting) > 1:
        raise InputError(f"{path}: the sheets {listed(fitting)} each have a column '{column}'. Join them, or keep one.")
    return sheets[fitting[0]] if fitting else next(iter(sheets.values()), [])


def _parquet_lines(path: Path) -> Lines:
    table = read_parquet(path, nested=False)
    cells = [["" if cell is None else str(cell).strip() for cell in column.to_pylist()] for column in table.columns]
    return [(0, table.column_names), *enumerate(map(list, zip(*cells, strict=True)), start=1)]


def read_parquet(path: Path, nested: bool = True) -> pa.Table:
    try:
        plain = (
            None
            if nested or path.is_dir()
            else [field.name for field in pq.read_schema(path) if not field.type.num_fields]
        )
        return pq.read_table(path, columns=plain)
    except (OSError, pa.ArrowException) as error:
        reason = "is not a readable Parquet file" if path.exists() else "is missing"
        raise InputError(f"{path}: this {reason}. Check the path, or write the file again.") from error


def read_frame(path: Path) -> pd.DataFrame:
    """A Parquet file of ours, with its lists as tuples so that they can be compared and hashed."""
    table = read_parquet(path)
    frame: pd.DataFrame = table.drop_columns(
        [field.name for field in table.schema if pa.types.is_list(field.type)]
    ).to_pandas()
    for column in table.schema:
        if pa.types.is_list(column.type):
            cells = (cell for part in table[column.name].chunks for cell in part.to_pylist())
            shared: dict[Any, Any] = {None: None}  # A million rows have few different lineages.
            frame[column.name] = [
                shared.setdefault(as_tuple := None if cell is None else tuple(cell), as_tuple) for cell in cells
            ]
    return frame[table.column_names]


def read_frame_info(path: Path) -> Any:
    """What was written beside the rows. None if the file is missing or cut."""
    try:
        return json.loads((pq.read_schema(path).metadata or {}).get(b"finegrain", b"{}"))
    except (OSError, pa.ArrowException):
        return None


def write_frame(path: Path, frame: pd.DataFrame, info: Any = None) -> None:
    with atomic_path(path) as scratch:
        table = pa.Table.from_pandas(frame, preserve_index=False).replace_schema_metadata()
        # A column of empty lineages would otherwise have no item type.
        names = [f.with_type(pa.list_(pa.string())) if f.type == pa.list_(pa.null()) else f for f in table.schema]
        pq.write_table(
            table.cast(pa.schema(names)).replace_schema_metadata(info and {"finegrain": json.dumps(info)}), scratch
        )


def write_csv(path: Path, frame: pd.DataFrame, separator: str = ",") -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def guard(cell: object) -> object:
        is_formula = isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) and not _NUMBER.fullmatch(cell)
        return f"'{cell}" if is_formula else cell

    guarded = frame.astype(object).map(guard).rename(columns=guard)
    # The writer quotes only the characters of its own line ending, and a bare carriage return would end a row too.
    guarded.to_csv(lines := _UnixLines(), sep=separator, index=False, lineterminator="\r\n")
    write_text(path, lines.getvalue())


class _UnixLines(io.StringIO):
    def write(self, row: str) -> int:
        return super().write(row.removesuffix("\r\n") + "\n")


def unguarded(cell: str) -> str:
    """A cell that `write_csv` has guarded, as it was."""
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(_FORMULA_STARTS) else cell
