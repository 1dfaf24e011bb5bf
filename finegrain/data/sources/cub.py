"""The layout of CUB-200-2011 (Wah et al., 2011), which NABirds (Van Horn et al., 2015) shares."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from finegrain._util.errors import InputError
from finegrain.data.decode import Box
from finegrain.data.lineage import Lineage, padded
from finegrain.data.sources.base import FileSource, Record, pixel_box
from finegrain.data.sources.listings import Listing

_MARKER = "image_class_labels.txt"
_PARTITIONS = {"1": "train", "0": "test"}


class Cub(FileSource):
    kind: str = "cub"
    root: Path = Path("CUB_200_2011")
    crop: Literal["none", "box"] = "none"

    where_to_get = "Get CUB-200-2011 from https://www.vision.caltech.edu/datasets/cub_200_2011/. "

    def records(self, levels: Sequence[str]) -> list[Record]:
        if not (marker := self.find(_MARKER)):
            raise self.absent(f"images/, images.txt, classes.txt, train_test_split.txt and {_MARKER}")
        folder = marker.parent
        paths, labels, parts = (Listing(folder / name) for name in ("images.txt", _MARKER, "train_test_split.txt"))
        boxes = Listing(folder / "bounding_boxes.txt") if self.crop == "box" else None
        lineages = _lineages(folder, {labels[image] for image in paths.values})
        images, records = (folder / "images").relative_to(self.root).as_posix(), []
        for image, path in paths.values.items():
            if parts[image] not in _PARTITIONS:
                raise InputError(f"{parts.path}: image {image} needs 1 or 0. Restore the official file.")
            lineage = lineages[labels[image]]
            box = _box(*boxes.numbers(image, 4)) if boxes else None
            lineage = lineage if len(lineage) == len(levels) else lineage[-1:] if len(levels) < 2 else lineage
            records.append(Record(image, f"{images}/{path}", lineage, _PARTITIONS[parts[image]], box=box))
        return records


def _box(x: float, y: float, width: float, height: float) -> Box:
    return pixel_box(x, y, x + width, y + height)


def _lineages(folder: Path, leaves: set[str]) -> dict[str, Lineage]:
    """A class's name; or its path through `hierarchy.txt`, where a short one repeats its last name."""
    names, tree = Listing(folder / "classes.txt"), folder / "hierarchy.txt"
    parents = Listing(tree).values if tree.is_file() else {}
    has_root = len(set(parents.values()) - parents.keys()) == 1
    paths = {}
    for leaf in leaves:
        path = [leaf]
        while path[0] in parents:
            if parents[path[0]] in path:
                raise InputError(f"{tree}: class {path[0]} is its own ancestor. Restore the official file.")
            path.insert(0, parents[path[0]])
        if missing := [node for node in path if node not in names.values]:
            raise InputError(f"{names.path}: class {missing[0]} is not listed. Restore the official file.")
        paths[leaf] = tuple(names[node] for node in path[has_root and len(path) > 1 :])
    depth = max(map(len, paths.values()), default=0)
    return {leaf: padded(path, depth) for leaf, path in paths.items()}
