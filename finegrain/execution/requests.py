"""What `predict` and `discover` are asked to judge: pictures, or the boxes in frames."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from finegrain.boxes.box import EXTENT, clipped, extent_of
from finegrain.boxes.placing import PlacedBox, PlacedBoxes
from finegrain.detector.inputs import Crop, Picture, name_of
from finegrain.files.finding import find_pictures
from finegrain.runtime.errors import Faults, InputError
from finegrain.runtime.progress import log

_BOX_FILES = (".csv", ".tsv", ".xlsx", ".parquet", ".json", ".yaml", ".yml", ".xml")


@dataclass(frozen=True)
class Request:
    pictures: Sequence[Picture]
    placed: PlacedBoxes | None = None
    rows: list[int] = field(default_factory=list)
    """Each picture's position among the boxes."""

    @staticmethod
    def of_files(given: Sequence[Path]) -> "Request":
        paths, faults = [], Faults()
        for path in given:
            found = find_pictures(path) if path.is_dir() else [path] if path.is_file() else []
            paths += found
            if path.is_file() and path.suffix.lower() in _BOX_FILES:
                faults.add(f"{path}: this is no picture. If it holds boxes, write: FRAMES --boxes {path}")
            elif not found:
                faults.add(f"{path}: there is no image here. Name image files, or folders that hold some.")
        faults.raise_any()
        return Request(paths)

    @staticmethod
    def of_boxes(placed: PlacedBoxes) -> "Request":
        """Frame by frame, whatever the order of the file."""
        usable = [(box.path, row, box.box) for row, box in enumerate(placed.boxes) if box.is_wanted and not box.error]
        found = sorted((path, row, box) for path, row, box in usable if path and box)
        return Request([Crop(path, box) for path, _, box in found], placed, [row for _, row, _ in found])

    def groups(self, group_by: str | None) -> list[str] | None:
        """The sequences that a box file names, unless a pattern takes their place."""
        if self.placed is None or group_by:
            return None
        found = [self.placed.file.frames[self.placed.boxes[row].annotation.frame].group for row in self.rows]
        return found if any(found) else None

    def in_given_order(self, table: pd.DataFrame) -> pd.DataFrame:
        """With a row for every box. One that was passed over has neither a verdict nor an error."""
        if self.placed is None:
            return table
        boxes, texts = self.placed.boxes, [name for name in table if not pd.api.types.is_numeric_dtype(table[name])]
        whole = table.set_axis(self.rows).reindex(range(len(boxes)))
        whole[texts] = whole[texts].fillna("")
        whole["path"] = [name_of(box.path or box.annotation.frame) for box in boxes]
        whole["error"] = [
            error or (box.error if box.is_wanted else "") for box, error in zip(boxes, whole.error, strict=True)
        ]
        whole = whole.join(pd.DataFrame(map(self._extent, boxes), columns=list(EXTENT), dtype="Int64"))
        whole["category"] = [box.annotation.kind for box in boxes]
        whole["confidence"] = np.array([box.annotation.confidence for box in boxes], dtype=float)
        whole.attrs = table.attrs
        return whole

    def _extent(self, box: PlacedBox) -> Sequence[int | None]:
        size = self.placed.size_of(box.path) if self.placed else None
        return extent_of(clipped(box.box, *size)) if box.box and size else [None] * 4

    def report_broken(self, errors: Sequence[str], written: str, skip: bool) -> None:
        """`errors` are those of its pictures."""
        found = [(name_of(picture), error) for picture, error in zip(self.pictures, errors, strict=True) if error]
        faults = [f"{name}: the image is broken ({error})." for name, error in found]
        faults += [box.fault for box in (self.placed.boxes if self.placed else []) if box.is_broken]
        if faults and not skip:
            raise InputError(*faults, f"{written}Restore the broken image(s), or pass --skip-broken.")
        for fault in dict.fromkeys(faults):
            log.warning("%s", fault)
