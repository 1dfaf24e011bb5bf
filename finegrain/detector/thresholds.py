"""Thresholds on scores, for single pictures and for groups. Known images alone set them.

Frames of a burst are more alike than separate photographs, and so their mean is less steady. A group is therefore
judged beside calibration groups that amounted to as many independent pictures.
"""

import math
from dataclasses import dataclass
from fractions import Fraction

import torch
from torch import Tensor

from finegrain._util.tensors import prefixed, under
from finegrain.models.outputs import Outputs
from finegrain.scores.base import State


@dataclass(frozen=True)
class Threshold:
    limit: Tensor
    """A score above it is rejected."""
    calibration: Tensor
    """The scores of the known calibration images, in rising order."""
    independent: Tensor | None = None
    """One of those scores from each group, if some images share one."""

    def rejects(self, values: Tensor) -> Tensor:
        return ~(values <= self.limit)  # So that a score that is not a number is rejected.

    def p_values(self, values: Tensor) -> Tensor:
        """The conformal chance that a known image scores at least this high."""
        as_high = len(self.calibration) - torch.searchsorted(self.calibration, values.contiguous())
        return (1 + as_high.double()) / (1 + len(self.calibration))

    def tensors(self) -> State:
        """The limit is stored as text, where people can read it."""
        return {"calibration": self.calibration} | (
            {} if self.independent is None else {"independent": self.independent}
        )

    @staticmethod
    def load(limit: float, tensors: State) -> "Threshold":
        return Threshold(torch.tensor(limit, dtype=torch.float64), tensors["calibration"], tensors.get("independent"))


def rejections_allowed(images: int, accept: float) -> int:
    """A threshold at the m-th highest of n scores rejects a fresh known image with chance m / (n + 1)."""
    return math.floor((images + 1) * (1 - Fraction(str(accept))))


def shortage(images: int, accept: float, uses_folds: bool = False, fix: str = "") -> str | None:
    """Says so if there are too few calibration images for the rate. Each of the two tests needs one rejection."""
    if rejections_allowed(images, accept) >= 2:
        return None
    needed = math.ceil(2 / (1 - Fraction(str(accept)))) - 1
    fix = fix or ("Add training images" if uses_folds else "Raise val_fraction")
    return (
        f"The detector has {images} calibration images, too few to accept {accept:.1%} of known images: that needs "
        f"{needed}. Its thresholds promise only {max(0, images - 1) / (images + 1):.1%}. "
        f"{fix}, or lower detector.accept."
    )


def novel_limit(scores: Tensor, accept: float, is_irrelevant: Tensor | None = None, reserved: float = 0.0) -> Tensor:
    """Find the score that a share `accept` of new known images stay below, on average.

    It lies between two of the `scores`, since rounding to one of few would accept too many. Images that are taken for
    irrelevant use up rejections, and `reserved` ones are kept for the foreign test.
    """
    rank = round((len(scores) + 1) * (1 - accept) - reserved, 6)
    if is_irrelevant is not None and not is_irrelevant.all():
        scores, rank = scores[~is_irrelevant], rank - int(is_irrelevant.sum())
    rank = min(max(rank, 1), len(scores))
    highest = scores.topk(math.ceil(rank)).values
    return torch.lerp(highest[math.floor(rank) - 1], highest[-1], rank % 1)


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


@dataclass(frozen=True)
class Calibration:
    novel: Threshold
    foreign: Threshold
    groups: GroupCalibration | None = None
    """Absent for a score that runs the model, and in the oldest detectors."""
    class_offsets: Tensor | None = None
    """How much higher the novel threshold is for a picture whose nearest class is this one."""

    def comparable(self, novel: Tensor, nearest: Tensor) -> Tensor:
        """Novel scores on the scale of the threshold."""
        return novel if self.class_offsets is None else novel - self.class_offsets[nearest]

    def tensors(self) -> State:
        tensors = prefixed("novel", self.novel.tensors()) | prefixed("foreign", self.foreign.tensors())
        if self.class_offsets is not None:
            tensors["class_offsets"] = self.class_offsets
        return tensors | (self.groups.tensors() if self.groups else {})

    @staticmethod
    def load(novel_limit: float, foreign_limit: float, tensors: State) -> "Calibration":
        return Calibration(
            Threshold.load(novel_limit, under("novel", tensors)),
            Threshold.load(foreign_limit, under("foreign", tensors)),
            GroupCalibration.load(tensors),
            tensors.get("class_offsets"),
        )
