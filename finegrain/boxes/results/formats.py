"""Choosing the format of results, and writing them."""

import json
from pathlib import Path

from finegrain.boxes.megadetector import MEGADETECTOR, SPECIESNET
from finegrain.boxes.placing import PlacedBoxes
from finegrain.boxes.results.coco import as_coco
from finegrain.boxes.results.judged import JudgedBoxes
from finegrain.boxes.results.label_studio import as_label_studio
from finegrain.boxes.results.megadetector import as_megadetector
from finegrain.files.folders import check_writable
from finegrain.files.table_output import check_table_output
from finegrain.files.written import output_file
from finegrain.runtime.atomic import write_text
from finegrain.runtime.errors import InputError, suggest
from finegrain.runtime.paths import PathLike

CSV = "csv"
_WRITERS = {"megadetector": as_megadetector, "coco": as_coco, "label-studio": as_label_studio}
_MARK = "finegrain: "


def chosen_format(given: str | None, out: PathLike | None, placed: PlacedBoxes | None) -> str:
    """By default a table. But verdicts on boxes, in a file named .json, are MegaDetector's if they came so, or COCO."""
    if given is not None and given not in (CSV, *_WRITERS):
        raise InputError(f"--format: there is no '{given}'. {suggest(given, [CSV, *_WRITERS])}")
    if given is None and placed and out is not None and Path(out).suffix.lower() == ".json":
        return "megadetector" if placed.file.format in (MEGADETECTOR, SPECIESNET) else "coco"
    return given or CSV


def check_results(path: Path, format_name: str, boxes: PathLike | None, rows: int) -> None:
    """Refuse a name that does not suit the format, and any file but unchanged verdicts of finegrain's."""
    check_writable(path.parent)
    if path.is_dir():
        example = "verdicts.csv" if format_name == CSV else "verdicts.json"
        raise InputError(f"{path}: this is a folder. Name a file for --out, such as {example}.")
    if boxes is not None and path.resolve() == Path(boxes).resolve():
        raise InputError(f"{path}: the boxes are read from this file. Choose another --out.")
    if format_name != CSV and path.suffix.lower() not in (".json", ""):
        raise InputError(f"{path}: the format {format_name} is JSON. Name the file {path.stem}.json.")
    check_table_output(path, rows)


def write_results(path: Path, format_name: str, judged: JudgedBoxes, detector_name: str) -> None:
    with output_file(path) as scratch:
        write_text(scratch, json.dumps(_WRITERS[format_name](judged, _MARK + detector_name), indent=1) + "\n")
