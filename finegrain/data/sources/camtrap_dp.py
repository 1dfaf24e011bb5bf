"""A Camera Trap Data Package: `media.csv` lists the files, and `observations.csv` says what they show."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from finegrain._util.errors import InputError
from finegrain._util.tables import Table, read_table
from finegrain.data.finding import PictureIndex
from finegrain.data.lineage import UNCONFIRMED
from finegrain.data.sources.base import FileSource, Record, pick_levels

_FILES = ("media.csv", "observations.csv")
Cells = dict[str, str]


class _Event(NamedTuple):
    start: datetime
    end: datetime
    row: Cells


class CamtrapDP(FileSource):
    kind: str = "camtrap_dp"

    levels = ("genus", "species")

    def records(self, levels: Sequence[str]) -> list[Record]:
        """A picture's own observations label it. If it has none, those of the event that it was taken in do."""
        if not all((self.root / name).is_file() for name in _FILES):
            raise self.absent(" and ".join(_FILES))
        media = read_table(self.root / _FILES[0], ["mediaID", "filePath"]).without_missing()
        observations = read_table(self.root / _FILES[1], ["observationID", "scientificName"]).without_missing()
        by_media, events = defaultdict[str, list[Cells]](list), defaultdict[str, list[_Event]](list)
        for line, row in observations.rows:
            if row.get("mediaid"):
                by_media[row["mediaid"]].append(row)
            else:
                span = (_time(observations, line, row, column) for column in ("eventStart", "eventEnd"))
                events[row.get("deploymentid", "")].append(_Event(next(span), next(span), row))
        index, records = PictureIndex(self.root), []
        for line, row in media.rows:
            in_deployment = events.get(row.get("deploymentid", ""), [])
            taken = _time(media, line, row, "timestamp") if in_deployment else datetime.now(UTC)
            during = [event.row for event in in_deployment if event.start <= taken <= event.end]
            own = by_media.get(row["mediaid"], [])
            seen = own if any(one.get("classificationmethod") != "machine" for one in own) else during or own
            group = next(filter(None, (one.get("eventid") for one in (*seen, *during))), "")
            records.append(_record(row, seen, index, levels)._replace(group=group, line=line))
        return records


def package_in(path: Path) -> Path | None:
    """The folder, if this is a package or one of its files."""
    folder = path if path.is_dir() else path.parent
    is_named = path.is_dir() or path.name in ("datapackage.json", *_FILES)
    if not (is_named and all((folder / name).is_file() for name in _FILES)):
        return None
    with (folder / _FILES[1]).open("rb") as file:
        return folder if b"observationID" in file.readline() else None


def picture_of(row: Cells, index: PictureIndex) -> Record:
    """Find the file of a row of `media.csv`."""
    is_remote = "://" in row["filepath"]
    names = (row["mediaid"], row.get("filename", "")) if is_remote else (row["filepath"],)
    found = next((paths[0] for name in names if name and len(paths := index.find(name)) == 1), None)
    record = Record(row["mediaid"], found or row["filepath"], ())
    if not row.get("filemediatype", "image").startswith("image"):
        return record._replace(dropped="not a picture")
    if is_remote and not found:
        return record._replace(dropped="not downloaded, under its mediaID or its fileName")
    return record


def _record(row: Cells, seen: Sequence[Cells], index: PictureIndex, levels: Sequence[str]) -> Record:
    if (record := picture_of(row, index)).dropped:
        return record
    if seen and all(one.get("classificationmethod") == "machine" for one in seen):
        return record._replace(dropped=UNCONFIRMED)
    species = {one["scientificname"] for one in seen if one.get("classificationmethod") != "machine"} - {""}
    if len(species) != 1:
        return record._replace(dropped="several species in one picture" if species else "no species observed")
    (name,) = species
    if " " not in name:
        return record._replace(dropped="known only to a genus or above")
    return record._replace(lineage=pick_levels({"genus": name.split()[0], "species": name}, levels))


def _time(table: Table, line: int, row: Cells, column: str) -> datetime:
    try:
        time = datetime.fromisoformat(row.get(column.casefold(), ""))
    except ValueError as error:
        raise InputError(f"{table.path}:{line}: {column} is no time. Write it as 2020-05-30T02:57:37Z.") from error
    return time if time.tzinfo else time.replace(tzinfo=UTC)
