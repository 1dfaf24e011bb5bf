"""Images in folders that name their classes."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from finegrain.config.lineage import default_levels
from finegrain.files.finding import find_pictures
from finegrain.files.text import clean_name
from finegrain.runtime.errors import InputError, listed
from finegrain.sources.base import PARTITION_NAMES, FileSource, Record
from finegrain.sources.groups import group_in


class Folder(FileSource):
    kind: str = "folder"
    group_pattern: re.Pattern[str] | None = None
    """Searched for in each file name. Its first bracket, or else the whole match, names the group."""

    def records(self, levels: Sequence[str]) -> list[Record]:
        files = find_pictures(self.root) if self.root.is_dir() else []
        records = [self._record(file.relative_to(self.root).as_posix()) for file in files]
        if not records:
            raise self.absent("a folder of images, as in root/[train/]class/.../image.jpg")
        return self.at_levels(records, levels) if levels else records

    def at_levels(self, records: list[Record], levels: Sequence[str]) -> list[Record]:
        """With lineages of one length."""
        depth = self._check_layout(records, levels)
        return [record._replace(lineage=(*record.lineage, *[""] * depth)[:depth]) for record in records]

    def _record(self, path: str) -> Record:
        folders = path.split("/")[:-1]
        # Partition folders stand above the classes or below them.
        partition = ""
        for end in (0, -1):
            if folders and not partition and folders[end].casefold() in PARTITION_NAMES:
                partition = PARTITION_NAMES[folders.pop(end).casefold()]
        return Record(clean_name(path), path, tuple(folders), partition, self._group(path))

    def _group(self, path: str) -> str:
        if not self.group_pattern:
            return ""
        if (group := group_in(self.group_pattern, PurePosixPath(path))) is None:
            raise InputError(
                f"{self.locate(path)}: group_pattern '{self.group_pattern.pattern}' is not found in this name. "
                "Rename the file, or widen the pattern."
            )
        return group

    def _check_layout(self, records: list[Record], levels: Sequence[str]) -> int:
        """Returns how many folders deep the classes are. An image that lies higher has a short lineage."""
        depths = Counter(len(record.lineage) for record in records)
        is_flat = depths[1] > depths[len(levels)] and len(depths.keys() - {0, 1}) == 0
        expected = 1 if is_flat else len(levels)
        if strays := [r.path for r in records if not 0 < len(r.lineage) <= expected or not depths[expected]]:
            raise InputError(
                f"{self.root}: each image belongs {expected} class folder(s) deep ({'/'.join(levels[-expected:])}), "
                f"but not {listed(strays, 4)}. Move them, or change `levels`."
            )
        loose = [record.path for record in records if not record.partition]
        if loose and len(loose) < len(records):
            raise InputError(
                f"{self.root}: some images are in train, val or test folders, but not {listed(loose, 4)}. "
                "Move them into one. If `train` or `test` is the name of a class, use a `table` source."
            )
        return expected


def folder_levels(root: Path, records: Sequence[Record]) -> list[str]:
    """Names for the depths of class folders."""
    depth = max((len(record.lineage) for record in records), default=0)
    if not depth:
        raise InputError(f"{root}: its images are in no class folders. Sort them into some, or pass a table of labels.")
    return default_levels(depth)
