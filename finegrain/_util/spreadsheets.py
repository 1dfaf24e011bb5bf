"""Splitting workbooks and delimited text into rows of cells."""

import csv
import io
import re
import warnings
import zipfile
from collections import Counter
from datetime import datetime, time
from pathlib import Path
from typing import Any

from finegrain._util.errors import InputError

MAX_UNPACKED_BYTES = 500_000_000

Lines = list[tuple[int, list[str]]]
"""Each row's number and cells."""


def read_sheets(path: Path) -> dict[str, Lines]:
    """The visible sheets by name."""
    import openpyxl  # Slow to import. It finds defusedxml by itself, and so expands no entities.

    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(entry.file_size for entry in archive.infolist())
        if size <= MAX_UNPACKED_BYTES:
            with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
                book = openpyxl.load_workbook(file, data_only=True)
    except Exception as error:  # zipfile, openpyxl and the XML parser raise many kinds.
        raise InputError(f"{path}: this is not a readable workbook ({error}). Save it again, or as CSV.") from error
    if size > MAX_UNPACKED_BYTES:
        raise InputError(f"{path}: it unpacks to over {MAX_UNPACKED_BYTES:,} bytes. Save it as CSV or Parquet.")
    return {sheet.title: _lines(sheet) for sheet in book.worksheets if sheet.sheet_state == "visible"}


def _lines(sheet: Any) -> Lines:
    rows: dict[int, dict[int, str]] = {}
    # `iter_rows` would make a billion cells of a sheet whose last one has a colour.
    for (row, column), cell in sheet._cells.items():
        if text := _text(cell):
            rows.setdefault(row, {})[column] = text
    for span in sheet.merged_cells.ranges:  # A label that spans rows belongs to each.
        if text := rows.get(span.min_row, {}).get(span.min_col, ""):
            for row in rows.keys() & range(span.min_row, span.max_row + 1):
                rows[row][span.min_col] = text
    return [(row, [cells.get(column + 1, "") for column in range(max(cells))]) for row, cells in sorted(rows.items())]


def _text(cell: Any) -> str:
    """A failed formula, such as #N/A, stays as it shows."""
    value = cell.value
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    if isinstance(value, int | float) and not isinstance(value, bool) and value == int(value) and abs(value) < 1e15:
        width = len(cell.number_format) if re.fullmatch("0+", cell.number_format) else 1
        return f"{int(value):0{width}}"
    return "" if value is None else str(value).strip()


def parse_delimited(text: str, delimiter: str, path: Path) -> tuple[Lines, int | None]:
    """The rows that are not empty, by line; and the line of a quote that has swallowed others, if there is one.

    Tab files often have no quoting at all, as GBIF's. With such a quote, they are read so.
    """
    physical = io.StringIO(text, newline="").readlines()
    reader = csv.reader(physical, delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [(reader.line_num, cells) for cells in reader]
        stray = _stray_quote(rows, physical, delimiter)
    except csv.Error as error:
        if delimiter != "\t":
            raise InputError(f"{path}:{reader.line_num}: {error}. Look for a quote that is not closed.") from error
        stray = reader.line_num
    if stray and delimiter == "\t":
        rows, stray = [(n, list(map(_unquoted, line.split("\t")))) for n, line in enumerate(physical, start=1)], None
    stripped = ((line, [cell.strip() for cell in cells]) for line, cells in rows)
    return [(line, cells) for line, cells in stripped if any(cells)], stray


def _stray_quote(rows: Lines, physical: list[str], delimiter: str) -> int | None:
    """A quoted cell may hold line breaks. But then its lines are not each a whole row by themselves."""
    width = Counter(len(cells) for _, cells in rows[:50] if any(cells)).most_common(1)
    separators, start = width[0][0] - 1 if width else 0, 0
    for end, cells in rows:
        lines = [line for line in physical[start:end] if line.strip()]
        runs_over_rows = len(lines) > 1 and all(line.count(delimiter) >= separators for line in lines)
        runs_over_cells = len(cells) <= separators and len(lines) == 1 and lines[0].count(delimiter) == separators
        is_never_closed = len(lines) > 1 and end == len(physical) and "".join(lines).count('"') % 2
        if runs_over_rows or (runs_over_cells and delimiter == "\t") or is_never_closed:
            return start + 1
        start = end
    return None


def _unquoted(cell: str) -> str:
    cell = cell.strip()
    return cell[1:-1].replace('""', '"') if len(cell) > 1 and cell[0] == cell[-1] == '"' else cell
