"""A model's outputs on every image of a split. They are computed once, and the scores read them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from finegrain.compute.distributed import SharedError
from finegrain.compute.tensor_files import load_tensors, prefixed, save_tensors, under
from finegrain.inference.features import model_inputs
from finegrain.inference.passes import outputs_of
from finegrain.models.network import Network
from finegrain.models.outputs import Outputs
from finegrain.models.settings import ModelSettings
from finegrain.scores.base import ModelCapabilities, State
from finegrain.splits.manifest import Split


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

    @staticmethod
    def compute(network: Network, split: Split, settings: ModelSettings) -> "SavedOutputs":
        positions, _ = pd.factorize(split.manifest.id)  # Named sets may hold one image twice.
        inputs = model_inputs(network, split.manifest.drop_duplicates("id"), split.sources, settings)
        outputs = outputs_of(network, inputs).rows(torch.tensor(positions))
        if not all(tensor.min().isfinite() and tensor.max().isfinite() for tensor in outputs.values()):
            raise SharedError("The model's outputs are not finite. Its training most likely diverged: lower train.lr.")
        return SavedOutputs(outputs, head_of(network))

    def capabilities(self, split: Split, parameters: Callable[[], dict[str, int]] | None) -> ModelCapabilities:
        """`parameters` gives their sizes, if the model is at hand."""
        provides = {*self.outputs, *(["linear"] if self.head else []), *(["model"] if parameters else [])}
        features = self.outputs.get("features")
        if features is not None and features.min() >= 0:
            provides.add("nonnegative")
        width, images = 0 if features is None else features.shape[1], int((split.manifest.set == "train").sum())
        return ModelCapabilities(frozenset(provides), width, images, split.is_multi_label, parameters or dict)

    def save(self, path: Path) -> None:
        tensors = prefixed("outputs", self.outputs) | prefixed("head", self.head) | prefixed("shifted", self.shifted)
        save_tensors(path, tensors, {"shift": self.shift, "origin": self.origin})

    @staticmethod
    def load(path: Path) -> "SavedOutputs":
        tensors, info = load_tensors(path)
        info = info if info and "origin" in info else {"shift": info}
        outputs, head, shifted = (under(part, tensors) for part in ("outputs", "head", "shifted"))
        return SavedOutputs(Outputs(outputs), head, Outputs(shifted), **info)


def head_of(network: Network) -> State:
    return {name: part.cpu() for name, part in zip(("weight", "bias"), network.linear_map() or (), strict=False)}
