"""How sure a name must be to reach a precision. Known subtrees are hidden in turn, and play the unknown."""

from collections.abc import Iterator, Sequence
from itertools import combinations_with_replacement

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from scipy.optimize import minimize
from torch import Tensor

from finegrain.detector.fitting.hidden_classes import top_depth
from finegrain.detector.rule.ancestors import DiscriminantAncestors, fit_level, nearest_node
from finegrain.scores.fit_data import FitData
from finegrain.scores.gaussian import discriminant
from finegrain.scores.hierarchical import node_numbers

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
