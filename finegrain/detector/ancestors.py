"""Naming the ancestor of an unknown class, as surely as hidden branches of the tree show to be safe."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from scipy.optimize import minimize
from torch import Tensor

from finegrain._util.tensors import chunks, prefixed, under
from finegrain.data.lineage import Lineage
from finegrain.detector.hidden_classes import top_depth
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


_ORPHAN_WEIGHT = 3.0
"""Stand-ins with no known ancestor count this much more than those of another depth. Any name is wrong for them, and
a user's unknowns may be mostly such."""
_CAUTION = 1.645
"""The precision must be met with this many standard errors to spare."""
_LEAST_NODES = 3
_EVIDENCE = ["margin", "relative", "classes"]


def nameable_depths(nodes: Tensor) -> list[int]:
    """Those above the classes that have enough nodes to hide one and still be unsure."""
    return [depth for depth in range(1, nodes.shape[1]) if nodes[:, depth - 1].max() + 1 >= _LEAST_NODES]


def claims_about(rest: FitData, rows: Tensor, hidden: int, nodes: Tensor) -> Iterator[pd.DataFrame]:
    """What each level would call these stand-ins, whose nodes of depth `hidden` the `rest` lacks."""
    truths, leaves = nodes[rest.labels[rows]], discriminant(rest.moments, rest.is_balanced)
    about = {"hidden": hidden, "row": rows.numpy(), "stand_in": rows.numpy() * nodes.shape[1] + hidden}
    about["node"] = truths[:, hidden - 1].numpy() * nodes.shape[1] + hidden
    for depth in nameable_depths(nodes):
        if state := fit_level(rest, nodes[:, depth - 1]):
            below, evidence = nearest_node(rest.outputs.features[rows].double(), state, leaves)
            is_right = (nodes[below, depth - 1] == truths[:, depth - 1]).numpy()
            yield pd.DataFrame(evidence.numpy(), columns=_EVIDENCE).assign(**about, depth=depth, is_right=is_right)


def calibrated_ancestors(known: FitData, parts: Sequence[pd.DataFrame], precision: float) -> DiscriminantAncestors:
    """`parts` are the claims about the stand-ins that the novel test rejects."""
    if not parts:
        return DiscriminantAncestors({}, {})
    nodes, levels = node_numbers(known.classes), {}
    claims = pd.concat(parts, ignore_index=True)
    flagged = claims.drop_duplicates(["hidden", "row"]).hidden.value_counts()
    claims["weight"] = np.where(claims.hidden == top_depth(known), _ORPHAN_WEIGHT, 1) / claims.hidden.map(flagged)
    for depth in reversed(nameable_depths(nodes)):
        ranked = claims[claims.depth == depth]
        trust = _trust(ranked)
        ranked = ranked.assign(sureness=ranked[_EVIDENCE].to_numpy() @ trust).sort_values("sureness", ascending=False)
        if (count := _safe_count(ranked, precision)) and (state := fit_level(known, nodes[:, depth - 1])):
            levels[depth] = state | {
                "trust": torch.tensor(trust),
                "threshold": torch.tensor(ranked.sureness.iloc[count - 1]),
            }
            claims = claims[~claims.stand_in.isin(ranked.stand_in[:count])]
    return DiscriminantAncestors(levels, discriminant(known.moments, known.is_balanced) if levels else {})


def _trust(claims: pd.DataFrame) -> NDArray[np.float64]:
    """The weight of each kind of evidence, by logistic regression. More evidence never counts against a name."""
    if claims.is_right.nunique() < 2:
        return np.ones(len(_EVIDENCE))
    spread, signs = claims[_EVIDENCE].std().clip(lower=1e-9).to_numpy(), 2.0 * claims.is_right.to_numpy() - 1
    evidence, weights = claims[_EVIDENCE].to_numpy() / spread, (claims.weight / claims.weight.mean()).to_numpy()

    def loss(point: NDArray[np.float64]) -> float:
        return float(
            weights @ np.logaddexp(0, -signs * (evidence @ point[1:] + point[0])) + 1.5 * point[1:] @ point[1:]
        )

    return (
        minimize(loss, np.zeros(1 + len(spread)), bounds=[(None, None)] + [(1e-3, None)] * len(spread)).x[1:] / spread
    )


def _safe_count(claims: pd.DataFrame, precision: float) -> int:
    """How many of the claims, the surest first, may be made. A node's images err together, so nodes give the error."""
    weight, right = claims.weight, claims.weight * claims.is_right
    total = weight.cumsum()
    found = right.cumsum() / total
    # Each claim changes its own node's term of the sum of (right - found * weight)².
    node_weight, node_right = (values.groupby(claims.node).cumsum() for values in (weight, right))
    terms = [
        (a * b - (a - da) * (b - db)).cumsum()
        for (a, da), (b, db) in combinations_with_replacement([(node_right, right), (node_weight, weight)], 2)
    ]
    by_node = (terms[0] - 2 * found * terms[1] + found**2 * terms[2]).clip(lower=0)
    error = np.sqrt(np.maximum(by_node, precision * (1 - precision) * (weight**2).cumsum())) / total
    is_safe = (found - _CAUTION * error >= precision) & ((~claims.node.duplicated()).cumsum() >= _LEAST_NODES)
    return int(np.flatnonzero(is_safe).max(initial=-1)) + 1
