"""`metrics`: scores that were made elsewhere, as a run."""

import math
import re
from collections import defaultdict
from pathlib import Path

import pandas as pd

from finegrain._util.errors import Faults, InputError, counted, listed
from finegrain._util.hashing import digest
from finegrain._util.io import clean_name
from finegrain._util.locks import locked, using_cache
from finegrain._util.outputs import check_output
from finegrain._util.paths import PathLike
from finegrain._util.progress import log
from finegrain._util.tables import Table, column_key, read_table
from finegrain.api.split import load_split
from finegrain.data.hierarchy import Tree
from finegrain.data.lineage import LABEL_COLUMNS, Lineage
from finegrain.study.results.comparisons import evaluated_rows, labelled_rows
from finegrain.study.results.run import Run
from finegrain.study.splits.manifest import Split

Rows = dict[str, tuple[int, dict[str, str]]]
_NOT_SCORES = {*LABEL_COLUMNS, "label", "attributes", "level", "group", "origin", "path", "box", "digest"}
"""So that the manifest or a loaded dataset, with scores added, can be passed as it is."""


_ROW_NUMBERS = re.compile(
    r"index|idx|level_\d+|unnamed:_\d+(\.\d+)?|_index_level_\d+_|row(_?(id|n[or]|num(ber)?))?|\.{3}\d+"
)
"""As pandas, Arrow, polars and R name them. A manifest is sorted by set, so they would detect perfectly."""


def metrics(
    scores: PathLike, split: PathLike | Split, out: PathLike, *, higher_is_known: bool = False, name: str | None = None
) -> Run:
    """Read a table with `id`, one column per score, and optionally the class in `prediction`."""
    split, table, faults = load_split(split), read_table(Path(scores), ["id"]), Faults()
    wanted = evaluated_rows(split)
    rows = _rows_by_id(table, split, faults)
    names = _score_columns(table)
    if not names:
        faults.add(f"{table.path}: there is no score. Add a column of numbers beside `id`.")
    # Validation images choose and calibrate, which scores from elsewhere need not do.
    is_optional = wanted.set.isin(["val", "tuning"])
    if not set(wanted.id[is_optional]) <= rows.keys() and not set(wanted.id[wanted.set == "tuning"]) & rows.keys():
        rows = {key: rows[key] for key in wanted.id[~is_optional] if key in rows}
        required = wanted[~is_optional]
    else:
        required = wanted
    for set_name, absent in required[~required.id.isin(rows)].groupby("set", sort=False):
        faults.add(
            f"{table.path}: {counted(len(absent), 'image')} of the set '{set_name}' have no row: "
            f"{listed(absent.id, 5)}. "
            "Score them all."
        )
    values = {column: _numbers(table, column, rows, faults) for column in names}
    predicted = _predictions(table, rows, split, faults) if table.has("prediction") else {}
    faults.raise_any()

    result = labelled_rows(wanted, [predicted.get(key, ()) for key in wanted.id])
    for column in names:
        result[column] = (-1 if higher_is_known else 1) * wanted.id.map(values[column]).astype("float64")
    key = digest(split.fingerprint, values, predicted)
    label = name or table.path.stem
    with using_cache(), locked(Path(out)):
        check_output(Path(out), "run", key)
        about = {"key": key, "family": label, "name": label, "higher_is_known": higher_is_known}
        run = Run.start(Path(out), split, about)
        run.write_scores(result)
        run.update(finished=True, warnings=_backwards(run.metrics))
    for warning in run.warnings():
        log.warning("%s", warning)
    return run


def _is_score(key: str) -> bool:
    return bool(key) and key not in _NOT_SCORES and not _ROW_NUMBERS.fullmatch(key)


def _score_columns(table: Table) -> list[str]:
    def counts_rows(column: str) -> bool:
        cells = [cells[column_key(column)] for _, cells in table.rows]
        return cells[0].isdecimal() and all(cell == str(int(cells[0]) + row) for row, cell in enumerate(cells))

    names = [column for column in table.header if _is_score(column_key(column))]
    counters = list(filter(counts_rows, names))
    scores = [name for name in names if name not in counters] or names
    for name in counters:
        log.warning("%s: '%s' only counts the rows%s.", table.path, name, "" if name in scores else ", and is left out")
    return scores


def _rows_by_id(table: Table, split: Split, faults: Faults) -> Rows:
    ids, dropped = set(split.manifest.id), set(split.dropped.id)
    # A spreadsheet strips leading zeros. Where only one id fits, that loses nothing.
    padded = defaultdict(list)
    for key in filter(str.isdecimal, ids | dropped):
        padded[key.lstrip("0") or "0"].append(key)
    sets_of = split.manifest.groupby("id").size()
    rows: Rows = {}
    strangers = []
    for line, cells in table.rows:
        key = clean_name(cells["id"])
        spellings = [key, key.replace("\\", "/"), *(padded[key] if len(padded.get(key, ())) == 1 else [])]
        key = next((spelling for spelling in spellings if spelling in ids or spelling in dropped), key)
        if key not in ids:
            strangers += [] if key in dropped else [(line, key)]
        elif key not in rows:
            rows[key] = (line, cells)
        elif sets_of[key] == 1 or any(cells[c] != rows[key][1][c] for c in cells if _is_score(c)):
            faults.add(f"{table.path}:{line}: the id '{key}' is repeated from line {rows[key][0]}. Keep one row.")
    if strangers:
        faults.add(
            f"{table.path}:{strangers[0][0]}: the split has no id {listed((key for _, key in strangers), 5)}. "
            f"Use the ids of its manifest.parquet, such as '{split.manifest.id.iloc[-1]}'."
        )
    evaluated = set(evaluated_rows(split).id)
    return {key: row for key, row in rows.items() if key in evaluated}


def _numbers(table: Table, column: str, rows: Rows, faults: Faults) -> dict[str, float]:
    values, key = {}, column_key(column)
    for image, (_, cells) in rows.items():
        if (number := table.number(cells[key])) is not None and math.isfinite(number):
            values[image] = number
    bad = [image for image in rows if image not in values]
    for image in bad[:5]:
        line, cells = rows[image]
        faults.add(
            f"{table.path}:{line}: {column} of '{image}' is '{cells[key]}'. Give a finite number with no "
            "thousands separator, or remove the column."
        )
    if bad[5:]:
        faults.add(f"{table.path}: {column} is not a finite number for {listed(bad[5:])} either.")
    return values


def _predictions(table: Table, rows: Rows, split: Split, faults: Faults) -> dict[str, Lineage]:
    tree = Tree(split.classes, split.hierarchy.levels)
    classes: dict[str, Lineage] = {"": ()}
    if not any(cells["prediction"] for _, cells in rows.values()):
        return {}
    known = set(split.manifest.id[split.manifest.role == "known"])
    for image, (line, cells) in rows.items():
        if not (name := cells["prediction"]) and image in known:
            raise InputError(
                *faults.found, f"{table.path}:{line}: the prediction is empty. Fill it, or remove the column."
            )
        if name not in classes:
            classes[name] = ()
            with faults.collect():
                classes[name] = tree.find(
                    clean_name(name), f"{table.path}:{line}: prediction, among the known classes", len(tree.levels)
                )[0]
    return {image: classes[cells["prediction"]] for image, (_, cells) in rows.items()}


def _backwards(table: pd.DataFrame) -> list[str]:
    best = table[(table.metric == "auroc") & (table.known == "test")].groupby("score", sort=False).value.max()
    return [
        f"'{name}' is worse than chance on every set. Check its direction, and the flag --higher-is-known."
        for name in best.index[best < 0.5]
    ]
