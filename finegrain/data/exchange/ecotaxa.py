"""An EcoTaxa export, given back as a table that EcoTaxa imports."""

from pathlib import Path

import pandas as pd

from finegrain._util.errors import InputError
from finegrain._util.outputs import output_file
from finegrain._util.tables import write_csv

_PREFIXES = ("img_", "object_", "sample_", "acq_", "process_")
"""The importer refuses any other column."""
_ANNOTATION = "object_annotation_"
_STATUS, _CATEGORY, _CATEGORY_ID = (_ANNOTATION + name for name in ("status", "category", "category_id"))
_DERIVED = tuple(_ANNOTATION + name for name in ("hierarchy", "parent_category"))
_TEXTS = ("_id", "_date", "_time", "_name", "_category", "_status")
_BY_PEOPLE = ("validated", "dubious")


def check_export(columns: pd.DataFrame, out: Path) -> None:
    if "object_id" not in columns:
        raise InputError("--format ecotaxa: name the .tsv of an EcoTaxa export as IMAGES. It has a column object_id.")
    if not (out.name.startswith("ecotaxa") and out.suffix == ".tsv"):
        raise InputError(f"{out}: EcoTaxa imports only files that are named like ecotaxa_predicted.tsv. Rename it.")


def write_import_table(out: Path, export: pd.DataFrame, verdicts: pd.DataFrame) -> None:
    """Rows that a person has annotated stay as they are. The others get the verdict, as `predicted`.

    A novel object gets its ancestor, if that is named, and otherwise no annotation.
    """
    table = export[[name for name in export if name.startswith(_PREFIXES) and name not in _DERIVED]].astype(str)
    table = table.reindex(columns=list(dict.fromkeys([*table, _CATEGORY, _STATUS])), fill_value="")
    # An object may have several pictures, and has one annotation.
    labels = verdicts.label.where(verdicts.verdict != "").groupby(table.object_id).transform("first")
    is_open = ~table[_STATUS].str.casefold().isin(_BY_PEOPLE) & labels.notna()
    ids = table.drop_duplicates([_CATEGORY, _CATEGORY_ID]) if _CATEGORY_ID in table else None
    table.loc[is_open, [name for name in table if name.startswith(_ANNOTATION)]] = ""
    table.loc[is_open, _CATEGORY] = labels
    table.loc[is_open & (labels != ""), _STATUS] = "predicted"
    if ids is not None:  # The importer prefers the id to the name, which may be that of several taxa.
        by_name = ids.drop_duplicates(_CATEGORY, keep=False).set_index(_CATEGORY)[_CATEGORY_ID]
        table.loc[is_open, _CATEGORY_ID] = labels.map(by_name).fillna("")
    types = {name: "[f]" if _holds_numbers(name, table[name]) else "[t]" for name in table}
    with output_file(out) as scratch:
        write_csv(scratch, pd.concat([pd.DataFrame([types]), table]), "\t")


def _holds_numbers(name: str, cells: pd.Series) -> bool:
    filled = cells[~cells.str.casefold().isin(["", "nan", "na"])]
    is_numeric = len(filled) > 0 and bool(pd.to_numeric(filled, errors="coerce").notna().all())
    return name == _CATEGORY_ID or (is_numeric and not name.endswith(_TEXTS))
