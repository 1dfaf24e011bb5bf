"""`POST /predict` with files."""

import asyncio
import json
from typing import Any

from fastapi import HTTPException, Request
from starlette.datastructures import UploadFile

from finegrain.boxes.box import EXTENT, extent_of
from finegrain.detector.given_boxes import given_boxes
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
    if written is None:
        await asyncio.to_thread(limits.check_work, contents)
        rows = (await batcher.judge(contents)).rows
        return {"verdicts": [row | {"path": name} for row, name in zip(rows, names, strict=True)]}
    boxes = parsed_json(written, "boxes")
    limits.check_boxes(sum(len(some) for some in boxes if isinstance(some, list)) if isinstance(boxes, list) else 0)
    given = await asyncio.to_thread(given_boxes, contents, boxes)
    await asyncio.to_thread(limits.check_work, given.crops)
    rows = (await batcher.judge(given.crops)).rows
    verdicts = [
        row | {"path": names[frame]} | dict(zip(EXTENT, extent_of(box), strict=True)) | {"frame": frame}
        for row, frame, box in zip(rows, given.frames, given.shown, strict=True)
    ]
    return {"verdicts": verdicts}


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
