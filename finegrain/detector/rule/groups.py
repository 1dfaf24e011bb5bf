"""One verdict for several pictures of one object. Their outputs are averaged, and the thresholds come from groups.

Frames of a burst are more alike than separate photographs, and so their mean is less steady. A group is therefore
judged beside calibration groups that amounted to as many independent pictures.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from finegrain.compute.tensor_files import prefixed, under
from finegrain.detector.rule.thresholds import Threshold, rejections_allowed
from finegrain.models.outputs import Outputs
from finegrain.scores.base import State

LARGEST_SIZE = 4


def pooled(outputs: Outputs, groups: Tensor) -> Outputs:
    """The mean of each group. They are numbered from 0, with none left out."""
    sizes = groups.bincount()

    def mean(values: Tensor) -> Tensor:
        sums = values.new_zeros(len(sizes), *values.shape[1:], dtype=torch.float64)
        return sums.index_add_(0, groups, values.double()) / sizes.view(-1, *[1] * (values.ndim - 1))

    return Outputs({name: mean(values) for name, values in outputs.items()}, outputs.head)


def effective_sizes(features: Tensor, groups: Tensor, scale: Tensor) -> Tensor:
    """How many independent pictures each group amounts to, by how much its pictures differ."""
    sizes, means = groups.bincount(), pooled(Outputs(features=features), groups).features
    squares = ((features - means[groups]) * scale).square().sum(dim=1)
    alike = (1 - groups.bincount(squares) / (sizes - 1).clamp_min(1)).clamp(0, 1)
    # Rounding down errs on the safe side.
    return (1 / (alike + (1 - alike) / sizes) + 0.25).long().clamp(1, LARGEST_SIZE)


@dataclass(frozen=True)
class GroupCalibration:
    scale: Tensor
    scores: dict[int, Tensor]
    """The novel scores of known groups in rising order, by their effective size. A size that too few have is absent."""

    def thresholds(self, features: Tensor, groups: Tensor, single: Threshold, accept: float) -> list[Threshold]:
        """Each group's. That of `single` pictures serves where no other does, as it is on the safe side."""
        by_size = {0: single} | {
            size: Threshold(scores[-max(1, rejections_allowed(len(scores), accept))], scores)
            for size, scores in self.scores.items()
        }
        sizes = torch.where(groups.bincount() > 1, effective_sizes(features, groups, self.scale), 0)
        return [by_size[max(stored for stored in by_size if stored <= size)] for size in sizes.tolist()]

    def tensors(self) -> State:
        return prefixed("groups", {str(size): scores for size, scores in self.scores.items()}) | {
            "group_scale": self.scale
        }

    @staticmethod
    def load(tensors: State) -> "GroupCalibration | None":
        if "group_scale" not in tensors:
            return None
        by_size = {int(size): scores for size, scores in under("groups", tensors).items()}
        return GroupCalibration(tensors["group_scale"], by_size)
