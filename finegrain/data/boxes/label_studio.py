"""Label Studio's own JSON export, and its rectangles."""

import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from finegrain.data.boxes.box import Annotation, BoxFile, Corners, Frame, from_extent, numbers, reading
from finegrain.data.decode import Box
from finegrain.data.lineage import UNCONFIRMED

_FORMAT = "Label Studio JSON"
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")
_OTHER_SHAPES = ("polygonlabels", "ellipselabels", "brushlabels", "polygon", "ellipse", "brush")


def is_label_studio(document: Any) -> bool:
    return isinstance(document, list) and bool(document) and isinstance(document[0], dict) and "data" in document[0]


def read_label_studio(path: Path, tasks: list[Any]) -> BoxFile:
    """Read each task's last annotation. A task with none gives its last prediction, from which nothing is learnt."""
    found = BoxFile(path, _FORMAT)
    for number, task in enumerate(tasks, start=1):
        with reading(place := f"{path}: task {task.get('id', number) if isinstance(task, dict) else number}", _FORMAT):
            name, alias = _picture_names(task["data"])
            found.frames[name] = Frame(alias=alias)
            human = [entry for entry in task.get("annotations") or [] if not entry.get("was_cancelled")]
            guesses = [entry for entry in task.get("predictions") or [] if isinstance(entry, dict)]
            for entry in (human or guesses)[-1:]:
                found.boxes += [
                    Annotation(name, corners, (label,), place, len(corners) == 4, dropped="" if human else UNCONFIRMED)
                    for corners, label in _regions(entry["result"])
                ]
    return found


def _picture_names(data: dict[str, Any]) -> tuple[str, str]:
    """The file as Label Studio calls it; and for an upload, as it was called before."""
    texts = [value for value in data.values() if isinstance(value, str) and "/" in value]
    address = urlsplit(data["image"] if "image" in data else texts[0])
    name = parse_qs(address.query).get("d", [unquote(address.path).lstrip("/")])[0]
    return name, _UPLOAD_PREFIX.sub("", name.rpartition("/")[2])


def _regions(results: list[dict[str, Any]]) -> Iterator[tuple[Corners, str]]:
    """Upright boxes are in fractions, and turned ones in pixels. A choice with no rectangle names the whole picture."""
    if shape := next((result["type"] for result in results if result["type"] in _OTHER_SHAPES), None):
        raise ValueError(f"it has a region of type {shape}, and only rectangles are read")
    rectangles = [result for result in results if result["type"] in ("rectanglelabels", "rectangle")]
    for region in rectangles:
        value, parts = region["value"], [result for result in results if result.get("id") == region.get("id")]
        labels = value.get("rectanglelabels") or _labels(parts) or ["object"]
        if region.get("image_rotation"):
            raise ValueError("it was drawn on a turned picture")
        if value.get("rotation"):
            yield rectangle_box(value, region["original_width"], region["original_height"]), labels[0]
        else:
            yield from_extent(value[key] / 100 for key in ("x", "y", "width", "height")), labels[0]
    if not rectangles and (labels := _labels(results)):
        if labels[1:]:
            raise ValueError("it has several choices, and a picture has one class")
        yield (0.0, 0.0, 1.0, 1.0), labels[0]


def _labels(results: list[dict[str, Any]]) -> list[str]:
    return [label for result in results for key in ("labels", "choices") for label in result["value"].get(key, ())]


def rectangle_box(value: dict[str, Any], frame_width: int, frame_height: int) -> Box:
    """A rectangle is in percent, and turns clockwise about its top left corner."""
    x, y, width, height, degrees = numbers(
        [*(value[k] for k in ("x", "y", "width", "height")), value.get("rotation") or 0]
    )
    x, width, y, height = x * frame_width, width * frame_width, y * frame_height, height * frame_height
    cosine, sine = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    steps = [(0, 0), (width, 0), (width, height), (0, height)] if degrees else [(0, 0), (width, height)]
    corners = ((x + along * cosine - down * sine, y + along * sine + down * cosine) for along, down in steps)
    return tuple(round(number / 100) for corner in corners for number in corner)
