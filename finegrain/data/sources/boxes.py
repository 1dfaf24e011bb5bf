"""The labelled boxes of a detection dataset, in any of the formats that `--boxes` reads."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field

from finegrain._util.config import Names, validate
from finegrain._util.errors import Faults, InputError, counted
from finegrain._util.io import clean_name
from finegrain._util.paths import PathLike
from finegrain._util.yaml import Document, Place
from finegrain.data.boxes.formats import boxes_in, frames_beside
from finegrain.data.boxes.placing import PlacedBox, PlacedBoxes, open_boxes
from finegrain.data.lineage import default_levels
from finegrain.data.sources.base import PARTITION_NAMES, FrameSource, Record
from finegrain.data.sources.camtrap_dp import package_in

_FAULTS_SHOWN = 10


class Boxes(FrameSource):
    kind: str = "boxes"
    boxes: Path = Path()
    """Their file or folder, from `root`, which holds the frames."""
    min_confidence: Annotated[float, Field(ge=0, le=1)] = 0.0
    categories: Names = []
    """The only ones to use, if any are named."""

    @cached_property
    def _opened(self) -> dict[tuple[Path, tuple[str, ...]], PlacedBoxes]:
        return {}

    def placed(self, levels: Sequence[str]) -> PlacedBoxes:
        if not self.root.is_dir():
            raise self.absent("a folder of frames")
        if (key := (self.root, tuple(levels))) not in self._opened:
            path = self.root / self.boxes.expanduser()
            self._opened[key] = open_boxes(path, [self.root], self.min_confidence, self.categories, levels)
        return self._opened[key]

    def with_levels(self, levels: Sequence[str]) -> tuple[Self, list[str]]:
        """For a first look: this source, turning its boxes if they are oriented; and the levels of their names."""
        placed = self.placed(levels)
        depth = max((len(box.annotation.names) for box in placed.boxes), default=0)
        if not depth or len(levels) > depth:
            raise InputError(
                f"{placed.file.path}: its boxes have {counted(depth, 'level')} of names. Name that many with "
                "--levels, which "
                "for a table are its label columns."
            )
        self._opened[self.root, tuple(names := list(levels or placed.file.levels or default_levels(depth)))] = placed
        if "turn" in self.cropping.model_fields_set or not any(len(box.box or ()) == 8 for box in placed.boxes):
            return self, names
        return self.model_copy(update={"cropping": self.cropping.model_copy(update={"turn": True})}), names

    def records(self, levels: Sequence[str]) -> list[Record]:
        placed = self.placed(levels)
        broken = [box.fault for box in placed.boxes if box.is_broken]
        if broken and not self.skips("broken"):
            shown = list(dict.fromkeys(broken))[:_FAULTS_SHOWN]
            raise InputError(*shown, "Correct them, or leave them out with --skip-broken or `broken: skip`.")
        records: dict[str, Record] = {}
        for line, box in enumerate(placed.boxes, start=1):
            record = self._record(placed, box, levels)._replace(line=line)
            if record.id in records:
                is_repeat = records[record.id].lineage == record.lineage
                if not is_repeat:
                    records[record.id] = records[record.id]._replace(dropped="its box has two names")
                reason = "its box is listed twice" if is_repeat else "its box has two names"
                record = record._replace(id=f"{record.id}#{line}", dropped=record.dropped or reason)
            records[record.id] = record
        return list(records.values())

    def sites(self, levels: Sequence[str]) -> dict[str, dict[int, str]]:
        """Camera Traps' locations, by a record's line, if there are several."""
        placed = self.placed(levels)
        sites = {line: placed.file.frames[box.annotation.frame].site for line, box in enumerate(placed.boxes, start=1)}
        return {"location": sites} if len(set(sites.values()) - {""}) > 2 else {}

    def _record(self, placed: PlacedBoxes, box: PlacedBox, levels: Sequence[str]) -> Record:
        annotation = box.annotation
        path = placed.pictures[box.path] if box.path else annotation.frame
        names = annotation.names[-len(levels) if len(annotation.names) >= len(levels) > 0 else -1 :]
        partition = next(filter(None, (PARTITION_NAMES.get(part.casefold()) for part in path.split("/")[:-1])), "")
        dropped = "its frame cannot be used" if box.is_broken else box.error or annotation.dropped
        if not box.is_wanted:
            dropped = "another category, or too low a confidence"
        name = f"{clean_name(path)}#{','.join(map(str, box.box or ()))}"
        # Crops of one frame share its light and its background, so they stay together.
        group = clean_name(placed.file.frames[annotation.frame].group or path)
        return Record(name, path, names, partition, group, box.box, dropped)


def boxes_source(given: PathLike, boxes: PathLike | None, **settings: Any) -> Boxes | None:
    """Of frames and their boxes; or of a detection dataset's own YAML, JSON or folder. None for other labels."""
    path = Path(given).expanduser()
    if boxes is not None and not path.is_dir():
        raise InputError(f"{given}: with --boxes, this must be the folder of the frames. Check the path.")
    found = Path(boxes).expanduser() if boxes is not None else None if package_in(path) else boxes_in(path)
    if found is None:
        return None
    root = path if path.is_dir() else frames_beside(found)
    faults, data = Faults(), {"root": root.resolve(), "boxes": found.resolve(), **settings}
    source = validate(Boxes, Document(data, {(): Place("The flags for boxes")}), faults)
    faults.raise_any()
    return source
