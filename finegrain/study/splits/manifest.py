"""A finished split: its table, its identity, and its folder."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from finegrain._util.config import validate
from finegrain._util.errors import Faults, InputError
from finegrain._util.hashing import digest
from finegrain._util.io import atomic_path
from finegrain._util.outputs import output_folder, read_info, write_info
from finegrain._util.tables import read_frame, write_csv, write_frame
from finegrain._util.yaml import read_document, write_document
from finegrain.data.decode import Box, PictureError, Size
from finegrain.data.groups import numbered_groups
from finegrain.data.hierarchy import Hierarchy
from finegrain.data.lineage import Lineage
from finegrain.data.sources.base import Source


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


def read_picture(row: Any, sources: Mapping[str, Source], size: Size | None) -> NDArray[np.uint8]:
    """Decode and crop the picture of one manifest row."""
    source = sources[row.origin]
    try:
        return source.pixels(source.unchanged_content(row.path, row.digest), size, row.box)
    except PictureError as error:
        raise source.unusable(row.path, error) from error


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
    unlabelled: pd.DataFrame = field(default_factory=pd.DataFrame)
    """The pool, in the manifest's columns and without its labels."""

    @cached_property
    def fingerprint(self) -> str:
        own = fingerprint_of(self.manifest)
        return digest(own, fingerprint_of(self.unlabelled)) if len(self.unlabelled) else own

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
        if count := len(self.unlabelled):
            rows.append({"set": "unlabelled", "role": "unlabelled", "images": count, "classes": 0, "nodes": 0})
        return pd.DataFrame(rows)

    def summary(self) -> str:
        kept = self.manifest.id.nunique() + len(self.unlabelled)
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
            if len(self.unlabelled):
                write_frame(scratch / "unlabelled.parquet", self.unlabelled)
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
        if (folder / "unlabelled.parquet").is_file():
            split.unlabelled = read_frame(folder / "unlabelled.parquet")
        if not set(Row._fields) <= set(manifest) or split.fingerprint != info["fingerprint"]:
            raise InputError(f"{folder / 'manifest.parquet'}: it changed after it was audited. Make the split again.")
        return split
