"""The one type for a set of pictures: labelled, irrelevant or unlabelled; files, boxes or features."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, groupby
from pathlib import PurePath, PureWindowsPath
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from finegrain._util.errors import InputError, counted
from finegrain._util.hashing import digest, digest_bytes
from finegrain._util.parallel import in_threads, on_all_cores, processes_for
from finegrain._util.tensors import chunks, in_chunks
from finegrain.data.decode import SQUEEZED, THUMBNAIL_SIDE, Framing, PictureError, Size, preview, thumbnail
from finegrain.data.groups import groups_of
from finegrain.data.lineage import IRRELEVANT, Lineage
from finegrain.data.reading import Pixels, ReadOptions
from finegrain.data.sources.base import Source

LABELLED, BLANK, UNLABELLED, SKIPPED = "labelled", "blank", "unlabelled", "skipped"
"""The roles, beside `IRRELEVANT`. finegrain makes the blank pictures itself, and a skipped box gets no verdict."""
ADDED, PICKED, ALIKE = "added", "picked", "alike"
"""Pictures that were picked by their verdicts, or for being alike, are no fair sample of their class."""
COLUMNS: dict[str, Any] = {
    "id": "",  # What messages and a detector's files call it: its name, and its box if it has one.
    "name": "",  # The file, as a table of verdicts shows it.
    "source": "",  # A key of `sources`.
    "path": "",  # What that source finds it by.
    "box": None,
    "digest": "",  # Of the whole file.
    "hash": "",  # Of its pixels: the file, the box and how they are read.
    "lineage": (),  # Empty unless it is labelled.
    "role": UNLABELLED,
    "group": "",  # Pictures of one object share it.
    "sample": "",
    "taken": "",  # Its time, as ISO text.
    "added": "",  # `ADDED`, `PICKED` or `ALIKE` if its label came through `add` or from the review page.
    "selects": "",  # `yes` if its class had a say in choosing the backbone.
    "error": "",
}
_FOLDERS_KEPT = 3
_FAULTS_SHOWN = 20


@dataclass(frozen=True, eq=False)
class ImageSet:
    """Pictures, as a table with one row for each. It never changes: every method returns a new one."""

    table: pd.DataFrame
    """Has the `COLUMNS`. A text that is not known is empty."""
    sources: Mapping[str, Source] = field(default_factory=dict)
    """Where the pixels are. The main one is under the empty name, and a set of features has none."""
    levels: tuple[str, ...] = ()
    outputs: Mapping[str, Tensor] = field(default_factory=dict)
    """What an encoder made of each row, `features` among it. A row with an error has zeros."""
    domains: pd.DataFrame = field(default_factory=pd.DataFrame)
    """A column for each of site, day, camera and the like."""
    extras: pd.DataFrame = field(default_factory=pd.DataFrame)
    """The user's own columns, which come through to the verdicts."""
    name: str = "fitted"
    group_pattern: str | None = None
    group_column: str | None = None

    @staticmethod
    def of(count: int, source: Source | None = None, **columns: Any) -> "ImageSet":
        """Make a set of `count` rows. Each column is a sequence, or one text for all. A lineage implies its role."""
        cells = np.empty((count, len(COLUMNS)), dtype=object)
        if "lineage" in columns and "role" not in columns:
            columns["role"] = [LABELLED if lineage else IRRELEVANT for lineage in columns["lineage"]]
        for place, (name, default) in enumerate(COLUMNS.items()):
            if name in columns and not isinstance(columns[name], str):
                cells[:, place] = np.fromiter(columns[name], object, count)
            else:
                cells[:, place].fill(columns.get(name, default))
        return ImageSet(pd.DataFrame(cells, columns=list(COLUMNS), dtype=object), {"": source} if source else {})

    @staticmethod
    def of_features(features: Tensor, **columns: Any) -> "ImageSet":
        return ImageSet.of(len(features), **columns).with_features(features)

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, rows: Any) -> "ImageSet":
        """Select by a mask, positions or a slice."""
        positions = np.arange(len(self))[rows if isinstance(rows, slice) else np.asarray(rows, _index_type(rows))]
        if np.array_equal(positions, np.arange(len(self))):
            return self

        def part(frame: pd.DataFrame) -> pd.DataFrame:
            return frame.iloc[positions].reset_index(drop=True) if len(frame.columns) else frame

        outputs = {name: _rows_of(tensor, torch.tensor(positions)) for name, tensor in self.outputs.items()}
        return replace(
            self, table=part(self.table), outputs=outputs, domains=part(self.domains), extras=part(self.extras)
        )

    def column(self, name: str) -> NDArray[np.object_]:
        return self.table[name].to_numpy(object)

    def assign(self, **columns: Any) -> "ImageSet":
        """Replace some columns, each by a sequence or by one text for all."""
        new = {
            name: pd.Series([values] * len(self) if isinstance(values, str) else list(values), dtype=object)
            for name, values in columns.items()
        }
        return replace(self, table=self.table.assign(**new))

    def with_features(self, features: Tensor) -> "ImageSet":
        return replace(self, outputs={"features": features})

    def joined(self, more: "ImageSet") -> "ImageSet":
        """Append another set. Its source keeps its key, so give it one of its own where both are to be read."""
        frames = [part.domains.reindex(range(len(part))) for part in (self, more)]
        return replace(
            self,
            table=pd.concat([self.table, more.table], ignore_index=True),
            sources={**more.sources, **self.sources},
            outputs={name: torch.cat([self.outputs[name], more.outputs[name]]) for name in self.outputs},
            domains=pd.concat(frames, ignore_index=True).astype(object).fillna(""),
            extras=pd.DataFrame(),
        )

    def under_source(self, key: str) -> "ImageSet":
        return replace(self.assign(source=key), sources={key: self.sources[""]})

    @property
    def features(self) -> Tensor:
        return self.outputs["features"]

    @property
    def reading(self) -> ReadOptions:
        return self.sources[""].reading

    @property
    def has_boxes(self) -> bool:
        return bool(self.table.box.notna().any())

    @cached_property
    def classes(self) -> list[Lineage]:
        return sorted(set(self.table.lineage) - {()})

    @cached_property
    def labels(self) -> Tensor:
        """Each row's position in `classes`, or -1 if it has no class."""
        numbers = {lineage: number for number, lineage in enumerate(self.classes)}
        return torch.tensor([numbers.get(lineage, -1) for lineage in self.table.lineage], dtype=torch.long)

    @cached_property
    def labelled(self) -> "ImageSet":
        return self[self.column("role") == LABELLED]

    @cached_property
    def irrelevant(self) -> "ImageSet":
        return self[np.isin(self.column("role"), [IRRELEVANT, BLANK])]

    @cached_property
    def added(self) -> "ImageSet":
        return self[self.column("added") != ""]

    @cached_property
    def is_usable(self) -> NDArray[np.bool_]:
        return (self.column("error") == "") & (self.column("role") != SKIPPED)

    @cached_property
    def usable(self) -> "ImageSet":
        return self[self.is_usable]

    def relabelled(self, lineages: Mapping[int, Lineage]) -> "ImageSet":
        """Give some positions another lineage. An empty one makes the picture irrelevant."""
        changed, roles = self.column("lineage").copy(), self.column("role").copy()
        for position, lineage in lineages.items():
            if lineage != changed[position]:
                changed[position], roles[position] = lineage, LABELLED if lineage else IRRELEVANT
        return self.assign(lineage=changed, role=roles)

    def groups_by(self, pattern: str) -> list[str]:
        """Find each picture's object in its file's name. One that has no name, or no match, gets an empty text."""
        groups = groups_of(list(map(PurePath, self.table.name)), pattern)
        return [group if name else "" for group, name in zip(groups, self.table.name, strict=True)]

    def grouped_by(self, pattern: str | None) -> "ImageSet":
        """Fill in the missing groups: by a pattern in the files' names, or else by a box's frame."""
        table = self.table
        frames = (
            (name or own or f"frame {path}") if box else ""
            for box, name, own, path in zip(table.box, table.name, table.digest, table.path, strict=True)
        )
        found = zip(table.group, self.groups_by(pattern) if pattern else table.group, frames, strict=True)
        return self.assign(group=[given or matched or frame for given, matched, frame in found])

    def require_sound(self, fix: str = "Restore or remove them.") -> "ImageSet":
        """Refuse a set with broken pictures, and name them."""
        if len(broken := self.table[self.table.error != ""]):
            faults = [
                f"{row.name or f'pictures[{row.Index}]'}: the image is broken ({row.error})."
                for row in broken.itertuples()
            ]
            raise InputError(*faults[:_FAULTS_SHOWN], f"{counted(len(faults), 'picture')} cannot be read. {fix}")
        return self

    def hashed(self) -> "ImageSet":
        """Fill in the digests and hashes that are missing. A file that cannot be read gets an error."""
        if not self.sources:
            vectors = (row for part in chunks(len(self)) for row in self.features[part].numpy() + 0.0)
            return self.assign(hash=[digest_bytes(row.tobytes()) for row in vectors])
        digests, errors = self.column("digest").copy(), self.column("error").copy()

        def read(rows: list[Any]) -> tuple[str, str]:
            source = self.sources[rows[0].source]
            try:
                return source.digest(rows[0].path, source.read(rows[0].path)), ""
            except OSError as error:
                return "", str(error)

        files = _by_file(self.table[self.is_usable & (digests == "")])
        for rows, (found, error) in zip(files, on_all_cores(read, files, self.processes(len(files))), strict=True):
            for row in rows:
                digests[row.Index], errors[row.Index] = found, error
        banners = {key: source.reading.banner for key, source in self.sources.items()}
        keys = zip(digests, self.table.box, self.table.source, strict=True)
        hashes = [own and digest(own, box, banners[source]) for own, box, source in keys]
        return self.assign(digest=digests, hash=hashes, error=errors)

    def processes(self, files: int) -> int:
        """Count the processes that should read so many of its files. With none, threads do."""
        count = processes_for(files)
        return count if count and all(source.is_fork_safe() for source in self.sources.values()) else 0

    def file_order(self) -> NDArray[np.intp]:
        """Positions that put the boxes of each frame side by side, so that it is decoded once."""
        return np.argsort(pd.factorize(self.table.source + "|" + self.table.path)[0], kind="stable")

    def decoded(
        self, size: Size | None, draft: bool = True, framing: Framing = SQUEEZED, ahead: int = 256
    ) -> Iterator[Pixels | PictureError]:
        """Yield each picture's pixels, or why it has none. Threads work `ahead` of the caller, unless that is 0."""

        def decode(rows: list[Any]) -> list[Pixels | PictureError]:
            source, path, boxes = self.sources[rows[0].source], rows[0].path, [row.box for row in rows]
            if source.has_vectors:
                return [source.pixels(b"", size)]
            try:
                content = source.unchanged_content(path, rows[0].digest) if rows[0].digest else source.open(path)
            except OSError as error:
                return [PictureError(str(error) or type(error).__name__)] * len(rows)
            return source.reading.decode(content, boxes, size, draft, framing)

        files = _by_file(self.table)
        is_shared = ahead and files[1:]
        return chain.from_iterable(in_threads(decode, files, ahead, len) if is_shared else map(decode, files))

    def pixels(self, size: Size | None, draft: bool = True, framing: Framing = SQUEEZED) -> Iterator[Pixels]:
        """Yield the pixels of pictures that have been checked, and refuse one that is broken now."""
        decoded = self.decoded(size, draft, framing)
        for source, path, found in zip(self.table.source, self.table.path, decoded, strict=True):
            if isinstance(found, PictureError):
                raise self.sources[source].unusable(path, found)
            yield found

    def thumbnail(self, position: int, side: int = THUMBNAIL_SIDE) -> bytes:
        row = self.table.iloc[position]
        if row.box:
            return thumbnail(next(self[[position]].pixels(None)), side)
        source = self.sources[row.source]
        return thumbnail(preview(source.open(row.path), 2 * side, source.reading.banner, source.value_range), side)

    def without_private_paths(self) -> "ImageSet":
        """Cut absolute paths, which tell of the user's computer, to the part below their common folder."""
        ids, groups = self.table.id, self.table.group
        if not (is_absolute := ids.map(_is_absolute).astype(bool)).any() and not groups.map(_is_absolute).any():
            return self
        names = ids.mask(is_absolute, pd.Series(_below_common_folder(ids[is_absolute]), ids.index[is_absolute]))
        # A group keeps its identity, so that pictures that are added later can join it.
        frames, is_frame = names.str.partition("#")[0], groups == ids.str.partition("#")[0]
        groups = groups.map(lambda group: digest(group) if _is_absolute(group) else group).mask(is_frame, frames)
        return self.assign(id=names, group=groups)


def _index_type(rows: Any) -> type:
    return bool if np.asarray(rows).dtype == bool else np.intp


def _rows_of(tensor: Tensor, positions: Tensor) -> Tensor:
    return in_chunks(lambda rows: tensor[positions[rows]], len(positions))


def _by_file(table: pd.DataFrame) -> list[list[Any]]:
    """Gather the rows that follow each other and come from one file."""
    rows = table[["source", "path", "box", "digest"]].itertuples()
    return [list(run) for _, run in groupby(rows, lambda row: (row.source, row.path))]


def _is_absolute(name: str) -> bool:
    return name.startswith(("/", "\\")) or name[1:3] in (":/", ":\\")


def _below_common_folder(paths: Iterable[str]) -> Sequence[str]:
    parts = [PureWindowsPath(path).parts for path in paths]
    shared = len(os.path.commonprefix([own[:-1] for own in parts]))
    # Paths that share nothing but the root would still show all their folders.
    return ["/".join(own[max(1, shared, len(own) - _FOLDERS_KEPT - 1) :]) for own in parts]
