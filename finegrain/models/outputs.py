"""What a model gives for some images."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor

from finegrain.compute.large_tensors import chunks, joined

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
    """A model's outputs by name, each with one row per image."""

    @property
    def logits(self) -> Tensor:
        return self["logits"]

    @property
    def features(self) -> Tensor:
        return self["features"]

    def rows(self, index: Any, dtype: torch.dtype | None = None) -> "Outputs":
        """By a slice, a mask or positions."""
        if isinstance(index, slice):
            return Outputs({name: tensor[index].to(dtype or tensor.dtype) for name, tensor in self.items()})
        index = torch.as_tensor(index)
        positions = index.nonzero()[:, 0] if index.dtype == torch.bool else index
        parts = (
            {name: tensor[positions[rows]].to(dtype or tensor.dtype) for name, tensor in self.items()}
            for rows in chunks(len(positions))
        )
        return Outputs(joined(parts, len(positions)))

    def double(self) -> "Outputs":
        return Outputs({name: tensor.double() for name, tensor in self.items()})


def side_by_side(features: Sequence[Tensor]) -> Tensor:
    """The features of as many members as a covariance can hold."""
    return torch.cat(list(features[: max(1, MAX_WIDTH // features[0].shape[1])]), dim=1)
