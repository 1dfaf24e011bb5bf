"""What a model gives for some images."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn.functional import linear

from finegrain._util.tensors import chunks, joined

MAX_WIDTH = 8192
"""The most features whose covariance is still practical."""


Average = Literal["logits", "probabilities"]


def averaged(members: Tensor, average: Average) -> Tensor:
    """Images x members x classes to one row of logits. Either way, the members' mean energy stays readable."""
    if average == "logits":
        return members.mean(dim=1)
    energy = members.logsumexp(dim=2, keepdim=True)
    return (members - energy).logsumexp(dim=1) - math.log(members.shape[1]) + energy.mean(dim=1)


class Outputs(dict[str, Tensor]):
    """A model's outputs by name, each with one row per image.

    Given a linear `head`, the logits need not be stored: images times classes may not fit in memory.
    """

    def __init__(self, tensors: Any = (), head: dict[str, Tensor] | None = None, **named: Tensor) -> None:
        super().__init__(tensors, **named)
        self.head = head

    def __missing__(self, name: str) -> Tensor:
        if name != "logits" or not self.head:
            raise KeyError(name)
        return linear(self.features, self.head["weight"].to(self.features), self.head["bias"].to(self.features))

    @property
    def logits(self) -> Tensor:
        return self["logits"]

    @property
    def features(self) -> Tensor:
        return self["features"]

    @property
    def count(self) -> int:
        return len(next(iter(self.values())))

    def rows(self, index: Any, dtype: torch.dtype | None = None) -> "Outputs":
        """By a slice, a mask or positions."""
        if isinstance(index, slice):
            return Outputs({name: tensor[index].to(dtype or tensor.dtype) for name, tensor in self.items()}, self.head)
        index = torch.as_tensor(index)
        positions = index.nonzero()[:, 0] if index.dtype == torch.bool else index
        parts = (
            {name: tensor[positions[rows]].to(dtype or tensor.dtype) for name, tensor in self.items()}
            for rows in chunks(len(positions))
        )
        return Outputs(joined(parts, len(positions)), self.head)

    def parts(self) -> Iterator["Outputs"]:
        """A few rows at a time, in float64."""
        classes = len(self.head["bias"]) if self.head else self["logits"].shape[1] if "logits" in self else 1
        return (self.rows(rows, torch.float64) for rows in chunks(self.count, classes))

    def double(self) -> "Outputs":
        return Outputs({name: tensor.double() for name, tensor in self.items()}, self.head)


def side_by_side(features: Sequence[Tensor]) -> Tensor:
    """The features of as many members as a covariance can hold."""
    return torch.cat(list(features[: max(1, MAX_WIDTH // features[0].shape[1])]), dim=1)
