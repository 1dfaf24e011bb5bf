"""Writing a table in the format that its file's name promises."""

from pathlib import Path

import pandas as pd

from finegrain._util.errors import InputError
from finegrain._util.outputs import Written, output_file
from finegrain._util.tables import write_csv, write_frame

_SEPARATORS = {".csv": ",", ".txt": ",", "": ",", ".tsv": "\t", ".tab": "\t"}
_OTHERS = (".xlsx", ".parquet", ".pq", ".json", ".jsonl")
TABLE_SUFFIXES = (*_SEPARATORS, *_OTHERS)
_SHEET_ROWS = 1_048_575


def check_table_output(path: Path, rows: int = 0) -> None:
    """Refuse a name whose format cannot be written, or a file that is the user's."""
    if path.suffix.lower() not in TABLE_SUFFIXES:
        raise InputError(
            f"{path}: a table cannot be written as {path.suffix}. Use .csv, .tsv, .xlsx, .parquet or .json."
        )
    if path.suffix.lower() == ".xlsx" and rows > _SHEET_ROWS:
        raise InputError(
            f"{path}: a sheet holds {_SHEET_ROWS:,} rows, and this table has {rows:,}. Use .csv or .parquet."
        )
    Written.of_file(path).check([path.name])


def write_table(path: Path, table: pd.DataFrame) -> None:
    check_table_output(path, len(table))
    suffix = path.suffix.lower()
    with output_file(path) as scratch:
        if suffix in _SEPARATORS:
            write_csv(scratch, table, _SEPARATORS[suffix])
        elif suffix == ".xlsx":
            _write_workbook(scratch, table)
        elif suffix in (".json", ".jsonl"):
            table.to_json(scratch, orient="records", lines=suffix == ".jsonl", force_ascii=False, double_precision=15)
        else:
            write_frame(scratch, table)


def _write_workbook(path: Path, table: pd.DataFrame) -> None:
    from openpyxl import Workbook  # Slow to import.
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    book = Workbook(write_only=True)
    sheet = book.create_sheet()

    def cell(value: object) -> object:
        if not isinstance(value, str):
            return None if pd.isna(value) else value
        text = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub("\ufffd", value))
        text.data_type = "s"  # Otherwise a name that starts with = would be run as a formula.
        return text

    for row in [table.columns.tolist(), *table.astype(object).to_numpy().tolist()]:
        sheet.append(list(map(cell, row)))
    book.save(path)
