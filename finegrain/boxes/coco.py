"""COCO: annotations, a detector's results, and COCO Camera Traps."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from finegrain.boxes.box import Annotation, BoxFile, Frame, from_extent, numbers, reading, stated_size
from finegrain.config.lineage import Lineage
from finegrain.runtime.errors import InputError, listed
from finegrain.runtime.progress import log

COCO = "COCO"
_WHOLE_FRAME = (0.0, 0.0, 1.0, 1.0)


def read_coco(path: Path, document: dict[str, Any]) -> BoxFile:
    with reading(path, COCO):
        images, names = {str(image["id"]): image for image in document["images"]}, _names(document["categories"])
        found = BoxFile(path, COCO, frames={image["file_name"]: _frame(image) for image in images.values()})
        annotations = list(document["annotations"])
    if len(images) < len(document["images"]):
        raise InputError(f"{path}: two of its `images` share an id. Give each its own.")
    found.document = document
    boxed = {str(entry.get("image_id")) for entry in annotations if isinstance(entry, dict) and entry.get("bbox")}
    for number, entry in enumerate(annotations, start=1):
        with reading(place := f"{path}: annotation {number}", COCO):
            image, lineage = _listed(images, entry, "image_id"), _listed(names, entry, "category_id")
            confidence = numbers([entry["score"]])[0] if entry.get("score") is not None else None
            box = Annotation(image["file_name"], _WHOLE_FRAME, lineage, place, True, confidence)
            if entry.get("bbox"):
                crowd = "it holds a crowd" if entry.get("iscrowd") in (1, "1") else ""
                found.boxes.append(box._replace(corners=from_extent(entry["bbox"]), in_fractions=False, dropped=crowd))
            elif lineage[-1].casefold() != "empty" and str(image["id"]) not in boxed:
                found.boxes.append(box)  # Camera Traps may label a frame as a whole.
    return found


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
        return read_coco(path, next(iter(companions.values())) | {"annotations": results})
    with reading(path, "COCO results"):
        names = {str(entry["image_id"]): entry.get("file_name") or str(entry["image_id"]) for entry in results}
        categories = [{"id": number, "name": number} for number in {str(entry["category_id"]) for entry in results}]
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
