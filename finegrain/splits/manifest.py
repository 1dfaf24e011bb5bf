"""A finished split: its table, its identity, and its folder."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import chain, groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL import Image

from finegrain.config.lineage import Lineage
from finegrain.config.settings import validate
from finegrain.files.folders import read_info, write_info
from finegrain.files.framing import SQUEEZED, Framing
from finegrain.files.pictures import Box, PictureError, Size, decode
from finegrain.files.tables import read_frame, write_csv, write_frame
from finegrain.files.written import output_folder
from finegrain.files.yaml import read_document, write_document
from finegrain.runtime.atomic import atomic_path
from finegrain.runtime.errors import Faults, InputError
from finegrain.runtime.hashing import digest
from finegrain.runtime.threads import in_threads
from finegrain.sources.base import Source
from finegrain.sources.frames import FrameSource
from finegrain.splits.hierarchy import Hierarchy


class Row(NamedTuple):
    id: str
    set: str
    role: str
    lineage: Lineage
    level: int
    """For a held-out image, the depth of its held-out node. Otherwise 0."""
    group: str
    origin: str
    """The true-OOD set whose source holds the image. Empty for the main source."""
    path: str
    box: Box | None
    digest: str


def read_picture(
    row: Any, sources: Mapping[str, Source], size: Size | None, draft: bool = True, framing: Framing = SQUEEZED
) -> NDArray[np.uint8]:
    """The cropped pixels of a manifest row."""
    source = sources[row.origin]

    def pixels(content: bytes) -> NDArray[np.uint8]:
        if framing == SQUEEZED:
            return source.pixels(content, size, row.box, draft)
        return decode(Image.fromarray(source.pixels(content, None, row.box, draft)), size, framing=framing)

    return read_content(row, sources, pixels)


def read_pictures(
    rows: Iterable[Any], sources: Mapping[str, Source], size: Size, draft: bool, framing: Framing
) -> Iterator[NDArray[np.uint8]]:
    """Of many rows, on all cores. Boxes of one frame that follow each other share one decoding of it."""

    def read(run: list[Any]) -> list[NDArray[np.uint8]]:
        source = sources[run[0].origin]
        if not isinstance(source, FrameSource) or not all(row.box for row in run):
            return [read_picture(row, sources, size, draft, framing) for row in run]

        def crops(content: bytes) -> list[Any]:
            found = source.crops(content, [row.box for row in run], partial(decode, size=size, framing=framing))
            if errors := [crop for crop in found if isinstance(crop, PictureError)]:
                raise errors[0]
            return found

        return read_content(run[0], sources, crops)

    runs = [list(run) for _, run in groupby(rows, lambda row: (row.origin, row.path))]
    return chain.from_iterable(in_threads(read, runs, weight=len))


def numbered_groups(names: pd.Series) -> NDArray[np.intp]:
    """For each image, its group's number. An image with no group is its own."""
    numbers, _ = pd.factorize(names.mask(names == ""))
    return pd.factorize(np.where(numbers < 0, -1 - np.arange(len(numbers)), numbers))[0]


def read_content(row: Any, sources: Mapping[str, Source], convert: Callable[[bytes], Any] = bytes) -> Any:
    """What the source holds for a manifest row, if that is still what it was."""
    source = sources[row.origin]
    try:
        content = source.read(row.path)
        if source.digest(row.path, content) != row.digest:
            raise PictureError("it changed after the split was made")
        return convert(content)
    except (PictureError, OSError) as error:
        raise InputError(
            f"{source.locate(row.path)}: cannot be used ({error}). If the data has moved, pass its folder as --data. "
            "Otherwise restore it, or split again."
        ) from error


def source_kinds(folder: Path) -> set[str]:
    """Those that a stored split names, whether or not they are registered."""
    hierarchy = read_document(folder / "hierarchy.yaml").data
    sources = [hierarchy.get("source"), *(hierarchy.get("true_ood") or {}).values()]
    return {source["kind"] for source in sources if isinstance(source, dict) and "kind" in source}


def _attribute_columns(manifest: pd.DataFrame) -> list[str]:
    return ["attributes"] if "attributes" in manifest else []


def fingerprint_of(manifest: pd.DataFrame) -> str:
    columns = ("id", "set", "role", "lineage", "group", "box", "digest", *_attribute_columns(manifest))
    return digest(sorted(zip(*(manifest[column].tolist() for column in columns), strict=True), key=lambda row: row[:2]))


@dataclass
class Split:
    """The images of one experiment. `manifest` has one row per image and set."""

    hierarchy: Hierarchy
    manifest: pd.DataFrame
    dropped: pd.DataFrame
    draw: int = 0
    protocol: str = ""
    """What the hold-out draws of one hierarchy on the same images have in common."""
    warnings: list[str] = field(default_factory=list)

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint_of(self.manifest)

    @cached_property
    def training_fingerprint(self) -> str:
        """Of the images that a model learns from and is validated on, in their order."""
        seen = self.manifest[self.manifest.set.isin(["train", "val"])]
        columns = ("set", "lineage", "box", "digest", *_attribute_columns(seen))
        return digest([seen[column].tolist() for column in columns], self.classes, self.hierarchy.source.banner)

    @property
    def is_multi_label(self) -> bool:
        return self.hierarchy.multi_label

    @cached_property
    def classes(self) -> list[Lineage]:
        """The known classes or attributes, in the order of a model's outputs."""
        known = self.manifest[self.manifest.role == "known"]
        return sorted(
            {(name,) for present in known.attributes for name in present} if self.is_multi_label else set(known.lineage)
        )

    @cached_property
    def sources(self) -> dict[str, Source]:
        return self.hierarchy.sources()

    def sets(self, role: str) -> list[str]:
        return list(self.manifest.set[self.manifest.role == role].unique())

    def labels(self) -> list[int]:
        """Each row's position in `classes`, or -1 if it has none."""
        index = {} if self.is_multi_label else {lineage: position for position, lineage in enumerate(self.classes)}
        rows = zip(self.manifest.lineage, self.manifest.role, strict=True)
        return [index.get(lineage, -1) if role == "known" else -1 for lineage, role in rows]

    def group_numbers(self) -> NDArray[np.intp]:
        return numbered_groups(self.manifest.group)

    def targets(self) -> NDArray[np.bool_]:
        """Rows x classes: which of them each image has."""
        if not self.is_multi_label:
            return np.array(self.labels())[:, None] == np.arange(len(self.classes))
        return np.array([[name in present for (name,) in self.classes] for present in self.manifest.attributes])

    def counts(self) -> pd.DataFrame:
        """Images, classes and held-out nodes per set."""
        rows: list[dict[str, Any]] = []
        for (name, role), part in self.manifest.groupby(["set", "role"], sort=False):
            nodes = {lineage[:level] for lineage, level in zip(part.lineage, part.level, strict=True) if level}
            classes = set(part.lineage) - {()}
            if self.is_multi_label and role != "true_ood":
                classes = {name for present in part.attributes for name in present}
            rows.append({"set": name, "role": role, "images": len(part), "classes": len(classes), "nodes": len(nodes)})
        return pd.DataFrame(rows)

    def summary(self) -> str:
        kept = self.manifest.id.nunique()
        lines = [
            f"Split '{self.hierarchy.name}', fingerprint {self.fingerprint}",
            self.counts()
            .rename(columns={"nodes": "held-out nodes", "classes": "attributes" if self.is_multi_label else "classes"})
            .replace(0, "-")
            .to_string(index=False),
            f"{kept:,} kept + {len(self.dropped):,} dropped = {kept + len(self.dropped):,} images",
            *(f"  {count:>7,} dropped: {reason}" for reason, count in self.dropped.reason.value_counts().items()),
            "Audit passed: no held-out class, group or duplicate image crosses from training into evaluation.",
        ]
        return "\n".join(lines)

    def save(self, folder: Path, is_output: bool = False) -> None:
        """A split that `is_output` of a command keeps what a user has changed. A run's own copy is restored."""
        with output_folder(folder) if is_output else atomic_path(folder) as scratch:
            write_frame(scratch / "manifest.parquet", self.manifest)
            write_frame(scratch / "dropped.parquet", self.dropped)
            write_csv(scratch / "sets.csv", self.counts())
            write_document(scratch / "hierarchy.yaml", self.hierarchy.dump())
            info = {"key": self.fingerprint, "fingerprint": self.fingerprint, "name": self.hierarchy.name}
            write_info(
                scratch, "split", info | {"draw": self.draw, "protocol": self.protocol, "warnings": self.warnings}
            )

    def is_saved_in(self, folder: Path) -> bool:
        try:
            stored, counts = Split.load(folder), (folder / "sets.csv").read_bytes()
        except (InputError, OSError):
            return False
        mine, theirs = ((s.fingerprint, s.hierarchy.dump(), s.manifest.path.tolist(), s.draw) for s in (self, stored))
        return mine == theirs and counts.count(b"\n") > self.manifest.set.nunique()

    @staticmethod
    def load(folder: Path) -> "Split":
        info, faults = read_info(folder, "split"), Faults()
        hierarchy = validate(Hierarchy, read_document(folder / "hierarchy.yaml"), faults)
        faults.raise_any()
        manifest, dropped = (read_frame(folder / f"{name}.parquet") for name in ("manifest", "dropped"))
        split = Split(hierarchy, manifest, dropped, info["draw"], info["protocol"], info["warnings"])
        if not set(Row._fields) <= set(manifest) or split.fingerprint != info["fingerprint"]:
            raise InputError(f"{folder / 'manifest.parquet'}: it changed after it was audited. Make the split again.")
        return split
