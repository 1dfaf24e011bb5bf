"""The JSON of MegaDetector, and that of SpeciesNet, which holds the same detections."""

from pathlib import Path
from typing import Any

from finegrain._util.errors import InputError
from finegrain.data.boxes.box import Annotation, BoxFile, Frame, from_extent, numbers, reading, stated_size

MEGADETECTOR, SPECIESNET = "MegaDetector", "SpeciesNet"
USUAL_CATEGORIES = {"1": "animal", "2": "person", "3": "vehicle"}
_PYTORCH_WILDLIFE_CATEGORIES = {"0": "animal", "1": "person", "2": "vehicle"}
_NAMES = 7
"""An id, five ranks down to the species, and the common name."""
_NO_SPECIES = ("blank", "no cv result", "human", "vehicle")


def detection_categories(document: dict[str, Any]) -> dict[str, str]:
    """PytorchWildlife may write no map, and counts from 0. It writes no format version either."""
    if written := document.get("detection_categories"):
        return {str(number): name for number, name in written.items()}
    return dict(USUAL_CATEGORIES if "format_version" in (document.get("info") or {}) else _PYTORCH_WILDLIFE_CATEGORIES)


def read_megadetector(path: Path, document: dict[str, Any], format_name: str = MEGADETECTOR) -> BoxFile:
    found = BoxFile(path, format_name, document=document)
    with reading(path, format_name):
        categories, images = detection_categories(document), list(document["images"])
        classes = {str(number): name for number, name in (document.get("classification_categories") or {}).items()}
    for number, image in enumerate(images, start=1):
        with reading(f"{path}: image {number}", format_name):
            frame, detections = str(image["file"]), list(image.get("detections") or [])
            found.frames[frame] = Frame(stated_size(image.get("width"), image.get("height")))
        for count, detection in enumerate(detections, start=1):
            with reading(place := f"{path}: detection {count} of {frame}", format_name):
                category = categories.get(str(detection["category"]), str(detection["category"]))
                best = max(detection.get("classifications") or [], key=lambda pair: float(pair[1]), default=None)
                name = classes.get(str(best[0]), str(best[0])) if best else category
                corners, (confidence,) = from_extent(detection["bbox"]), numbers([detection["conf"]])
            if max(corners) > 2:
                raise InputError(f"{place}: its bbox seems to be in pixels. This format has fractions of the frame.")
            dropped = _not_a_species(image, count) if format_name == SPECIESNET else ""
            found.boxes.append(Annotation(frame, corners, (name,), place, True, confidence, category, dropped))
    return found


def _not_a_species(image: dict[str, Any], count: int) -> str:
    """Say why nothing can be learnt from a frame's box with this number, if so."""
    if count > 1:
        return "SpeciesNet names only the first box of a frame"
    names = str(image.get("prediction") or "").split(";")
    is_species = names[-1] not in ("", *_NO_SPECIES) and (len(names) < _NAMES or bool(names[-2]))
    return "" if is_species else "SpeciesNet named no species, but a larger group or nothing"


def read_speciesnet(path: Path, document: dict[str, Any]) -> BoxFile:
    """It becomes MegaDetector's layout, with all its keys. A frame's species is that of its first box."""
    images, classes = [], dict[str, str]()
    for number, entry in enumerate(document["predictions"], start=1):
        with reading(f"{path}: prediction {number}", SPECIESNET):
            image = {"file": entry["filepath"]} | entry
            species = str(entry.get("prediction") or "")
            detections = [dict(detection) for detection in entry.get("detections") or []]
            for detection in detections[:1]:
                if str(detection["category"]) == "1" and species and species.split(";")[-1] not in _NO_SPECIES:
                    pair = classes.setdefault(species, str(len(classes))), float(entry.get("prediction_score") or 0)
                    detection["classifications"] = [list(pair)]
            if entry.get("failures") and "detections" not in entry:
                images.append(image | {"failure": ", ".join(entry["failures"]), "detections": None})
            else:
                images.append(image | {"detections": detections})
    converted = {key: value for key, value in document.items() if key != "predictions"} | {
        "detection_categories": USUAL_CATEGORIES,
        "classification_categories": {number: name.split(";")[-1] or name for name, number in classes.items()},
        "classification_category_descriptions": {number: name for name, number in classes.items()},
        "images": images,
    }
    return read_megadetector(path, converted, SPECIESNET)
