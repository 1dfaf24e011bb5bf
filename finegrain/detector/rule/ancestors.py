"""Naming the ancestor of an unknown class."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from finegrain.compute.large_tensors import chunks
from finegrain.compute.tensor_files import prefixed, under
from finegrain.config.lineage import Lineage
from finegrain.models.outputs import Outputs
from finegrain.scores.base import State
from finegrain.scores.fit_data import FitData
from finegrain.scores.gaussian import discriminant, projected, squared_distances, with_background
from finegrain.scores.hierarchical import mass_off_path, node_numbers


@dataclass(frozen=True)
class PathAncestors:
    """Follows the predicted class's path down the tree for as long as the softmax is sure of it."""

    nodes: Tensor
    doubts: Tensor
    """For each level above the leaves, the probability off the path below which an ancestor is named."""

    @staticmethod
    def fit(outputs: Outputs, labels: Tensor, classes: Sequence[Lineage], sure: float) -> "PathAncestors":
        """With its own node hidden, an image can only be named wrongly. A real claim must beat most of those."""
        nodes = node_numbers(classes)
        doubts = torch.full((nodes.shape[1] - 1,), 0.5, dtype=torch.float64)
        for level, column in enumerate(nodes.T[:-1]):
            if column.max() >= 2:  # With fewer than three nodes, hiding one leaves no choice to be unsure about.
                masses = []
                for rows in chunks(len(labels), len(classes)):
                    is_in_node = column == column[labels[rows]].unsqueeze(1)
                    hidden = outputs.rows(rows).logits.double().masked_fill(is_in_node, -math.inf)
                    masses.append(mass_off_path(hidden, nodes)[:, level])
                doubts[level] = torch.cat(masses).quantile(1 - sure).clamp_max(0.5)
        return PathAncestors(nodes, doubts)

    def name(self, outputs: Outputs) -> tuple[Tensor, Tensor]:
        """A class below the ancestor, and how many names of its lineage are the ancestor's."""
        logits = outputs.logits
        is_sure, best = mass_off_path(logits, self.nodes)[:, :-1] < self.doubts, logits.argmax(dim=1)
        kept = torch.zeros_like(best)
        for level in range(len(self.doubts)):
            kept = kept + (is_sure[:, level] & (kept == level)).long()
        return best, kept

    def tensors(self) -> State:
        return {"doubts": self.doubts}


@dataclass(frozen=True)
class DiscriminantAncestors:
    """One discriminant per level tells its nodes apart. The deepest one that is sure enough gives the name."""

    levels: dict[int, State]
    """By depth. A level at which the precision cannot be met is absent."""
    leaves: State
    """The discriminant of the classes."""

    def name(self, outputs: Outputs) -> tuple[Tensor, Tensor]:
        below = depths = torch.zeros_like(outputs.features[:, 0]).long()
        for depth, state in sorted(self.levels.items()):
            nearest, evidence = nearest_node(outputs.features, state, self.leaves)
            is_sure = (evidence * state["trust"]).sum(dim=1) >= state["threshold"]
            below, depths = torch.where(is_sure, nearest, below), torch.where(is_sure, depth, depths)
        return below, depths

    def tensors(self) -> State:
        tensors = prefixed("leaves", self.leaves)
        for depth, state in self.levels.items():
            tensors |= prefixed(f"ancestors.{depth}", state)
        return tensors


Ancestors = PathAncestors | DiscriminantAncestors


def load_ancestors(tensors: State, classes: Sequence[Lineage]) -> Ancestors:
    if "doubts" in tensors:
        return PathAncestors(node_numbers(classes), tensors["doubts"])
    levels = {depth: state for depth in range(len(classes[0])) if (state := under(f"ancestors.{depth}", tensors))}
    return DiscriminantAncestors(levels, under("leaves", tensors))


def fit_level(known: FitData, nodes: Tensor) -> State | None:
    """`nodes` numbers each class's ancestor. None if there is nothing to choose between."""
    moments, present = known.moments.merged(nodes), known.moments.present
    if len(moments.present) < 2:
        return None
    below = torch.zeros(len(moments.counts), dtype=torch.long).scatter_reduce(0, nodes[present], present, "amax")
    state = with_background(moments, discriminant(moments, known.is_balanced))
    return state | {"below": below[moments.present], "owners": torch.searchsorted(moments.present, nodes[present])}


def nearest_node(features: Tensor, state: State, leaves: State) -> tuple[Tensor, Tensor]:
    """A class below the nearest node, and three kinds of evidence for that node.

    They are its margin over the next node, its relative score, and the margin of its classes over all others.
    """
    points = projected(features, state)
    distances, nodes = squared_distances(points, state["means"]).topk(2, dim=1, largest=False)
    to_classes = squared_distances(projected(features, leaves), leaves["means"])
    is_below = state["owners"] == nodes[:, :1]
    evidence = torch.stack(
        [
            distances[:, 1] - distances[:, 0],
            (points @ state["background"]).square().sum(dim=1) - distances[:, 0],
            to_classes.masked_fill(is_below, math.inf).amin(dim=1)
            - to_classes.masked_fill(~is_below, math.inf).amin(dim=1),
        ],
        dim=1,
    )
    # A huge value of one kind must not outvote the others.
    return state["below"][nodes[:, 0]], evidence.sign() * (1 + evidence.abs() / 10).log()
