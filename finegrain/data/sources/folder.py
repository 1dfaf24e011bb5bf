"""Images in folders that name their classes."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Any

from pydantic import SerializerFunctionWrapHandler, model_serializer

from finegrain._util.errors import InputError, counted, listed
from finegrain._util.io import clean_name
from finegrain.data.decode import PictureError, as_picture_error, open_picture
from finegrain.data.finding import find_pictures
from finegrain.data.groups import group_in
from finegrain.data.sources.base import PARTITION_NAMES, FileSource, Record

_MASKS = re.compile(
    r"(^|/)(masks?|ground[ _-]?truth|gt|seg(mentations?\w*)?|annotations|labels|trimaps)/|[_-](mask|gt|seg)(?=\.\w+$)",
    re.IGNORECASE,
)
_MASK_COLOURS = 64
_UNSORTED = re.compile(r"_*(unlabell?ed|unsorted|unclassified|to[ _-]?(sort|label|do))", re.IGNORECASE)


class Folder(FileSource):
    kind: str = "folder"
    group_pattern: re.Pattern[str] | None = None
    """Searched for in each file name. Its first bracket, or else the whole match, names the group."""
    not_levels: list[int] = []
    """The depths of folders, counted from 1, that name stations, days or objects, and no classes."""

    @model_serializer(mode="wrap")
    def _without_unused(self, handler: SerializerFunctionWrapHandler) -> Any:
        """Stored splits and runs are known by their settings, which had no such key."""
        return {key: value for key, value in handler(self).items() if key != "not_levels" or value}

    def records(self, levels: Sequence[str]) -> list[Record]:
        files = find_pictures(self.root) if self.root.is_dir() else []
        records = [self._record(file.relative_to(self.root).as_posix()) for file in files]
        if not records:
            raise self.absent("a folder of images, as in root/[train/]class/.../image.jpg")
        if not levels:
            return records
        records = self.without_non_classes(records)
        usable = self.at_levels([record for record in records if not record.dropped], levels)
        return usable + [record for record in records if record.dropped]

    def without_non_classes(self, records: list[Record]) -> list[Record]:
        """Drop the masks and the unsorted pictures, and take the folders that are no levels out of each lineage."""
        masks = self._masks(records)

        def settled(record: Record) -> Record:
            if record.path in masks or any(_UNSORTED.fullmatch(name) for name in record.lineage):
                reason = "they are masks of other pictures" if record.path in masks else "they are not sorted yet"
                return record._replace(lineage=(), dropped=reason)
            names = (name for depth, name in enumerate(record.lineage, start=1) if depth not in self.not_levels)
            return record._replace(lineage=tuple(names))

        return list(map(settled, records))

    def _masks(self, records: list[Record]) -> set[str]:
        """A class may be called `mask` too, so a few of the pictures must look like masks."""
        named = defaultdict[str, list[str]](list)
        for record in records:
            if match := _MASKS.search(record.path):
                named[match[0].casefold()].append(record.path)

        def has_few_colours(path: str) -> bool:
            with suppress(PictureError, OSError), as_picture_error():
                return open_picture(self.read(path)).convert("RGB").getcolors(_MASK_COLOURS) is not None
            return False

        some = (paths for paths in named.values() if len(paths) < len(records))
        return {path for paths in some if all(map(has_few_colours, paths[:: -(-len(paths) // 5)])) for path in paths}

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
                f"{self.root}: each image belongs {counted(expected, 'class folder')} deep "
                f"({'/'.join(levels[-expected:])}), "
                f"but not {listed(strays, 4)}. Move them, or change `levels`."
            )
        loose = [record.path for record in records if not record.partition]
        if loose and len(loose) < len(records):
            raise InputError(
                f"{self.root}: some images are in train, val or test folders, but not {listed(loose, 4)}. "
                "Move them into one. If `train` or `test` is the name of a class, use a `table` source."
            )
        return expected
