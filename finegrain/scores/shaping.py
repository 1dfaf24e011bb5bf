"""Energy after the features are reshaped."""

from abc import abstractmethod
from typing import Annotated, ClassVar, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from finegrain.models.outputs import Outputs
from finegrain.scores.base import Score, State, head_logits
from finegrain.scores.fit_data import FitData

Percentile = Annotated[float, Field(gt=0, lt=100)]


class _Shaped(Score):
    percentile: Percentile = 90

    reads: ClassVar[tuple[str, ...]] = ("features", "linear", "nonnegative")

    @abstractmethod
    def shape(self, features: Tensor, state: State) -> Tensor: ...

    def fit(self, known: FitData) -> State:
        return dict(known.head)

    def compute(self, outputs: Outputs, state: State) -> Tensor:
        return -head_logits(self.shape(outputs.features, state), state).logsumexp(dim=1)

    def strongest(self, features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The values and places of each row's top features, and the factor exp(sum of all / sum of those)."""
        width = features.shape[1]
        values, places = features.topk(max(1, width - round(width * self.percentile / 100)), dim=1)
        ratio = features.sum(dim=1, keepdim=True) / values.sum(dim=1, keepdim=True).clamp_min(1e-30)
        return values, places, ratio.exp()


class ReAct(_Shaped):
    """Sun et al., 2021, arXiv:2111.12797."""

    name: str = "react"

    reads = ("features", "linear")

    def fit(self, known: FitData) -> State:
        return known.head | {"ceiling": torch.tensor(np.percentile(known.train.features.numpy(), self.percentile))}

    def shape(self, features: Tensor, state: State) -> Tensor:
        return features.minimum(state["ceiling"])


class Ash(_Shaped):
    """Djurisic et al., 2023, arXiv:2209.09858."""

    name: str = "ash"
    variant: Literal["b", "s"] = "b"

    def shape(self, features: Tensor, state: State) -> Tensor:
        values, places, factor = self.strongest(features)
        level = (features.sum(dim=1, keepdim=True) / values.shape[1]).expand_as(values)
        return torch.zeros_like(features).scatter(1, places, level if self.variant == "b" else values * factor)


class Scale(_Shaped):
    """Xu et al., 2024, arXiv:2310.00227."""

    name: str = "scale"
    percentile: Percentile = 85

    def shape(self, features: Tensor, state: State) -> Tensor:
        return features * self.strongest(features)[2]
