"""Recognising a box format."""

import json
from collections.abc import Sequence
from pathlib import Path

from finegrain._util.errors import InputError, listed
from finegrain._util.io import read_text
from finegrain._util.paths import SUFFIXES
from finegrain._util.tables import TABLE_INPUTS
from finegrain.data.boxes.box import BoxFile
from finegrain.data.boxes.coco import is_coco_file, read_coco, read_coco_parts, read_coco_results
from finegrain.data.boxes.dota import is_dota, read_dota
from finegrain.data.boxes.label_studio import is_label_studio, read_label_studio
from finegrain.data.boxes.megadetector import read_megadetector, read_speciesnet
from finegrain.data.boxes.table import read_box_table
from finegrain.data.boxes.voc import read_voc
from finegrain.data.boxes.yolo import NAME_LISTS, dataset_folders, is_data_file, read_yolo
from finegrain.data.finding import files_below

FORMATS = "COCO, YOLO, Pascal VOC, DOTA, MegaDetector, SpeciesNet or Label Studio JSON, or a table"
LABEL_FOLDERS = {"labels", "labeltxt", "annotations"}
PICTURE_FOLDERS = {"images", "jpegimages"}
_PICTURE_LISTS = ("train.txt", "val.txt", "valid.txt", "validation.txt", "test.txt", "trainval.txt", "default.txt")


def read_boxes(path: Path, frame_folders: Sequence[Path] = (), levels: Sequence[str] = ()) -> BoxFile:
    """A file or a folder of files. Names of classes may lie by the frames. `levels` are a table's label columns."""
    if not path.exists():
        raise InputError(f"{path}: there is no such file or folder of boxes. Check the path.")
    folder = path if path.is_dir() else path.parent
    if path.is_dir() or is_data_file(path):
        data_file = next((file for file in (path, path / "data.yaml") if is_data_file(file)), None)
        root, label_folders = dataset_folders(data_file) if data_file else (folder, [])
        if files := [file for own in label_folders for file in files_below(own) if _may_hold_boxes(file)]:
            folder = root
        files = files or _box_files(folder)
    elif path.suffix.lower() in (".json", ".xml", ".txt", *TABLE_INPUTS):
        files = [path]
    else:
        raise InputError(f"{path}: this is no file of boxes that finegrain reads. Give {FORMATS}.")
    suffix, folders = files[0].suffix.lower(), [folder, *frame_folders]
    if suffix == ".json":
        return read_coco_parts(folder, files) if files[1:] else _read_json(files[0], folders)
    if suffix in TABLE_INPUTS:
        return read_box_table(files[0], levels)
    names = [file.absolute().with_suffix("").as_posix() for file in files]
    names = [name.removeprefix(_top_of(folder).as_posix()).lstrip("/") for name in names]
    if suffix == ".xml":
        return read_voc(path, files, names)
    firsts = ((file, line) for file in files for line in read_text(file).strip().splitlines()[:1])
    file, line = next(firsts, (files[0], ""))
    if is_dota(file, line):
        return read_dota(path, files, names)
    if files == [path] and any(separator in line for separator in ",;\t") and not line[:1].isdecimal():
        return read_box_table(path, levels)
    return read_yolo(path, files, names, folders)


def boxes_in(path: Path) -> Path | None:
    """The boxes, if this is a detection dataset's YAML, JSON or folder, given where labelled pictures were expected."""
    if not path.is_dir():
        return path if is_data_file(path) or (path.suffix.lower() in (".json", ".xml") and path.is_file()) else None
    inside = {entry.name.casefold() for pattern in ("*/", "*/*/") for entry in path.glob(pattern) if entry.is_dir()}
    if inside & LABEL_FOLDERS and inside & PICTURE_FOLDERS:
        return path
    exports = (file for pattern in ("*.json", "*/_annotations.coco.json") for file in path.glob(pattern))
    return path if (path / "obj.data").is_file() or any(map(is_coco_file, exports)) else None


def frames_beside(boxes: Path) -> Path:
    """The nearest folder, from that of the boxes upwards, that holds pictures."""
    folder = dataset_folders(boxes)[0] if is_data_file(boxes) else boxes if boxes.is_dir() else boxes.parent
    for place in (folder, _top_of(folder)):
        if any(file.suffix.lower() in SUFFIXES for file in files_below(place)):
            return place
    raise InputError(f"{boxes}: no frames lie beside it. Name their folder first, and pass this as --boxes.")


def _top_of(folder: Path) -> Path:
    folder = folder.absolute()
    tops = (place.parent for place in (folder, folder.parent) if place.name.casefold() in LABEL_FOLDERS)
    return next(tops, folder)


def _may_hold_boxes(file: Path) -> bool:
    name = file.name.casefold()
    if file.suffix.lower() not in (".txt", ".xml", ".json", *TABLE_INPUTS) or name.startswith(
        ("readme", "license", "notes.")
    ):
        return False
    return file.name not in NAME_LISTS and not (
        name in _PICTURE_LISTS and read_text(file).strip().lower().endswith(tuple(SUFFIXES))
    )


def _box_files(folder: Path) -> list[Path]:
    """List the files of the one format that the folder holds."""
    files = list(filter(_may_hold_boxes, files_below(folder)))
    inside = [file for file in files if LABEL_FOLDERS & {part.casefold() for part in file.relative_to(folder).parts}]
    files = inside or files
    kinds = {file.suffix.lower() if file.suffix.lower() in (".txt", ".xml") else file: file for file in files}
    if not files:
        raise InputError(f"{folder}: this folder holds no boxes. Give {FORMATS}.")
    if len(kinds) > 1 and not all(file.suffix.lower() == ".json" and is_coco_file(file) for file in files):
        raise InputError(
            f"{folder}: it is ambiguous which boxes are meant, as it holds {listed(kinds.values(), 4)}. Pass one "
            "file, or a folder of one format, as --boxes."
        )
    return files


def _read_json(path: Path, folders: Sequence[Path]) -> BoxFile:
    try:
        document = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: this is not valid JSON ({error}). Restore it, or export it again.") from error
    if is_label_studio(document):
        return read_label_studio(path, document)
    if isinstance(document, list) and all(isinstance(entry, dict) and "image_id" in entry for entry in document[:1]):
        return read_coco_results(path, document, folders)
    keys = document.keys() if isinstance(document, dict) else set()
    if {"images", "annotations"} <= keys:
        return read_coco(path, document)
    if "predictions" in keys and isinstance(document["predictions"], list):
        return read_speciesnet(path, document)
    if "images" in keys and "categories" not in keys:
        return read_megadetector(path, document)
    raise InputError(
        f"{path}: this JSON holds no boxes that finegrain reads. COCO has `images` and `annotations`, MegaDetector "
        "`images` with `detections`, and SpeciesNet `predictions`. Export it as one of those."
    )
