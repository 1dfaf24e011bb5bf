"""Scores from the nearest training images."""

import torch
from pydantic import PositiveInt
from torch import Tensor

from finegrain._util.tensors import in_chunks
from finegrain.models.outputs import Outputs
from finegrain.scores.base import ModelCapabilities, Score, State, unit_length
from finegrain.scores.fit_data import FitData

_BANK_ROWS = 8192


def largest_products(queries: Tensor, bank: Tensor, count: int) -> Tensor:
    """Each query's `count` largest dot products with the bank's rows, in falling order."""
    best = queries[:, :0]
    for part in bank.split(_BANK_ROWS):
        products = torch.cat([best, queries @ part.T], dim=1)
        best = products.topk(min(count, products.shape[1]), dim=1).values
    return best


class _Neighbours(Score):
    k: PositiveInt | None = None
    """By default 10, or the median class size if that is less."""

    def refusal(self, capabilities: ModelCapabilities) -> str | None:
        if self.k and self.k > capabilities.train_images:
            return f"k is {self.k}, and there are only {capabilities.train_images} training images"
        return super().refusal(capabilities)

    def fit(self, known: FitData) -> State:
        k = self.k or min(10, int(known.train_labels.unique(return_counts=True)[1].median()))
        bank = in_chunks(lambda rows: self.entries(known.train.rows(rows)), len(known.train_labels))
        # The count is the length of a tensor, which keeps it a constant in an exported graph.
        return {"bank": bank, "neighbours": torch.zeros(k)}

    def entries(self, train: Outputs) -> Tensor:
        return unit_length(train.features)

    def nearest(self, outputs: Outputs, state: State) -> Tensor:
        return largest_products(unit_length(outputs.features), state["bank"], len(state["neighbours"]))


class NearestNeighbour(_Neighbours):
    """The squared distance to the k-th nearest feature of unit length. Sun et al., 2022, arXiv:2204.06507."""

    name: str = "knn"

    reads = ("features",)
    suits_multi_label = True

    def compute(self, outputs: Outputs, state: State) -> Tensor:
        return (2 - 2 * self.nearest(outputs, state)[:, -1]).clamp_min(0)


class NNGuide(_Neighbours):
    """Energy, weighted by the likeness to confident training images. Park et al., 2023, arXiv:2309.14888."""

    name: str = "nnguide"

    reads = ("logits", "features")

    def entries(self, train: Outputs) -> Tensor:
        return super().entries(train) * train.logits.logsumexp(dim=1, keepdim=True)

    def compute(self, outputs: Outputs, state: State) -> Tensor:
        return -outputs.logits.logsumexp(dim=1) * self.nearest(outputs, state).mean(dim=1)
