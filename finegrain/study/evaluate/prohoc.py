"""ProHOC (Wallin et al., 2025): one classifier per depth, and an answer at any node of the tree."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd
import torch
from torch import Tensor

from finegrain.data.lineage import Lineage, path_of, tree_distance
from finegrain.measures.classification import compressed_paths
from finegrain.models.heads.linear import LinearHead
from finegrain.scores.fit_data import FitData
from finegrain.training.at_once import logistic_head

_DECAY = 1e-3


def nodes_at(paths: Sequence[Sequence[Lineage]], depth: int) -> list[Lineage]:
    """What the classifier of a depth calls each class. A leaf that ends earlier stays itself."""
    return [path[min(depth, len(path) - 1)] for path in paths]


def node_masses(paths: Sequence[Sequence[Lineage]], softmaxes: Sequence[Tensor]) -> dict[Lineage, Tensor]:
    """The probability of each leaf, and of an unknown class below each inner node. Columns are in the nodes' order."""
    masses = dict(zip(sorted(set(nodes_at(paths, 0))), softmaxes[0].T, strict=True))
    for depth, softmax in enumerate(softmaxes[1:], start=1):
        column = {node: place for place, node in enumerate(sorted(set(nodes_at(paths, depth))))}
        for parent in {path[depth - 1] for path in paths if len(path) > depth}:
            children = sorted({path[depth] for path in paths if len(path) > depth and path[depth - 1] == parent})
            shares = softmax[:, [column[child] for child in children]].clamp_min(1e-300)
            total = shares.sum(dim=1)
            entropy = torch.special.entr(shares / total.unsqueeze(1)).sum(dim=1)
            reach = masses[parent] / (total + entropy)
            masses |= dict(zip(children, shares.T * reach, strict=True)) | {parent: entropy * reach}
    return masses


@dataclass(frozen=True)
class ProHOC:
    paths: list[list[Lineage]]
    heads: list[LinearHead]

    @staticmethod
    def fit(known: FitData) -> "ProHOC":
        """Logistic regression on the model's features, as for any other head."""
        paths, features, heads = compressed_paths(known.classes), known.outputs.features.float(), []
        for depth in range(max(map(len, paths))):
            numbers, nodes = pd.factorize(pd.Series(nodes_at(paths, depth)), sort=True)
            heads.append(logistic_head(features, torch.tensor(numbers)[known.labels], len(nodes), _DECAY))
        return ProHOC(paths, heads)

    @torch.no_grad()
    def answers(self, features: Tensor) -> list[Lineage]:
        """The node of least expected tree distance."""
        masses = node_masses(self.paths, [head(features.float()).double().softmax(dim=1) for head in self.heads])
        routes = {node: tuple(map(path_of, path[: end + 1])) for path in self.paths for end, node in enumerate(path)}
        nodes = [*masses, ()]
        distances = torch.tensor(
            [[tree_distance(routes[a], routes.get(b, ())) for b in nodes] for a in masses]
        ).double()
        return [nodes[best] for best in (torch.stack(list(masses.values()), dim=1) @ distances).argmin(dim=1).tolist()]
