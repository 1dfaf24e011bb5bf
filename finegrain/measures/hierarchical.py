"""ProHOC's metrics (Wallin et al., 2025), for answers at any node of the tree."""

from collections import Counter
from collections.abc import Sequence

import pandas as pd

from finegrain.config.lineage import Lineage, ancestry, path_of, tree_distance


def compressed_paths(classes: Sequence[Lineage]) -> list[list[Lineage]]:
    """Each class's way down from the root, without the inner nodes that have one child."""
    children = Counter(node[:-1] for node in {leaf[:depth] for leaf in classes for depth in range(1, len(leaf) + 1)})
    return [[node for node in ancestry(leaf)[1:] if children[node] != 1] for leaf in classes]


def balanced_metrics(
    classes: Sequence[Lineage], truths: Sequence[Lineage], answers: Sequence[Lineage]
) -> tuple[float, float]:
    """The recall of the exact node and the tree distance, averaged per true node. Nodes with one child are gone."""
    kept = {node for path in compressed_paths(classes) for node in path}
    routes = {node: tuple(path_of(step) for step in ancestry(node) if step in kept) for node in {*truths, *answers}}
    distances = pd.Series([tree_distance(routes[a], routes[b]) for a, b in zip(truths, answers, strict=True)])
    nodes = pd.factorize(pd.Series([routes[truth] for truth in truths]))[0]
    return (distances == 0).groupby(nodes).mean().mean(), distances.groupby(nodes).mean().mean()
