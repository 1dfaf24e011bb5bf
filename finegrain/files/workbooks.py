"""An Excel workbook's sheets, as lines of text."""

import re
import warnings
import zipfile
from datetime import datetime, time
from pathlib import Path
from typing import Any

from finegrain.runtime.errors import InputError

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
