"""`POST /predict` with files."""

import asyncio
import base64
import json
from typing import Any

from fastapi import HTTPException, Request
from starlette.datastructures import UploadFile

from finegrain.data.imageset import ImageSet
from finegrain.detector.detector import Detector
from finegrain.serving.batching import Batcher
from finegrain.serving.limits import FILES, Limits

_FIELDS = ("files", "boxes")
SCHEMA = {
    "type": "object",
    "required": ["files"],
    "properties": {
        "files": {"type": "array", "items": {"type": "string", "format": "binary"}, "maxItems": FILES},
        "boxes": {"type": "string", "description": "JSON: for each file, a list of [left, top, width, height]."},
    },
}


async def judge_uploads(request: Request, batcher: Batcher, limits: Limits) -> dict[str, Any]:
    names, contents, written = await _read_form(request)
    await asyncio.to_thread(limits.check_pictures, names, contents)
    boxes = None if written is None else parsed_json(written, "boxes")
    limits.check_boxes(sum(len(some) for some in boxes if isinstance(some, list)) if isinstance(boxes, list) else 0)
    images = await asyncio.to_thread(_checked_set, batcher.detector, contents, boxes, limits)
    rows = (await batcher.judge(images)).rows
    places = images.extras.to_dict("records") if boxes is not None else [{}] * len(rows)
    triples = zip(rows, images.table.path, places, strict=True)
    return {"verdicts": [row | {"path": names[int(frame)]} | place for row, frame, place in triples]}


async def show_upload(request: Request, batcher: Batcher, limits: Limits) -> dict[str, Any]:
    """Judge one picture for the page, and add JPEGs of it and of its nearest class's examples."""
    names, contents, _ = await _read_form(request)
    await asyncio.to_thread(limits.check_pictures, names[:1], contents[:1])
    images, detector = (
        await asyncio.to_thread(_checked_set, batcher.detector, contents[:1], None, limits),
        batcher.detector,
    )
    answer = await batcher.judge(images)
    if (row := answer.rows[0])["error"]:
        return row
    lineage = detector.classes[int(answer.nearest[0])]
    examples = detector.thumbnails.of_class(lineage, detector.examples, detector.estimate, answer.features[0])
    picture = data_url(await asyncio.to_thread(images.thumbnail, 0))
    return row | {"nearest": " / ".join(lineage), "picture": picture, "examples": list(map(data_url, examples))}


def data_url(jpeg: bytes) -> str:
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}"


def _checked_set(detector: Detector, contents: list[bytes], boxes: Any, limits: Limits) -> ImageSet:
    limits.check_work(images := detector.read(contents, boxes=boxes))
    return images


def parsed_json(text: str | bytes, name: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise HTTPException(422, f"{name}: this is not valid JSON ({error}).") from error


async def _read_form(request: Request) -> tuple[list[str], list[bytes], str | bytes | None]:
    """The files' names, which are only ever text; their contents; and the boxes."""
    async with request.form(max_files=FILES + 1, max_fields=FILES) as form:
        files, boxes = [file for file in form.getlist("files") if isinstance(file, UploadFile)], form.getlist("boxes")
        if odd := [name for name in form if name not in _FIELDS]:
            raise HTTPException(422, f"There is no field '{odd[0]}'. Send `files`, and perhaps `boxes`.")
        if len(files) > FILES:
            raise HTTPException(413, f"A request may have {FILES} files. Send fewer at once.")
        if not files or len(files) < len(form.getlist("files")) or len(boxes) > 1:
            raise HTTPException(422, "Upload pictures as `files`, as in curl -F files=@a.jpg, and one `boxes` at most.")
        written = await boxes[0].read() if boxes and isinstance(boxes[0], UploadFile) else next(iter(boxes), None)
        assert not isinstance(written, UploadFile)
        return [file.filename or "" for file in files], [await file.read() for file in files], written or None
