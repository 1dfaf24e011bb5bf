"""Thresholds on scores, set from known images alone."""

import math
from dataclasses import dataclass
from fractions import Fraction

import torch
from torch import Tensor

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
