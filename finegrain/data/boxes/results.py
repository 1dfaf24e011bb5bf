"""Writing verdicts on boxes as MegaDetector, COCO or Label Studio JSON."""

import json
from collections import defaultdict
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import pandas as pd

from finegrain._util.errors import InputError, suggest
from finegrain._util.io import write_text
from finegrain._util.outputs import check_writable, output_file
from finegrain._util.paths import PathLike
from finegrain._util.table_output import check_table_output
from finegrain.data.boxes.box import clipped, extent_of
from finegrain.data.boxes.coco import COCO
from finegrain.data.boxes.megadetector import MEGADETECTOR, SPECIESNET, detection_categories
from finegrain.data.boxes.placing import PlacedBox, PlacedBoxes, mirrored
from finegrain.data.frames import Header
from finegrain.data.lineage import Lineage, path_of

UNKNOWN = ("novel", "foreign")
LEAST_CONFIDENCE = 0.05
"""Timelapse drops a classification below 0.03."""


class Verdict(NamedTuple):
    verdict: str
    category: str
    """The name of a known class, or `novel` or `foreign`."""
    confidence: float
    answer: str
    nearest: str
    p_value: float

    def details(self) -> dict[str, Any]:
        return {"verdict": self.verdict, "answer": self.answer, "nearest": self.nearest, "p_value": self.p_value}


@dataclass(frozen=True)
class JudgedBoxes:
    placed: PlacedBoxes
    verdicts: Sequence[Verdict | None]
    """One for each box. None if it was passed over, or has an error."""
    categories: dict[str, Lineage]

    def by_frame(self) -> dict[Path, list[tuple[PlacedBox, Verdict | None]]]:
        """Each frame that could be read, with its boxes that have an area."""
        found = defaultdict(list)
        for box, verdict in zip(self.placed.boxes, self.verdicts, strict=True):
            if not box.error:
                found[box.path].append((box, verdict))
        return {path: found[path] for path in self.placed.headers if self.placed.size_of(path)}

    def extent(self, box: PlacedBox) -> tuple[int, int, int, int]:
        size = self.placed.size_of(box.path)
        assert box.box and size
        return extent_of(clipped(box.box, *size))


def category_names(classes: Sequence[Lineage]) -> dict[str, Lineage]:
    """`novel`, `foreign` and the classes. A class whose name is not its alone goes by its whole path."""
    leaves = pd.Series([*UNKNOWN, *(lineage[-1] for lineage in classes)]).value_counts()
    names = {lineage: lineage[-1] if leaves[lineage[-1]] == 1 else path_of(lineage) for lineage in classes}
    known = {f"{name} (known)" if name in UNKNOWN else name: lineage for lineage, name in names.items()}
    return {name: (name,) for name in UNKNOWN} | known


def verdicts_of(table: pd.DataFrame, confidences: Sequence[float], classes: Sequence[Lineage]) -> list[Verdict | None]:
    names = {path_of(lineage): name for name, lineage in list(category_names(classes).items())[len(UNKNOWN) :]}

    def verdict_of(row: Any, confidence: float) -> Verdict:
        category = names[row.lineage] if row.verdict == "known" else row.verdict
        confidence = round(max(float(confidence), LEAST_CONFIDENCE), 4)
        return Verdict(row.verdict, category, confidence, row.answer, row.nearest, round(float(row.p_value), 6))

    rows = zip(table.itertuples(), confidences, strict=True)
    return [verdict_of(row, confidence) if row.verdict else None for row, confidence in rows]


def judged_boxes(placed: PlacedBoxes, table: pd.DataFrame, confidences: Any, classes: Sequence[Lineage]) -> JudgedBoxes:
    return JudgedBoxes(placed, verdicts_of(table, confidences, classes), category_names(classes))


def as_coco(judged: JudgedBoxes, classifier: str) -> dict[str, Any]:
    """A box that was passed over keeps its own category. COCO's frames keep their ids, and all else."""
    placed = judged.placed
    categories = {
        name: {"id": number, "name": name, "supercategory": lineage[max(0, len(lineage) - 2)]}
        for number, (name, lineage) in enumerate(judged.categories.items(), start=1)
    }
    theirs = placed.file.document["images"] if placed.file.format == COCO else []
    given = {placed.matches.get(image["file_name"]): image for image in theirs}
    images, annotations = [], list[dict[str, Any]]()
    for number, (path, boxes) in enumerate(judged.by_frame().items(), start=1):
        width, height = placed.size_of(path) or (0, 0)
        image = given.get(path, {"id": number, "file_name": placed.pictures[path]})
        images.append(image | {"width": width, "height": height})
        for box, verdict in boxes:
            name, bbox = verdict.category if verdict else box.annotation.kind or "object", list(judged.extent(box))
            category = categories.setdefault(name, {"id": len(categories) + 1, "name": name, "supercategory": name})
            found = box.annotation.confidence
            entry = {"id": len(annotations) + 1, "image_id": image["id"], "category_id": category["id"], "bbox": bbox}
            entry |= {"area": bbox[2] * bbox[3], "iscrowd": 0, "score": 1.0 if found is None else found}
            if box.box and len(box.box) == 8:
                entry["segmentation"] = [list(box.box)]
            if verdict:
                details = verdict.details() | {"box_category": box.annotation.kind, "box_confidence": found}
                entry |= {"score": verdict.confidence, "finegrain": details}
            annotations.append(entry)
    listed = list(categories.values())
    return {"info": {"description": classifier}, "images": images, "categories": listed, "annotations": annotations}


LOCAL_FILES = "/data/local-files/?d="


def as_label_studio(judged: JudgedBoxes, classifier: str) -> list[dict[str, Any]]:
    tasks = []
    for path, boxes in judged.by_frame().items():
        size, regions = judged.placed.size_of(path) or (1, 1), list[dict[str, Any]]()
        for box, verdict in boxes:
            found = box.annotation
            name, score = (verdict.category, verdict.confidence) if verdict else (found.kind, found.confidence)
            region = rectangle(judged.extent(box), size, name or "object", 1.0 if score is None else score)
            regions.append({"id": f"box{len(regions) + 1}", "from_name": "label", "to_name": "image"} | region)
        data = {"image": LOCAL_FILES + quote(judged.placed.pictures[path], errors="surrogateescape")}
        tasks.append({"data": data, "predictions": [prediction(regions, classifier)]})
    return tasks


def rectangle(extent: Sequence[float], size: tuple[int, int], name: str, score: float) -> dict[str, Any]:
    percents = (100 * value / side for value, side in zip(extent, size * 2, strict=True))
    value = dict(zip(("x", "y", "width", "height"), percents, strict=True)) | {"rotation": 0, "rectanglelabels": [name]}
    sizes = {"original_width": size[0], "original_height": size[1], "image_rotation": 0}
    return {"type": "rectanglelabels", **sizes, "value": value, "score": score}


def prediction(regions: list[dict[str, Any]], classifier: str) -> dict[str, Any]:
    """Its score is that of its least sure region, so that sorting by it brings the doubtful frames first."""
    score = min((region["score"] for region in regions), default=1.0)
    return {"model_version": classifier, "score": score, "result": regions}


_OLDEST_VALID = 1.3


def as_megadetector(judged: JudgedBoxes, classifier: str) -> dict[str, Any]:
    """What came in this format is kept. The verdict leads a detection's classifications, which readers rely on."""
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
            older.sort(key=lambda pair: -float(pair[1]))
            # The format wants falling confidences, so earlier ones that would outrank the verdict stand apart.
            surer = [pair for pair in older if float(pair[1]) >= verdict.confidence]
            details = verdict.details() | ({"earlier_classifications": surer} if surer else {})
            detection |= {"classifications": [[number, verdict.confidence], *older[len(surer) :]], "finegrain": details}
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


CSV, ECOTAXA, CAMTRAP_DP, FOLDERS = "csv", "ecotaxa", "camtrap-dp", "folders"
OF_WHOLE_PICTURES = (ECOTAXA, CAMTRAP_DP, FOLDERS)
_WRITERS = {"megadetector": as_megadetector, "coco": as_coco, "label-studio": as_label_studio}
_MARK = "finegrain: "


def chosen_format(given: str | None, out: PathLike | None, placed: PlacedBoxes | None) -> str:
    """By default a table. But verdicts on boxes, in a file named .json, are MegaDetector's if they came so, or COCO."""
    if given is not None and given not in (CSV, *_WRITERS, *OF_WHOLE_PICTURES):
        raise InputError(f"--format: there is no '{given}'. {suggest(given, [CSV, *_WRITERS, *OF_WHOLE_PICTURES])}")
    if given is None and placed and out is not None and Path(out).suffix.lower() == ".json":
        return "megadetector" if placed.file.format in (MEGADETECTOR, SPECIESNET) else "coco"
    return given or CSV


def check_results(path: Path, format_name: str, boxes: PathLike | None, rows: int) -> None:
    """Refuse a name that does not suit the format, and any file but unchanged verdicts of finegrain's."""
    check_writable(path.parent)
    if path.is_dir():
        example = "verdicts.json" if format_name in _WRITERS else "verdicts.csv"
        raise InputError(f"{path}: this is a folder. Name a file for --out, such as {example}.")
    if boxes is not None and path.resolve() == Path(boxes).resolve():
        raise InputError(f"{path}: the boxes are read from this file. Choose another --out.")
    if format_name in _WRITERS and path.suffix.lower() not in (".json", ""):
        raise InputError(f"{path}: the format {format_name} is JSON. Name the file {path.stem}.json.")
    check_table_output(path, rows)


def write_results(path: Path, format_name: str, judged: JudgedBoxes, detector_name: str) -> None:
    with output_file(path) as scratch:
        write_text(scratch, json.dumps(_WRITERS[format_name](judged, _MARK + detector_name), indent=1) + "\n")
