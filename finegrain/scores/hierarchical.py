"""Scores along the predicted class's path through the tree."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor

from finegrain.data.lineage import Lineage
from finegrain.models.outputs import Outputs
from finegrain.scores.base import Score, State
from finegrain.scores.fit_data import FitData


def node_numbers(classes: Sequence[Lineage]) -> Tensor:
    """Classes x levels: the number of each class's ancestor among the nodes of that level."""
    columns = []
    for depth in range(1, len(classes[0]) + 1):
        numbers = {node: number for number, node in enumerate(sorted({lineage[:depth] for lineage in classes}))}
        columns.append([numbers[lineage[:depth]] for lineage in classes])
    return torch.tensor(columns).T.contiguous()


def mass_off_path(logits: Tensor, nodes: Tensor) -> Tensor:
    """Images x levels: 1 - the path probability of the predicted class's ancestor at each level."""
    probabilities, best = logits.softmax(dim=1), logits.argmax(dim=1)
    return torch.stack([(probabilities * (level != level[best].unsqueeze(1))).sum(dim=1) for level in nodes.T], dim=1)


class PathProbability(Score):
    """After Linderman et al., with a node's probability taken as the sum over its classes in a flat softmax."""

    name: str = "path_probability"
    statistic: Literal["mean", "leaf", "mean_entropy", "max_entropy", "min_entropy"] = "mean"

    def fit(self, known: FitData) -> State:
        return {"nodes": node_numbers(known.classes)}

    def compute(self, outputs: Outputs, state: State) -> Tensor:
        if self.statistic in ("mean", "leaf"):
            doubt = mass_off_path(outputs.logits, state["nodes"])
            return doubt.mean(dim=1) if self.statistic == "mean" else doubt[:, -1]
        entropies, is_fork = self._entropies(outputs.logits, state["nodes"])
        if self.statistic == "mean_entropy":
            return entropies.sum(dim=1) / is_fork.sum(dim=1)
        if self.statistic == "max_entropy":
            return entropies.amax(dim=1)
        return entropies.masked_fill(~is_fork, torch.inf).amin(dim=1)

    @staticmethod
    def _entropies(logits: Tensor, nodes: Tensor) -> tuple[Tensor, Tensor]:
        """Of the choice among children at each node on the path, and whether there is more than one child."""
        probabilities, path = logits.softmax(dim=1), nodes[logits.argmax(dim=1)]
        inside = torch.ones_like(probabilities, dtype=torch.bool)
        entropies, forks = [], []
        for level in range(nodes.shape[1]):
            owners = nodes[:, level].expand_as(probabilities)
            children = torch.zeros_like(probabilities).scatter_add(1, owners, probabilities * inside)
            children = children / children.sum(dim=1, keepdim=True)
            entropies.append(-(children * children.clamp_min(1e-30).log()).sum(dim=1))
            on_path = nodes[:, level] == path[:, level, None]
            forks.append((inside & ~on_path).any(dim=1))
            inside = on_path
        return torch.stack(entropies, dim=1), torch.stack(forks, dim=1)
