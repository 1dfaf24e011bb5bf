"""A Label Studio model backend: it names a task's boxes, or else its whole picture."""

import asyncio
import time
from collections.abc import Sequence
from typing import Any, NamedTuple
from xml.etree.ElementTree import ParseError

from defusedxml import ElementTree
from fastapi import HTTPException

from finegrain._util.errors import InputError, counted
from finegrain._util.progress import log
from finegrain.data.arguments import picture_set
from finegrain.data.boxes.box import reading
from finegrain.data.boxes.label_studio import rectangle_box
from finegrain.data.boxes.results import Verdict, prediction, rectangle
from finegrain.data.decode import Box, PictureError
from finegrain.data.frames import header_of
from finegrain.serving.batching import Batcher
from finegrain.serving.limits import Limits
from finegrain.serving.task_pictures import TaskPictures

_FORMAT = "Label Studio JSON"
_PART, _SECONDS = 16, 70
NO_PREDICTION: list[Any] = []
"""Label Studio stores nothing for a task whose answer is an empty list, and asks again when it is next wanted."""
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
    name: str
    content: bytes = b""
    size: tuple[int, int] = (0, 0)
    regions: Sequence[dict[str, Any]] = ()
    boxes: Sequence[Box | None] = ()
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
        """Work through the tasks in parts. One that fails, or that there is no time for, gets no prediction."""
        with reading("The request", _FORMAT):
            tags = tags_of(body.get("label_config")) or self._tags
            named = [
                (_picture_name(task, tags), [] if tags.has_choices else _regions_of(task)) for task in body["tasks"]
            ]
        results, deadline = list[Any](), time.monotonic() + _SECONDS
        while len(results) < len(named) and time.monotonic() < deadline:
            tasks = await asyncio.to_thread(
                self._opened, named[len(results) : len(results) + _PART], deadline, len(named) == 1
            )
            results += await self._judged(tasks, tags)
        if left := len(named) - len(results):
            log.warning(
                "Label Studio waits only 100 seconds, so %s left without a prediction. Ask for those again.",
                counted(left, "task is", "tasks are"),
            )
        return {"results": results + [NO_PREDICTION] * left, "model_version": self.version}

    async def _judged(self, tasks: list[_Task], tags: Tags) -> list[Any]:
        frames = [number for number, task in enumerate(tasks) for _ in task.boxes]
        boxes = [box for task in tasks for box in task.boxes]
        answer = await self._batcher.judge(
            picture_set([task.content for task in tasks], self._batcher.detector.reading(), frames, boxes), True
        )
        found, results = iter(zip(answer.verdicts, answer.rows, strict=True)), []
        for task in tasks:
            judged = [next(found) for _ in task.boxes]
            pairs = zip(task.regions or [{}], (verdict for verdict, _ in judged), strict=False)
            regions = [_region(task, region, verdict, tags) for region, verdict in pairs if verdict]
            if error := task.error or next((row["error"] for _, row in judged if row["error"]), ""):
                log.warning(
                    "Label Studio's picture %r %s: %s",
                    task.name,
                    "has a box that fails" if regions else "gets no prediction",
                    error,
                )
            results.append(prediction(regions, self.version) if regions else NO_PREDICTION)
        return results

    def _opened(self, named: list[tuple[str, list[dict[str, Any]]]], deadline: float, is_alone: bool) -> list[_Task]:
        """Fetch pictures until they fill a request. A task that comes alone is refused with its reason."""
        tasks, limits = list[_Task](), self._limits
        for name, drawn in named:
            try:
                tasks.append(self._task(name, drawn))
            except (PictureError, InputError, HTTPException) as error:
                if is_alone and not isinstance(error, PictureError):
                    raise
                tasks.append(_Task(name, error=str(getattr(error, "detail", error))))
            if sum(len(task.content) for task in tasks) > limits.max_bytes or time.monotonic() > deadline:
                break
        return tasks

    def _task(self, name: str, drawn: list[dict[str, Any]]) -> _Task:
        limits = self._limits
        limits.check_boxes(len(drawn))
        if len(content := self._pictures.fetch(name, limits.max_bytes)) > limits.max_bytes:
            raise limits.too_large()
        limits.check_pictures([name], [content])
        size = header_of(content)[:2]
        with reading("The request", _FORMAT):
            boxes: list[Box | None] = [rectangle_box(region["value"], *size) for region in drawn] or [None]
        limits.check_work(picture_set([content], self._batcher.detector.reading(), [0] * len(boxes), boxes))
        return _Task(name, content, size, drawn, boxes)


def _picture_name(task: dict[str, Any], tags: Tags) -> str:
    return str(task["data"][tags.data_key if tags.data_key in task["data"] else "$undefined$"])


def _regions_of(task: dict[str, Any]) -> list[dict[str, Any]]:
    """The rectangles of its last annotation that has any; or else of such a prediction, as an object detector's."""
    for earlier in [*(task.get("predictions") or []), *(task.get("annotations") or [])][::-1]:
        if found := [r for r in earlier.get("result") or [] if r.get("type") in ("rectanglelabels", "rectangle")]:
            return found
    return []


def _region(task: _Task, drawn: dict[str, Any], verdict: Verdict, tags: Tags) -> dict[str, Any]:
    names: dict[str, Any] = {"from_name": tags.from_name, "to_name": tags.to_name}
    if tags.has_choices:
        return names | {"type": "choices", "value": {"choices": [verdict.category]}, "score": verdict.confidence}
    region = names | rectangle((0, 0, *task.size), task.size, verdict.category, verdict.confidence)
    if drawn:
        region["value"] |= {key: drawn["value"].get(key) or 0 for key in ("x", "y", "width", "height", "rotation")}
    return region
