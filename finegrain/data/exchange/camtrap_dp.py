"""Verdicts on a Camera Trap Data Package's pictures, as its `observations.csv` (version 1.0)."""

from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import pandas as pd

from finegrain._util.errors import InputError, counted
from finegrain._util.outputs import output_file
from finegrain._util.progress import log
from finegrain._util.tables import Table, column_key, read_table, write_csv
from finegrain.data.arguments import picture_set
from finegrain.data.finding import PictureIndex
from finegrain.data.imageset import ImageSet
from finegrain.data.reading import ReadOptions
from finegrain.data.sources.camtrap_dp import picture_of

COLUMNS = [
    "observationID", "deploymentID", "mediaID", "eventID", "eventStart", "eventEnd", "observationLevel",
    "observationType", "cameraSetupType", "scientificName", "count", "lifeStage", "sex", "behavior", "individualID",
    "individualPositionRadius", "individualPositionAngle", "individualSpeed", "bboxX", "bboxY", "bboxWidth",
    "bboxHeight", "classificationMethod", "classifiedBy", "classificationTimestamp", "classificationProbability",
    "observationTags", "observationComments",
]  # fmt: skip
_MEDIA = ("mediaID", "deploymentID", "timestamp")
_OURS = "finegrain-"
_NO_ANIMALS = {"blank": "blank", "empty": "blank", "human": "human", "person": "human", "vehicle": "vehicle"}


def package_at(given: list[Path]) -> Path:
    folder = given[0] if given[0].is_dir() else given[0].parent
    if given[1:] or not (folder / "media.csv").is_file():
        raise InputError("--format camtrap-dp: name one package as IMAGES: the folder that holds its media.csv.")
    return folder


def read_media(package: Path, reading: ReadOptions) -> ImageSet:
    """Read the pictures that `media.csv` lists, with its ids and times as their own columns."""
    media, index = read_table(package / "media.csv", [*_MEDIA, "filePath"]), PictureIndex(package)
    found = [(row, picture_of(row, index)) for _, row in media.rows]
    kept = [(row, record) for row, record in found if not record.dropped]
    if not kept:
        raise InputError(f"{media.path}: none of its files is a picture in {package}. Download them into that folder.")
    if len(kept) < len(found):
        log.warning(
            "%s: %s no downloaded picture.", media.path, counted(len(found) - len(kept), "row names", "rows name")
        )
    columns = pd.DataFrame({name: [row[column_key(name)] for row, _ in kept] for name in _MEDIA})
    return replace(picture_set([package / record.path for _, record in kept], reading), extras=columns)


def write_observations(out: Path, package: Path, verdicts: pd.DataFrame, classifier: str) -> None:
    """Keep the package's observations, and add one by machine for each judged picture, in place of our earlier one."""
    judged = verdicts[verdicts.verdict != ""]
    is_known = judged.verdict == "known"
    kinds = judged.label.str.casefold().map(_NO_ANIMALS).fillna("animal").where(judged.label != "", "unknown")
    ours = pd.DataFrame(
        {
            "observationID": _OURS + judged.mediaID,
            "deploymentID": judged.deploymentID,
            "mediaID": judged.mediaID,
            "eventStart": judged.timestamp,
            "eventEnd": judged.timestamp,
            "observationLevel": "media",
            "observationType": kinds,
            "scientificName": judged.label.where(kinds == "animal", ""),
            "classificationMethod": "machine",
            "classifiedBy": classifier,
            "classificationTimestamp": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}",
            "classificationProbability": judged.probability.round(4).where(is_known),
            "observationTags": "verdict:" + judged.verdict,
        }
    )
    theirs = _frame(_observations(package))
    both = pd.concat([theirs[~theirs.observationID.isin(ours.observationID)], ours])
    with output_file(out) as scratch:
        write_csv(scratch, both.reindex(columns=list(dict.fromkeys([*COLUMNS, *theirs]))))


def _observations(package: Path) -> Table | None:
    file = package / "observations.csv"
    has_rows = file.is_file() and len(file.read_bytes().strip().splitlines()) > 1
    return read_table(file, ["observationID", "observationLevel"]) if has_rows else None


def _frame(table: Table | None) -> pd.DataFrame:
    return pd.DataFrame({name: table.cells(name) for name in table.header} if table else {"observationID": []})
