"""Label Studio's predictions, for a project whose `RectangleLabels` is named `label` and whose `Image` is `image`."""

from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

from finegrain.boxes.results.judged import JudgedBoxes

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
