"""Text to rows of cells. A stray quote never swallows rows in silence."""

import csv
import io
from collections import Counter
from pathlib import Path

from finegrain.files.workbooks import Lines
from finegrain.runtime.errors import InputError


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
