"""A COCO annotation file whose categories are the verdicts."""

from typing import Any

from finegrain.boxes.coco import COCO
from finegrain.boxes.results.judged import JudgedBoxes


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
