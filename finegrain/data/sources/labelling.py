"""A folder or a table that a person has labelled, as `fit` and `add` read it. It may mark pictures as irrelevant."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from finegrain._util.errors import InputError
from finegrain._util.hashing import digest_bytes, picture_key
from finegrain._util.tables import NO, YES, Table, column_key, unguarded
from finegrain.data.decode import Box
from finegrain.data.finding import PictureIndex
from finegrain.data.lineage import IRRELEVANT, Lineage
from finegrain.data.sources.base import Record
from finegrain.data.sources.folder import Folder
from finegrain.data.sources.table import Cells, LabelTable, RowError

UNCORRECTED = "the label is still the detector's. To confirm one, write yes in a column `confirmed`"
UNNAMED = "it has no label yet"


class LabelledFolder(Folder):
    """Its records have the folders that they lie in, however many."""

    def absent(self, layout: str) -> InputError:
        return InputError(f"{self.root}: there is no picture in this folder. Check the path.")

    def labelled(self) -> list[Record]:
        return [_marked(record) if is_irrelevant(record.lineage) else record for record in self.records([])]


class LabelledTable(LabelTable):
    """Also the table of the review page, where an old class needs only its last name."""

    def _tables(self, label: str) -> Iterator[tuple[str, Table]]:
        for partition, table in super()._tables(label):
            rows = [(line, {key: unguarded(cell) for key, cell in row.items()}) for line, row in table.rows]
            yield partition, replace(table, rows=rows)

    def _names(self, table: Table, levels: Sequence[str]) -> Callable[[Cells], Lineage]:
        if holds_verdicts(table):
            return _correction
        table.require(self._header(levels[-1]))
        keys = [column_key(self._header(level)) for level in levels]
        return lambda row: tuple(row.get(key, "") for key in keys)

    def _record(self, table: Table, row: Cells, lineage: Lineage, partition: str) -> Record:
        record, mark = super()._record(table, row, lineage, "train"), row.get(IRRELEVANT, "")
        if mark.casefold() not in (*YES, *NO):
            raise RowError(f"{IRRELEVANT} is '{mark}'. Write yes or no, or leave it empty.")
        if mark.casefold() in YES or is_irrelevant(lineage):
            return _marked(record._replace(stored_hash=row.get("example", "")))
        if holds_verdicts(table) and not any(lineage):
            return record._replace(lineage=(), dropped=UNCORRECTED)
        return record._replace(stored_hash=row.get("example", ""))

    def _located(self, record: Record, row: int, index: PictureIndex) -> Record:
        located = super()._located(record, row, index)
        if not self.file_of(located.path).is_file() and Path(record.path).is_file():  # From the working folder.
            return located._replace(path=str(Path(record.path).absolute()))
        return located

    def _without_repeats(self, found: list[tuple[Path, int, Record]]) -> list[tuple[Path, int, Record]]:
        return list(
            {(record.path, record.box, record.lineage): (file, n, record) for file, n, record in found}.values()
        )


def is_irrelevant(names: Lineage) -> bool:
    """Tell whether a picture is marked as irrelevant, at the top of the tree or inside a branch."""
    return any(name.strip().casefold() == IRRELEVANT for name in names)


def holds_verdicts(table: Table) -> bool:
    """Tell whether this is the table of `predict`."""
    return all(map(table.has, ("verdict", "label", "answer", "lineage")))


def is_review(table: Table) -> bool:
    """Tell whether this is the download of the review page."""
    return all(map(table.has, ("path", IRRELEVANT, "picture", "page_folder")))


def _correction(row: Cells) -> Lineage:
    """Read the label of a verdict that a person has changed, or marked as `confirmed`. Any other has none."""
    if (label := row["label"]) and row["answer"] not in (label, f"an unknown {label}"):
        return (label,)
    if row.get("confirmed", "").casefold() in YES or row.get("labelled_by") == "user":
        return {"known": (row["lineage"],), "foreign": (IRRELEVANT,)}.get(row["verdict"], ("",))
    return ("",)


def _marked(record: Record) -> Record:
    return record._replace(lineage=(), dropped=IRRELEVANT)


class ReviewedTable(LabelledTable):
    """Labels for a detector that exists. The review page's paths start from its folder, which may have moved."""

    def _oriented(self, box: Box) -> Box:
        return box

    def _record(self, table: Table, row: Cells, lineage: Lineage, partition: str) -> Record:
        record = super()._record(table, row, lineage, partition)._replace(chosen_by=row.get("chosen_by", ""))
        if "page_folder" not in row:
            return record
        if not any(lineage) and not record.dropped:
            record = record._replace(
                lineage=(), dropped="it was dropped on the page" if row.get("review") == "dropped" else UNNAMED
            )
        folders = filter(None, (row["page_folder"], str(self.root), row.get("first_folder")))
        files = [Path(os.path.normpath(Path(folder).absolute() / record.path)) for folder in folders]
        present = [file for file in dict.fromkeys(files) if os.path.isfile(file)]
        if len(present) > 1:
            key = row.get("picture")
            present = [file for file in present if picture_key(digest_bytes(file.read_bytes()), record.box) == key]
        if not present and record.dropped not in ("", IRRELEVANT):
            return record._replace(path=str(files[0]))
        if not present:
            raise RowError(f"there is no picture '{record.path}'. Put this table into the review page's folder.")
        return record._replace(path=str(present[0]))
