"""The features that a detector was fitted on. With them it can learn more or forget, and needs no old picture."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import PureWindowsPath
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from finegrain.compute.large_tensors import chunks, in_chunks
from finegrain.compute.tensor_files import prefixed, tensors_digest, under
from finegrain.config.lineage import Lineage
from finegrain.runtime.hashing import digest, digest_bytes
from finegrain.scores.base import State
from finegrain.splits.labelled import UNIT

IRRELEVANT: Lineage = ()
"""The lineage of an example that belongs to no class."""
CHOOSER, BLANK = "chooser", "blank"
ADDED, PICKED = "added", "picked"
_FOLDERS_KEPT = 3
_TEXTS = ("id", "hash", "group", "role", "taken", "added")


@dataclass(frozen=True)
class Examples:
    features: Tensor
    table: pd.DataFrame
    """One row for each, with its `lineage` and texts that are empty where they are not known.

    Those are its `id`, content `hash` and `group`; any units; and its `role`, which is `chooser` if its class was
    hidden to choose the backbone, and `blank` for a picture of nothing that finegrain has made. `taken` is its time,
    as ISO text. `added` is `added` if its label came through `add`, or `picked` if its verdict had selected it too.
    """

    @staticmethod
    def of(features: Tensor, lineages: Sequence[Lineage], **texts: Any) -> "Examples":
        texts = dict.fromkeys(_TEXTS, [""] * len(lineages)) | texts
        columns = {name: pd.Series(list(values), dtype=object) for name, values in texts.items()}
        return Examples(features, pd.DataFrame({"lineage": pd.Series(list(lineages), dtype=object), **columns}))

    def __len__(self) -> int:
        return len(self.table)

    @cached_property
    def classes(self) -> list[Lineage]:
        return sorted(set(self.table.lineage) - {IRRELEVANT})

    @cached_property
    def labels(self) -> Tensor:
        """Positions in `classes`, and -1 for what is irrelevant."""
        numbers = {lineage: number for number, lineage in enumerate(self.classes)}
        return torch.tensor([numbers.get(lineage, -1) for lineage in self.table.lineage], dtype=torch.long)

    @cached_property
    def known(self) -> "Examples":
        return self.without((self.labels < 0).numpy())

    @cached_property
    def irrelevant(self) -> "Examples":
        return self.without((self.labels >= 0).numpy())

    @cached_property
    def added(self) -> "Examples":
        return self.without(self.texts("added") == "")

    def texts(self, column: str) -> NDArray[np.object_]:
        return self.table[column].to_numpy(object)

    @property
    def units(self) -> dict[str, NDArray[np.object_]]:
        return {name.removeprefix(UNIT): self.texts(name) for name in self.table if name.startswith(UNIT)}

    def without(self, is_dropped: NDArray[np.bool_]) -> "Examples":
        if not is_dropped.any():
            return self
        kept = torch.tensor(np.flatnonzero(~is_dropped))
        features = in_chunks(lambda rows: self.features[kept[rows]], len(kept))
        return Examples(features, self.table[~is_dropped].reset_index(drop=True))

    def relabelled(self, lineages: Mapping[int, Lineage]) -> "Examples":
        """With other lineages at some positions."""
        changed = [lineages.get(position, lineage) for position, lineage in enumerate(self.table.lineage)]
        return replace(self, table=self.table.assign(lineage=pd.Series(changed, dtype=object)))

    def joined(self, more: "Examples") -> "Examples":
        table = pd.concat([self.table, more.table], ignore_index=True).fillna("")
        return Examples(torch.cat([self.features, more.features]), table)

    def without_private_paths(self) -> "Examples":
        """Cut absolute paths, which tell of the user's computer, to the part below their common folder."""
        ids, groups = self.table.id, self.table.group
        if not (is_absolute := ids.map(_is_absolute)).any() and not groups.map(_is_absolute).any():
            return self
        names = ids.mask(is_absolute, pd.Series(below_common_folder(ids[is_absolute].tolist()), ids.index[is_absolute]))
        # A group keeps its identity, so that pictures that are added later can join it.
        frames, is_frame = names.str.partition("#")[0], groups == ids.str.partition("#")[0]
        groups = groups.map(lambda group: digest(group) if _is_absolute(group) else group).mask(is_frame, frames)
        return replace(self, table=self.table.assign(id=names, group=groups))

    def digest(self) -> str:
        return digest(tensors_digest(self.tensors()), self.classes)

    def tensors(self) -> State:
        texts = {name: json.dumps(self.table[name].tolist()) for name in self.table.columns.drop("lineage")}
        packed = {name: torch.tensor(np.frombuffer(text.encode(), np.uint8)) for name, text in texts.items()}
        return {"features": self.features, "labels": self.labels} | prefixed("texts", packed)

    @staticmethod
    def load(tensors: State, classes: Sequence[Lineage]) -> "Examples":
        texts = {name: json.loads(packed.numpy().tobytes()) for name, packed in under("texts", tensors).items()}
        lineages = [IRRELEVANT if label < 0 else classes[label] for label in tensors["labels"].tolist()]
        return Examples.of(tensors["features"], lineages, **texts)


def _is_absolute(name: str) -> bool:
    return PureWindowsPath(name).anchor != "" and name[:3].replace("\\", "/").count("/") > 0


def below_common_folder(paths: Sequence[str]) -> list[str]:
    parts = [PureWindowsPath(path).parts for path in paths]
    shared = len(os.path.commonprefix([own[:-1] for own in parts]))
    # Paths that share nothing but the root would still show all their folders.
    return ["/".join(own[max(1, shared, len(own) - _FOLDERS_KEPT - 1) :]) for own in parts]


def row_hashes(features: Tensor) -> list[str]:
    return [digest_bytes(row.tobytes()) for rows in chunks(len(features)) for row in features[rows].numpy() + 0.0]
