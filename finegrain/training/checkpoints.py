"""The state of a training between two epochs."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from finegrain._util.tensors import load_tensors, prefixed, save_tensors, under
from finegrain.models.network import Network


@dataclass
class Checkpoint:
    history: list[dict[str, float]] = field(default_factory=list)
    """One row per finished epoch."""
    chosen_epoch: int = 0
    chosen: dict[str, Tensor] = field(default_factory=dict)
    architecture: dict[str, Any] | None = None
    weights: dict[str, Tensor] = field(default_factory=dict)
    moments: dict[str, Tensor] = field(default_factory=dict)

    def choose(self, network: Network) -> None:
        self.chosen_epoch = len(self.history)
        self.chosen = {name: tensor.detach().clone() for name, tensor in network.state_dict().items()}

    def save(self, path: Path, network: Network, optimizer: Optimizer) -> None:
        tensors = prefixed("weights", network.state_dict())
        if self.chosen_epoch != len(self.history):
            tensors |= prefixed("chosen", self.chosen)
        for index, state in optimizer.state_dict()["state"].items():
            tensors |= prefixed(f"moments.{index}", {name: value for name, value in state.items() if value is not None})
        info = {"history": self.history, "chosen_epoch": self.chosen_epoch, "architecture": network.architecture()}
        save_tensors(path, tensors, info)

    @staticmethod
    def load(path: Path) -> "Checkpoint":
        tensors, info = load_tensors(path)
        weights = under("weights", tensors)
        return Checkpoint(
            **info, chosen=under("chosen", tensors) or weights, weights=weights, moments=under("moments", tensors)
        )

    def restore(self, optimizer: Optimizer) -> None:
        state: dict[int, dict[str, Tensor]] = {}
        parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        for key, tensor in self.moments.items():
            index, name = key.split(".", 1)
            parameter = parameters[int(index)]
            if tensor.shape == parameter.shape:  # A fused optimiser assumes its parameter's memory layout.
                tensor = torch.empty_like(parameter).copy_(tensor)
            state.setdefault(int(index), {})[name] = tensor
        optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
