"""A run's saved outputs, and the table of its predictions."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from finegrain._util.distributed import SharedError
from finegrain._util.tensors import chunks, joined, load_tensors, prefixed, save_tensors, under
from finegrain.data.lineage import Lineage
from finegrain.models.backbones.side_by_side import SideBySide
from finegrain.models.features import head_of, model_inputs, outputs_of
from finegrain.models.heads.linear import trunk_of
from finegrain.models.network import Network, task_of
from finegrain.models.outputs import Outputs
from finegrain.models.settings import ModelSettings
from finegrain.scores.base import ModelCapabilities, State
from finegrain.scores.pool.fit import MOST_POOLED
from finegrain.study.images import images_of, labels_of
from finegrain.study.results.comparisons import labelled_rows
from finegrain.study.splits.manifest import Split


@dataclass(frozen=True)
class SavedOutputs:
    outputs: Outputs
    """One row per manifest row."""
    head: State
    shifted: Outputs = field(default_factory=Outputs)
    """One row per corrupted copy."""
    shift: dict[str, Any] | None = None
    """The settings that those copies were made with."""
    origin: str | None = None
    """The weights and the split that they come from. Format 1 does not say."""
    is_balanced: bool = False
    unlabelled: Tensor | None = None
    """The features of the split's unlabelled pictures."""

    @staticmethod
    def compute(network: Network, split: Split, settings: ModelSettings) -> "SavedOutputs":
        positions, _ = pd.factorize(split.manifest.id)  # Named sets may hold one image twice.
        inputs = model_inputs(network, images_of(split.manifest.drop_duplicates("id"), split.sources), settings)
        outputs = outputs_of(network, inputs)
        outputs = outputs if len(inputs) == len(positions) else outputs.rows(torch.tensor(positions))
        if not all(tensor.min().isfinite() and tensor.max().isfinite() for tensor in outputs.values()):
            raise SharedError("The model's outputs are not finite. Its training most likely diverged: lower train.lr.")
        saved = SavedOutputs(outputs, head_of(network), is_balanced=isinstance(trunk_of(network), SideBySide))
        if split.unlabelled.empty or "features" not in outputs:
            return saved
        pool = images_of(
            split.unlabelled.sample(min(len(split.unlabelled), MOST_POOLED), random_state=0), split.sources
        )
        return replace(saved, unlabelled=outputs_of(network, model_inputs(network, pool, settings)).features)

    @property
    def width(self) -> int:
        return self.outputs.features.shape[1] if "features" in self.outputs else 0

    def capabilities(
        self, split: Split, parameters: Callable[[], dict[str, int]] | None, has_text: bool = False
    ) -> ModelCapabilities:
        """`parameters` gives their sizes, if the model is at hand."""
        features, runs_model = self.outputs.get("features"), bool(parameters) and not split.hierarchy.source.has_vectors
        others = {"linear": self.head, "model": runs_model, "text": has_text, "unlabelled": len(split.unlabelled)}
        others["nonnegative"] = features is not None and bool(features.min() >= 0)
        provides = frozenset({"logits", *self.outputs, *filter(others.get, others)})
        images = int((split.manifest.set == "train").sum())
        return ModelCapabilities(
            provides,
            self.width,
            images,
            split.is_multi_label,
            parameters or dict,
            split.classes,
            split.hierarchy.levels,
        )

    def save(self, path: Path) -> None:
        tensors = prefixed("outputs", self.outputs) | prefixed("head", self.head) | prefixed("shifted", self.shifted)
        tensors |= {} if self.unlabelled is None else {"unlabelled": self.unlabelled}
        save_tensors(path, tensors, {"shift": self.shift, "origin": self.origin, "is_balanced": self.is_balanced})

    @staticmethod
    def load(path: Path) -> "SavedOutputs":
        tensors, info = load_tensors(path)
        info = info if info and "origin" in info else {"shift": info}
        outputs, head, shifted = (under(part, tensors) for part in ("outputs", "head", "shifted"))
        return SavedOutputs(
            Outputs(outputs, head), head, Outputs(shifted, head), unlabelled=tensors.get("unlabelled"), **info
        )


def predictions(split: Split, rows: pd.DataFrame, outputs: Outputs) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The label columns of a scores table, and the details of each decision. `rows` keep the manifest's index."""
    task, labels, predicted = task_of(split.is_multi_label), labels_of(split)[rows.index.tolist()], list[Lineage]()

    def decisions(part: slice) -> dict[str, Tensor]:
        logits = outputs.rows(part).logits.double()
        predicted.extend(task.predicted(logits, split.classes))
        return task.decisions(logits, labels[part])

    found = joined(map(decisions, chunks(len(rows), len(split.classes))), labels.numel())
    table, details = (
        labelled_rows(rows, predicted),
        pd.DataFrame({name: column.numpy() for name, column in found.items()}),
    )
    if "members" in outputs and not split.is_multi_label:
        votes = outputs["members"].argmax(dim=2).sort(dim=1).values
        details["distinct"] = 1 + votes.diff(dim=1).count_nonzero(dim=1).numpy()
    keys = table.loc[table.index.repeat(len(details) // len(table)), ["id", "set"]].reset_index(drop=True)
    return table, pd.concat([keys, details], axis=1)
