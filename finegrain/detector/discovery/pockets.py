"""Pockets: places where a batch is dense and the stored examples are scarce.

Batch and examples are clustered together by Ward's linkage. Each node of that tree is a candidate, and its evidence
is how unlikely its lack of examples would be if the batch held only known classes.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.cluster.hierarchy import linkage
from scipy.special import ndtri, rel_entr
from torch import Tensor

from finegrain._util.tensors import chunks

FEWEST_OBJECTS = 4
_MOST_EXAMPLES = 0.5
"""A pocket has at most this share of the examples that are expected there."""
_NOVELTY_WEIGHT, _MOST_NOVELTY = 0.5, 1.5
_BY_CHANCE = 3.0
"""Splitting few pictures finds a distance of about so many times their means' squared standard error."""

Rows = NDArray[np.intp]
Floats = NDArray[np.float64]


class Side(NamedTuple):
    """The batch, or the examples."""

    points: Tensor
    linked: Rows
    """Those that are leaves of the tree. Each other one joins its nearest leaf."""
    weights: Floats
    """The pictures of one object add up to 1."""
    example_chance: Floats
    """That a picture at this place is an example, if the batch holds only known classes."""
    class_size: Floats
    """How many objects, of both sides, the class at this place has."""


class Pocket(NamedTuple):
    rows: Rows
    evidence: float


@dataclass(frozen=True)
class _Tree:
    children: Rows
    """Of the nodes after the leaves."""
    sums: Floats
    """By node: the batch's objects, the examples', the examples expected, the batch's normal scores of novelty,
    and the sizes of the classes."""
    moments: Floats
    """By node, over its leaves from the batch: their count, and their sum."""

    @property
    def leaves(self) -> int:
        return len(self.children) + 1

    def evidence(self) -> Floats:
        """The log-likelihood ratio of the table of batch and examples, inside the node and in the rest of its class.

        Doubtful single verdicts add to it, though never much more than it has: the outskirts of a known class are
        doubtful too.
        """
        batch, examples, expected, novelty, sizes = self.sums.T
        total = (batch + examples).clip(1e-9)
        outside = np.maximum(sizes / total**2 - 1, 0.1)  # The rest of the class, in sizes of the node.
        lack = np.minimum(expected - examples, outside * (total - expected))
        cells = [
            (examples, expected),
            (batch, total - expected),
            (outside * expected + lack, outside * expected),
            (outside * (total - expected) - lack, outside * (total - expected)),
        ]
        scarcity = np.sum([rel_entr(seen.clip(0), usual.clip(1e-9)) for seen, usual in cells], axis=0)
        is_pocket = (examples <= _MOST_EXAMPLES * expected) & (batch > FEWEST_OBJECTS - 1e-6)
        return np.where(is_pocket, scarcity + np.minimum(_NOVELTY_WEIGHT * novelty, _MOST_NOVELTY * scarcity), 0.0)

    def separation(self, first: int, second: int) -> float:
        """The squared distance between two nodes' means, less what chance adds. It does not grow with the batch."""
        if min(self.moments[first, 0], self.moments[second, 0]) < FEWEST_OBJECTS:
            return 0.0
        counts, sums = self.moments[[first, second], 0], self.moments[[first, second], 1:]
        means = sums / counts[:, None]
        variance = counts @ (1 - np.square(means).sum(axis=1)) / (counts.sum() - 2)  # The points have unit length.
        return float(np.square(means[0] - means[1]).sum() - _BY_CHANCE * variance * (1 / counts).sum())

    def below(self, node: int) -> list[int]:
        found, waiting = [], [node]
        while waiting:
            if (node := waiting.pop()) < self.leaves:
                found.append(node)
            else:
                waiting.extend(self.children[node - self.leaves])
        return found


def find_pockets(batch: Side, examples: Side, p_values: Floats, least: float, apart: float) -> list[Pocket]:
    """Those with more than the `least` evidence. None holds two groups whose means lie further `apart`."""
    leaves, from_batch = torch.cat([side.points[side.linked] for side in (batch, examples)]), len(batch.linked)
    homes = [_nearest_leaves(side.points, leaves) for side in (batch, examples)]
    homes[0][batch.linked], homes[1][examples.linked] = np.split(np.arange(len(leaves)), [from_batch])

    sums = np.zeros((2 * len(leaves) - 1, 5))
    for column, (side, home) in enumerate(zip((batch, examples), homes, strict=True)):
        np.add.at(sums[:, column], home, side.weights)
        np.add.at(sums[:, 2], home, side.weights * side.example_chance)
        np.add.at(sums[:, 4], home, side.weights * side.class_size)
    np.add.at(sums[:, 3], homes[0], batch.weights * -ndtri(p_values.clip(0.01, 0.99)))
    moments = np.zeros((len(sums), 1 + leaves.shape[1]))
    moments[:from_batch, 0], moments[:from_batch, 1:] = 1, leaves[:from_batch].numpy()
    children = linkage(torch.pdist(leaves).numpy(), "ward")[:, :2].astype(np.intp)
    for node, (first, second) in enumerate(children, start=len(leaves)):
        sums[node], moments[node] = sums[first] + sums[second], moments[first] + moments[second]

    tree = _Tree(children, sums, moments)
    evidence = tree.evidence()
    nodes = _chosen(tree, evidence - least, apart)
    return [Pocket(np.flatnonzero(np.isin(homes[0], tree.below(node))), evidence[node]) for node in nodes]


def _chosen(tree: _Tree, gains: Floats, apart: float) -> list[int]:
    """From the leaves up, a node takes the place of the pockets below it if it gains more, and is one class."""
    below: dict[int, list[int]] = {}
    is_mixed = np.zeros(len(gains), dtype=bool)
    for node, (first, second) in enumerate(tree.children, start=tree.leaves):
        is_mixed[node] = is_mixed[first] or is_mixed[second] or tree.separation(first, second) > apart
        found = below.pop(first, []) + below.pop(second, [])
        below[node] = [node] if not is_mixed[node] and gains[node] > gains[found].sum() else found
    return [node for nodes in below.values() for node in nodes]


def _nearest_leaves(points: Tensor, leaves: Tensor) -> Rows:
    parts = chunks(len(points), len(leaves) // 16 + 1)
    return torch.cat([(points[rows] @ leaves.T).argmax(dim=1) for rows in parts]).numpy()
