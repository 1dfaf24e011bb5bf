"""MegaDetector JSON, as Timelapse opens it."""

from copy import deepcopy
from datetime import datetime
from typing import Any

from finegrain.boxes.megadetector import MEGADETECTOR, SPECIESNET, detection_categories
from finegrain.boxes.placing import mirrored
from finegrain.boxes.results.judged import JudgedBoxes, Verdict
from finegrain.files.frames import Header

_OLDEST_VALID = 1.3


def as_megadetector(judged: JudgedBoxes, classifier: str) -> dict[str, Any]:
    """What came in this format is kept. A verdict goes before any earlier classification: Timelapse reads the first."""
    file = judged.placed.file
    document, verdicts = (deepcopy(file.document), judged.verdicts)
    if file.format not in (MEGADETECTOR, SPECIESNET):
        document, verdicts = _new_document(judged)
    document["detection_categories"] = kinds = detection_categories(document)
    numbers = _add_categories(document, judged)
    document["info"] = info = dict(document.get("info") or {})
    info |= {"classifier": classifier, "classification_completion_time": f"{datetime.now():%Y-%m-%d %H:%M:%S}"}
    if earlier := ((file.document or {}).get("info") or {}).get("classifier"):
        info |= {"classifier": earlier, "finegrain": classifier}
    version = str(info.get("format_version", ""))
    is_valid = version.replace(".", "", 1).isdecimal() and float(version) >= _OLDEST_VALID
    info["format_version"] = version if is_valid else str(_OLDEST_VALID)  # Later ones ask more of videos.

    for image in document["images"]:
        image["detections"] = (
            None if image.get("failure") and not image.get("detections") else image.get("detections") or []
        )
    detections = (detection for image in document["images"] for detection in image["detections"] or [])
    for detection, verdict in zip(detections, verdicts, strict=True):
        detection |= {"category": str(detection["category"]), "conf": float(detection["conf"])}
        kinds.setdefault(detection["category"], detection["category"])
        older = [[str(number), *rest] for number, *rest in detection.get("classifications") or []]
        for number, *_ in older:
            _list_category(document, number, number, number)
        if verdict:
            number = numbers[verdict.category]
            older = sorted((pair for pair in older if pair[0] != number), key=lambda pair: -float(pair[1]))
            detection |= {"classifications": [[number, verdict.confidence], *older], "finegrain": verdict.details()}
        elif older:
            detection["classifications"] = older
    return document


def _add_categories(document: dict[str, Any], judged: JudgedBoxes) -> dict[str, str]:
    """Returns their ids, which come after all that are in use."""
    names = {str(number): name for number, name in (document.get("classification_categories") or {}).items()}
    descriptions = names | (document.get("classification_category_descriptions") or {})
    document |= {
        "classification_categories": names,
        "classification_category_descriptions": {n: descriptions[n] for n in names},
    }
    detections = (detection for image in document["images"] for detection in image.get("detections") or [])
    used = [*names, *(str(pair[0]) for detection in detections for pair in detection.get("classifications") or [])]
    start = 1 + max((int(number) for number in used if number.isdecimal()), default=-1)
    numbers = {name: str(number) for number, name in enumerate(judged.categories, start)}
    for name, lineage in judged.categories.items():
        _list_category(document, numbers[name], name, ";".join(lineage))
    return numbers


def _list_category(document: dict[str, Any], number: str, name: str, description: str) -> None:
    document["classification_categories"].setdefault(number, name)
    document["classification_category_descriptions"].setdefault(number, description)


def _new_document(judged: JudgedBoxes) -> tuple[dict[str, Any], list[Verdict | None]]:
    placed, frames, kinds = judged.placed, judged.by_frame(), dict[str, str]()
    images, verdicts = list[dict[str, Any]](), []
    for path, name in placed.pictures.items():
        header, detections = placed.headers.get(path), []
        for box, verdict in frames.get(path, []):
            assert isinstance(header, Header)
            left, top, width, height = judged.extent(box)
            corners = (
                left / header.width,
                top / header.height,
                (left + width) / header.width,
                (top + height) / header.height,
            )
            x0, y0, x1, y1 = mirrored(corners, header.turn)
            confidence, kind = box.annotation.confidence, box.annotation.kind or "object"
            # Timelapse refuses a file whose first classification is named like a kind of detection.
            number = kinds.setdefault(f"{kind} (box)" if kind == "novel" else kind, str(len(kinds) + 1))
            bbox = [round(value, 7) for value in (x0, y0, x1 - x0, y1 - y0)]
            detections.append({"category": number, "conf": 1.0 if confidence is None else confidence, "bbox": bbox})
            verdicts.append(verdict)
        failure = {"failure": header} if isinstance(header, str) else {}
        images.append({"file": name, "detections": detections, **failure})
    categories = {number: kind for kind, number in kinds.items()} or {"1": "object"}
    return {"info": {"format_version": "1.6"}, "detection_categories": categories, "images": images}, verdicts
