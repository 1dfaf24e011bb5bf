"""Means over seeds and over draws of the hold-outs, with intervals that count each held-out node once."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from finegrain.measures.intervals import Estimate, Floats, Nodes, Part, jackknife_part

MIN_NODES = 3
"""Fewer held-out nodes than this say nothing about others, so an interval is then over their images."""


def mean_over_seeds(estimates: Sequence[Estimate]) -> Estimate:
    """Repeats on the same images. More seeds shrink the training noise, and leave the sampling error."""
    values, first = [estimate.value for estimate in estimates], estimates[0]
    sides = tuple(np.mean(side, axis=0) for side in zip(*(estimate.left_out for estimate in estimates), strict=True))
    each = [estimate.nodes.left_out for estimate in estimates if estimate.nodes]
    nodes = first.nodes and replace(first.nodes, left_out=np.mean(each, axis=0))
    return Estimate(float(np.mean(values)), sides, first.images, _spread(values), nodes)


def mean_over_draws(estimates: Sequence[Estimate]) -> Estimate:
    """Repeats on other hold-outs of one dataset. They reuse its known images, whose sampling error stays whole."""
    if len(estimates) == 1:
        return estimates[0]
    values, held = [estimate.value for estimate in estimates], [e.nodes for e in estimates if e.nodes]
    is_by_node = len(held) == len(estimates) and len({name for nodes in held for name in nodes.names}) >= MIN_NODES
    parts = list(_node_parts(np.array(values), held) if is_by_node else _spread(values))
    for place, side in enumerate(zip(*(estimate.left_out for estimate in estimates), strict=True)):
        if (sampled := [repeat for repeat in side if len(repeat) > 1]) and not (is_by_node and place == held[0].side):
            variance, freedom = np.mean(list(map(jackknife_part, sampled)), axis=0)
            parts.append((float(variance), float(freedom)))
    return Estimate(float(np.mean(values)), (), min(estimate.images for estimate in estimates), tuple(parts))


def _spread(values: Sequence[float]) -> tuple[Part, ...]:
    return ((float(np.var(values, ddof=1)) / len(values), len(values) - 1),) if len(values) > 1 else ()


def _node_parts(values: Floats, held: Sequence[Nodes]) -> list[Part]:
    """A jackknife that leaves a node out of every draw at once, and what is shared beyond one node."""
    shares, influences = [], []
    for value, nodes in zip(values, held, strict=True):
        within = (1 - nodes.shares) * (value - nodes.left_out)
        shares.append(nodes.shares)
        influences.append(within + nodes.shares * (value - values.mean() - within.sum()))
    weight, influence = (np.concatenate(parts) / len(values) for parts in (shares, influences))

    def leaving_out(units: Sequence[Hashable]) -> Part:
        numbers, _ = pd.factorize(pd.Series(units))
        if not numbers.any():
            return 0.0, 1.0
        variance, _ = jackknife_part(np.bincount(numbers, influence) / (1 - np.bincount(numbers, weight)))
        counts = np.bincount(numbers)  # A node that is drawn again and again leaves the others less to say.
        return variance, max(1.0, float(counts.sum() ** 2 / np.square(counts).sum()) - 1)

    def excess(coarse: Part, fine: float) -> Part:
        return max(0.0, coarse[0] - fine), coarse[1]

    names = [name for nodes in held for name in nodes.names]
    draws = [draw for draw, nodes in enumerate(held) for _ in nodes.names]
    distinct = set(names)
    outermost = [next(name[:end] for end in range(1, len(name) + 1) if name[:end] in distinct) for name in names]
    by_node = leaving_out(names)
    return [
        by_node,
        excess(leaving_out(outermost), by_node[0]),  # A family shares its images with its maker in another draw.
        # The nodes of one draw share a model. Few draws show that badly, so less is then taken off as counted already.
        excess(leaving_out(draws), leaving_out(range(len(names)))[0] * (1 - 1 / len(held)) ** 2),
    ]
