"""A Label Studio model backend: it names a task's boxes, or else its whole picture."""

import asyncio
import math
from typing import Any, NamedTuple
from xml.etree.ElementTree import ParseError

from defusedxml import ElementTree
from fastapi import HTTPException

from finegrain.data.arguments import picture_set
from finegrain.data.boxes.box import numbers, reading
from finegrain.data.boxes.results import Verdict, prediction, rectangle
from finegrain.data.decode import Box, PictureError
from finegrain.data.frames import header_of
from finegrain.serving.batching import Batcher
from finegrain.serving.limits import FILES, Limits
from finegrain.serving.task_pictures import TaskPictures

_FORMAT = "Label Studio JSON"
SCHEMA = {
    "type": "object",
    "required": ["tasks"],
    "properties": {"tasks": {"type": "array", "items": {"type": "object"}}, "label_config": {"type": "string"}},
}


class Tags(NamedTuple):
    """What a project's labelling configuration calls its parts."""

    from_name: str = "label"
    to_name: str = "image"
    data_key: str = "image"
    has_choices: bool = False


class _Task(NamedTuple):
    content: bytes
    size: tuple[int, int]
    regions: list[dict[str, Any]]
    error: str = ""


def tags_of(configuration: str | None) -> Tags | None:
    if not configuration:
        return None
    try:
        root = ElementTree.fromstring(configuration)
    except (ParseError, ValueError, TypeError) as error:
        raise HTTPException(422, f"The labelling configuration is not plain, valid XML ({error}).") from error
    images = {image.get("name"): image.get("value", "").lstrip("$") for image in root.iter("Image")}
    for control in (*root.iter("RectangleLabels"), *root.iter("Choices")):
        if (to_name := control.get("toName")) in images:
            return Tags(control.get("name", ""), to_name, images[to_name], control.tag == "Choices")
    raise HTTPException(422, "The labelling configuration needs an <Image> with <RectangleLabels> or <Choices>.")


class Backend:
    def __init__(self, batcher: Batcher, limits: Limits, pictures: TaskPictures, version: str) -> None:
        self._batcher, self._limits, self._pictures, self.version = batcher, limits, pictures, version
        self._tags = Tags()

    def set_up(self, body: Any) -> dict[str, Any]:
        with reading("The request", _FORMAT):
            self._tags = tags_of(body.get("schema")) or self._tags
        return {"model_version": self.version}

    async def predict(self, body: Any) -> dict[str, Any]:
        with reading("The request", _FORMAT):
            tags = tags_of(body.get("label_config")) or self._tags
            tasks = await asyncio.to_thread(self._opened, list(body["tasks"]), tags)
            pictures = [_boxes_of(task) for task in tasks]
        frames = [number for number, boxes in enumerate(pictures) for _ in boxes]
        boxes = [box for some in pictures for box in some]
        images = picture_set([task.content for task in tasks], self._batcher.detector.reading(), frames, boxes)
        await asyncio.to_thread(self._limits.check_work, images)
        answer = await self._batcher.judge(images, True)
        found, results = iter(zip(answer.verdicts, answer.rows, strict=True)), []
        for task, some in zip(tasks, pictures, strict=True):
            judged = [next(found) for _ in some]
            drawn = task.regions or [{}]
            pairs = zip(drawn, (verdict for verdict, _ in judged), strict=False)
            regions = [_region(task, region, verdict, tags) for region, verdict in pairs if verdict]
            error = task.error or next((row["error"] for _, row in judged if row["error"]), "")
            results.append(prediction(regions, self.version) | ({"error": error, "score": 0.0} if error else {}))
        return {"results": results, "model_version": self.version}

    def _opened(self, tasks: list[Any], tags: Tags) -> list[_Task]:
        if len(tasks) > FILES:
            raise HTTPException(413, f"A request may have {FILES} tasks. Send fewer at once.")
        regions = [[] if tags.has_choices else _regions_of(task) for task in tasks]
        self._limits.check_boxes(sum(map(len, regions)))
        opened, bytes_left = [], self._limits.max_bytes
        for task, drawn in zip(tasks, regions, strict=True):
            name = str(task["data"][tags.data_key if tags.data_key in task["data"] else "$undefined$"])
            try:
                content = self._pictures.fetch(name, bytes_left)
                if (bytes_left := bytes_left - len(content)) < 0:
                    raise self._limits.too_large()
                self._limits.check_pictures([name], [content])
                opened.append(_Task(content, header_of(content)[:2], drawn))
            except PictureError as error:
                opened.append(_Task(b"", (0, 0), [], f"{name}: {error}"))
        return opened


def _regions_of(task: dict[str, Any]) -> list[dict[str, Any]]:
    """The rectangles of its last annotation that has any; or else of such a prediction, as an object detector's."""
    for earlier in [*(task.get("predictions") or []), *(task.get("annotations") or [])][::-1]:
        if found := [r for r in earlier.get("result") or [] if r.get("type") in ("rectanglelabels", "rectangle")]:
            return found
    return []


def _boxes_of(task: _Task) -> list[Box | None]:
    if task.error:
        return []
    return [_box(region["value"], *task.size) for region in task.regions] or [None]


def _box(value: dict[str, Any], frame_width: int, frame_height: int) -> Box:
    """A rectangle is in percent, and turns clockwise about its top left corner."""
    x, y, width, height, degrees = numbers(
        [*(value[k] for k in ("x", "y", "width", "height")), value.get("rotation") or 0]
    )
    x, width, y, height = x * frame_width, width * frame_width, y * frame_height, height * frame_height
    cosine, sine = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    steps = [(0, 0), (width, 0), (width, height), (0, height)] if degrees else [(0, 0), (width, height)]
    corners = ((x + along * cosine - down * sine, y + along * sine + down * cosine) for along, down in steps)
    return tuple(round(number / 100) for corner in corners for number in corner)


def _region(task: _Task, drawn: dict[str, Any], verdict: Verdict, tags: Tags) -> dict[str, Any]:
    names: dict[str, Any] = {"from_name": tags.from_name, "to_name": tags.to_name}
    if tags.has_choices:
        return names | {"type": "choices", "value": {"choices": [verdict.category]}, "score": verdict.confidence}
    region = names | rectangle((0, 0, *task.size), task.size, verdict.category, verdict.confidence)
    if drawn:
        region["value"] |= {key: drawn["value"].get(key) or 0 for key in ("x", "y", "width", "height", "rotation")}
    return region
