"""What the review page's table holds beside its labels: the unnamed rest, and a random draw of checks."""

from dataclasses import replace
from pathlib import Path

import pandas as pd

from finegrain._util.errors import InputError, counted, listed
from finegrain._util.hashing import picture_key
from finegrain._util.progress import log
from finegrain._util.tables import TABLE_INPUTS, YES, Table, column_key, find_table, unguarded
from finegrain.data.arguments import picture_set
from finegrain.data.imageset import ImageSet
from finegrain.data.labels import LabelOptions, find_labels
from finegrain.data.lineage import IRRELEVANT, Lineage
from finegrain.data.read import read_more_labels
from finegrain.data.reading import ReadOptions
from finegrain.data.sources.labelling import UNNAMED, holds_verdicts, is_review


def _table_at(path: Path) -> Table | None:
    return find_table(path, "path") if path.is_file() and path.suffix.lower() in TABLE_INPUTS else None


def read_unnamed(path: Path, options: LabelOptions, reading: ReadOptions) -> ImageSet | None:
    """Read the pictures that have no label yet, if this is the review page's table."""
    if not (table := _table_at(path)) or not is_review(table):
        return None
    if not (records := [record for record in find_labels(path, options).records if record.dropped == UNNAMED]):
        return None
    frames, files = pd.factorize(pd.Series([record.path for record in records]))
    images = picture_set(list(map(Path, files)), reading, frames.tolist(), [record.box for record in records])
    return images.assign(group=[record.group for record in records])


def read_checked(path: Path, options: LabelOptions, batch: ImageSet) -> dict[int, Lineage]:
    """Find the true lineage of each checked picture, by its position in a hashed `batch`."""
    table = _table_at(path)
    if table and is_review(table):
        keys = [picture_key(own, box) for own, box in zip(batch.table.digest, batch.table.box, strict=True)]
        checks = _random_draw(table, options)
    else:
        if table and holds_verdicts(table) and not table.has("confirmed"):
            raise InputError(
                f"{path}: it shows only which verdicts were corrected, and those are no random draw. Add a column "
                "`confirmed`, with yes in each row that you checked and found right."
            )
        labelled, keys = (
            read_more_labels(path, replace(options, may_be_short=True), batch.reading, None)[0],
            batch.table.hash.tolist(),
        )
        checks = list(zip(labelled.table.hash, labelled.table.name, labelled.table.lineage, strict=True))
    rows_of, found, strangers = pd.Series(keys).groupby(keys).indices, dict[int, Lineage](), []
    for key, name, lineage in checks:
        rows = [row for row in rows_of.get(key, ()) if batch.is_usable[row]]
        # Of several copies, the one that was named stands for the check.
        rows.sort(key=lambda row: (row in found, Path(batch.table.name[row]).parts[-2:] != Path(name).parts[-2:]))
        found |= dict.fromkeys(map(int, rows[:1]), lineage)
        strangers += [] if rows else [name]
    if not found:
        raise InputError(
            f"{path}: none of its checked pictures is among those to count. Name the pictures that were checked."
        )
    if strangers:
        log.warning(
            "%s: %s not among those to count: %s.",
            path,
            counted(len(strangers), "checked picture is", "checked pictures are"),
            listed(strangers, 3),
        )
    return found


def _random_draw(table: Table, options: LabelOptions) -> list[tuple[str, str, Lineage]]:
    rows = [row for _, row in table.rows if row.get("chosen_by") == "random" and row.get("review") != "dropped"]
    if not rows:
        raise InputError(
            f"{table.path}: it holds no random draw. Pictures that were picked for another reason would bias the "
            "counts. Check a whole hand under Random draw on the page, and download the labels again."
        )
    for level in options.levels:
        table.require(level)

    def lineage_of(row: dict[str, str]) -> Lineage:
        names = tuple(unguarded(row[column_key(level)]) for level in options.levels)
        return () if row[IRRELEVANT].casefold() in YES else tuple(filter(None, names))

    return [(row["picture"], row["path"], lineage_of(row)) for row in rows]
