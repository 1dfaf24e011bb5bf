"""The images behind a number, and the units that they were sampled in."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from finegrain._util.hashing import digest
from finegrain.data.lineage import Lineage
from finegrain.measures.intervals import IMAGE_BLOCKS, Estimate, Floats, Nodes, image_blocks
from finegrain.measures.pooling import MIN_NODES

_MAX_NODES = 128


@dataclass(frozen=True)
class Sample:
    """Some rows of a table of images."""

    rows: NDArray[np.intp]
    units: NDArray[np.intp]
    """The unit that each row is left out with."""
    unit: str
    count: int
    nodes: tuple[Lineage, ...]
    """The held-out nodes, if the rows are held out."""
    node_of: NDArray[np.intp]

    @staticmethod
    def of(part: pd.DataFrame) -> "Sample":
        """From manifest rows, whose index gives their places."""
        rows, row_nodes = (
            part.index.to_numpy(),
            [lineage[:level] for lineage, level in zip(part.lineage, part.level, strict=True)],
        )
        count = len(set(row_nodes))
        if count > _MAX_NODES:  # Blocks of whole nodes, which are the same in every draw, tell as much far sooner.
            block = {node: (str(int(digest(node), 16) % IMAGE_BLOCKS),) for node in set(row_nodes)}
            row_nodes = [block[node] for node in row_nodes]
        numbers = {node: number for number, node in enumerate(sorted(set(row_nodes)))}
        nodes, node_of = tuple(numbers) if all(numbers) else (), np.array([numbers[node] for node in row_nodes])
        if count >= MIN_NODES:
            return Sample(rows, node_of, "node", count, nodes, node_of)
        keys = [f"group {group}" if group else f"image {key}" for group, key in zip(part.group, part.id, strict=True)]
        count = len(set(keys))
        return Sample(rows, image_blocks(keys), "image" if count == len(keys) else "group", count, nodes, node_of)

    @property
    def needs_node_pass(self) -> bool:
        """Whether its units are images, and leaving out its nodes takes a second measurement."""
        return self.unit != "node" and len(self.nodes) > 1

    def with_nodes(self, estimate: Estimate, side: int, by_node: Estimate) -> Estimate:
        """The estimate, ready for pooling over draws. `by_node` is the same with nodes for units on that side."""
        if not self.nodes:
            return estimate
        left_out: Floats = by_node.left_out[side] if len(self.nodes) > 1 else np.array([estimate.value])
        shares = np.bincount(self.node_of) / len(self.node_of)
        return replace(estimate, nodes=Nodes(side, self.nodes, shares, left_out))

    def share(self, hits: NDArray[np.bool_] | Floats, among: NDArray[np.bool_]) -> Estimate | None:
        """Of the rows in `among`, those in `hits`. Both masks cover the whole table. None if there is no such row."""
        hits, among = (hits * among)[self.rows], among[self.rows]
        if not among.any():
            return None
        value = hits.sum() / among.sum()

        def measure(units: NDArray[np.intp]) -> Estimate:
            is_unit = np.bincount(units) > 0
            rest, size = (mask.sum() - np.bincount(units, mask)[is_unit] for mask in (hits, among))
            left_out = np.divide(rest, size, np.full(len(size), value), where=size > 0)
            return Estimate(float(value), (left_out,), int(among.sum()))

        return self.with_nodes(measure(self.units), 0, measure(self.node_of))
