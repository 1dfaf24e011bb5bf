"""COCO: annotations, a detector's results, and COCO Camera Traps."""

import json
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Any

from finegrain._util.errors import InputError, listed
from finegrain._util.progress import log
from finegrain.data.boxes.box import (
    Annotation,
    BoxFile,
    Corners,
    Frame,
    around,
    from_extent,
    numbers,
    reading,
    rotated,
    stated_size,
    with_fractions_found,
)
from finegrain.data.lineage import Lineage

COCO = "COCO"
_PLACES = ("bbox", "bbox_relative", "poly", "segmentation", "rbox", "rbbox", "obb", "keypoints", "box", "points")
_WHOLE_FRAME = (0.0, 0.0, 1.0, 1.0)


def read_coco(path: Path, document: dict[str, Any]) -> BoxFile:
    with reading(path, COCO):
        images, names = {str(image["id"]): image for image in document["images"]}, _names(document["categories"])
        found = BoxFile(path, COCO, frames={image["file_name"]: _frame(image) for image in images.values()})
        annotations = list(document["annotations"])
    if len(images) < len(document["images"]):
        raise InputError(f"{path}: two of its `images` share an id. Give each its own.")
    if repeated := [
        name for name, count in Counter(image["file_name"] for image in images.values()).items() if count > 1
    ]:
        raise InputError(
            f"{path}: several of its `images` share the file_name {listed(repeated, 3)}, so their boxes cannot be "
            "placed. Put each one's folder into its name."
        )
    found.document = document
    boxed = {
        str(entry.get("image_id")) for entry in annotations if isinstance(entry, dict) and any(map(entry.get, _PLACES))
    }
    for number, entry in enumerate(annotations, start=1):
        with reading(place := f"{path}: annotation {number}", COCO):
            image, lineage = _listed(images, entry, "image_id"), _listed(names, entry, "category_id")
            confidence = numbers([entry["score"]])[0] if entry.get("score") is not None else None
            box = Annotation(image["file_name"], _WHOLE_FRAME, lineage, place, True, confidence)
            if any(map(entry.get, _PLACES)):
                crowd = "it holds a crowd" if entry.get("iscrowd") in (1, "1") else ""
                corners, in_fractions = _corners(entry)
                found.boxes.append(box._replace(corners=corners, in_fractions=in_fractions, dropped=crowd))
            elif lineage[-1].casefold() != "empty" and str(image["id"]) not in boxed:
                found.boxes.append(box)  # Camera Traps may label a frame as a whole.
    return with_fractions_found(found)


def _corners(entry: dict[str, Any]) -> tuple[Corners, bool]:
    """Read an entry's place, and whether that is in fractions. No field that changes it is passed over."""
    if turn := next((key for key in ("rotation", "angle", "theta") if entry.get(key)), None):
        raise ValueError(f"its `{turn}` may be in degrees or radians. Give the four corners as `poly`")
    if entry.get("poly"):
        return numbers(entry["poly"], 8), False
    if entry.get("bbox"):
        if (mode := entry.get("bbox_mode", 1)) not in (0, 1):
            raise ValueError(f"its bbox_mode is {mode}, and only 0 and 1 are read")
        upright = from_extent(entry["bbox"]) if mode else numbers(entry["bbox"], 4)
        return rotated(upright, float((entry.get("attributes") or {}).get("rotation") or 0)), False
    if entry.get("bbox_relative"):
        return from_extent(entry["bbox_relative"]), True
    if isinstance(polygons := entry.get("segmentation"), list) and polygons:
        return around(numbers(value for polygon in polygons for value in polygon)), False
    raise ValueError(f"it has {listed(key for key in _PLACES if entry.get(key))}, but no `bbox`")


def read_coco_results(path: Path, results: list[Any], folders: Sequence[Path]) -> BoxFile:
    """Results have only ids. Their names come from the annotation file, which lies in one of the `folders`."""
    with reading(path, "COCO results"):
        ids = {str(entry["image_id"]) for entry in results}
    companions = _companions(path, ids, folders)
    tables = [({str(i["id"]): i["file_name"] for i in d["images"]}, d["categories"]) for d in companions.values()]
    if any(table != tables[0] for table in tables):
        raise InputError(
            f"{path}: these results fit several annotation files, {listed(companions)}, so it is ambiguous which "
            "frames they mean. Put them in a folder with the right one alone."
        )
    if companions:
        document = next(iter(companions.values()))
        stems = {str(image["id"]): PurePath(image["file_name"]).stem for image in document["images"]}
        # Ultralytics makes its ids of the files' numbers. Where it names the file too, the name is right.
        if all(PurePath(entry.get("file_name") or "").stem in ("", stems[str(entry["image_id"])]) for entry in results):
            return read_coco(path, document | {"annotations": results})
    with reading(path, "COCO results"):
        names = {str(entry["image_id"]): entry.get("file_name") or str(entry["image_id"]) for entry in results}
        categories = [{"id": number, "name": number} for number in {str(entry["category_id"]) for entry in results}]
    categories = tables[0][1] if tables else categories
    if any(name.isdecimal() for name in names.values()):
        log.warning(
            "%s: no COCO annotation file lies beside these results, so each image_id is taken for the name of a "
            "frame. If it is not, put that file beside them.",
            path,
        )
    images = [{"id": number, "file_name": name} for number, name in names.items()]
    return read_coco(path, {"images": images, "categories": categories, "annotations": results})


def _companions(path: Path, ids: set[str], folders: Sequence[Path]) -> dict[Path, dict[str, Any]]:
    for folder in folders:
        found = {}
        for file in sorted(set(folder.glob("*.json")) - {path}):
            with suppress(ValueError, KeyError, TypeError, OSError, RecursionError):
                document = json.loads(file.read_bytes())
                if document["categories"] and ids <= {str(i["id"]) for i in document["images"] if i["file_name"]}:
                    found[file] = document
        if found:
            return found
    return {}


def _listed(known: dict[str, Any], entry: dict[str, Any], key: str) -> Any:
    if str(entry[key]) not in known:
        raise ValueError(f"its {key} {entry[key]} is not listed")
    return known[str(entry[key])]


def _frame(image: dict[str, Any]) -> Frame:
    group, site = (str(image[key]) if image.get(key) is not None else "" for key in ("seq_id", "location"))
    return Frame(stated_size(image.get("width"), image.get("height")), group, site)


def _names(categories: list[dict[str, Any]]) -> dict[str, Lineage]:
    """Supercategories are a level if every class has one, and they part the classes without repeating them."""
    pairs = {str(c["id"]): (str(c.get("supercategory") or ""), str(c["name"])) for c in categories}
    above = {parent for parent, _ in pairs.values()}
    is_level = 1 < len(above) < len(pairs) and not {name.casefold() for name in above} & {"", "none"}
    return {number: pair if is_level else pair[1:] for number, pair in pairs.items()}


def is_coco_file(file: Path) -> bool:
    with suppress(ValueError, OSError, RecursionError):
        document = json.loads(file.read_bytes())
        return isinstance(document, dict) and {"images", "annotations", "categories"} <= document.keys()
    return False


def read_coco_parts(folder: Path, files: Sequence[Path]) -> BoxFile:
    """Join the files of a dataset's partitions. One that lies among its pictures names them from its own folder."""
    found = BoxFile(folder, COCO, document={"images": []})
    for file in files:
        part, beside = read_coco(file, json.loads(file.read_bytes())), file.parent.relative_to(folder)
        names = {name: (beside / name).as_posix() if (file.parent / name).is_file() else name for name in part.frames}
        if twice := found.frames.keys() & names.values():
            raise InputError(
                f"{folder}: it is ambiguous which boxes are meant, as several of {listed(files, 4)} list "
                f"{listed(sorted(twice), 2)}. Pass one file as --boxes."
            )
        found.frames |= {names[name]: frame for name, frame in part.frames.items()}
        found.boxes += [box._replace(frame=names[box.frame]) for box in part.boxes]
    return found
