"""95% intervals from the jackknife."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import expit, logit, stdtr, stdtrit

from finegrain._util.hashing import shuffled

Floats = NDArray[np.float64]
Scale = Literal["rate", "positive", "difference"]
Part = tuple[float, float]
"""A share of a variance, and its degrees of freedom."""

IMAGE_BLOCKS = 50
_Z = 1.959964


def image_blocks(keys: Sequence[str]) -> NDArray[np.intp]:
    """Deal images into blocks that are left out together. Images with one key, their group's, share a block."""
    block = {key: place % IMAGE_BLOCKS for place, key in enumerate(shuffled(set(keys), "blocks"))}
    return np.array([block[key] for key in keys], dtype=np.intp)


@dataclass(frozen=True)
class Nodes:
    """The held-out nodes behind an estimate. Other draws may hold the same ones out."""

    side: int
    """The place of their sample in the estimate's `left_out`."""
    names: tuple[tuple[str, ...], ...]
    shares: Floats
    """Each node's share of that sample's images."""
    left_out: Floats


@dataclass(frozen=True)
class Estimate:
    value: float
    left_out: tuple[Floats, ...] = ()
    """For each independent sample behind the value, the values with one of its units left out."""
    images: int = 0
    """The size of the smallest sample."""
    further: tuple[Part, ...] = ()
    """What repeats add to the variance."""
    nodes: Nodes | None = None

    def __sub__(self, other: "Estimate") -> "Estimate":
        """The paired difference. Both must have been measured on the same images."""
        left_out = tuple(mine - theirs for mine, theirs in zip(self.left_out, other.left_out, strict=True))
        nodes = self.nodes and other.nodes and replace(self.nodes, left_out=self.nodes.left_out - other.nodes.left_out)
        return Estimate(self.value - other.value, left_out, self.images, nodes=nodes)

    def interval(self, scale: Scale = "rate") -> tuple[float, float]:
        """Student's t, on the logit scale for a rate and the log scale for a positive value."""
        if any(len(values) < 2 for values in self.left_out):  # One unit shows no spread.
            return {"rate": (0.0, 1.0), "positive": (0.0, math.inf), "difference": (-1.0, 1.0)}[scale]
        variance, freedom = self._variance()
        if scale == "rate" and self.images and (variance < 1e-24 or not 0 < self.value < 1):
            return wilson(self.value, self.images)  # No unit differs, but more images might.
        if variance < 1e-24:
            return self.value, self.value
        reach = float(stdtrit(freedom, 0.975)) * math.sqrt(variance)
        if scale == "difference":
            return max(-1.0, self.value - reach), min(1.0, self.value + reach)
        if scale == "positive":
            factor = math.exp(min(50, reach / max(self.value, 1e-12)))
            return self.value / factor, self.value * factor
        centre, reach = logit(self.value), reach / (self.value * (1 - self.value))
        return float(expit(centre - reach)), float(expit(centre + reach))

    def p_value(self) -> float:
        """Of a difference, against none. It is below 0.05 just when the interval leaves out 0."""
        if any(len(values) < 2 for values in self.left_out) or not self.value:
            return 1.0
        variance, freedom = self._variance()
        return 2 * float(stdtr(freedom, -abs(self.value) / math.sqrt(variance))) if variance >= 1e-24 else 0.0

    def _variance(self) -> Part:
        """With the degrees of freedom of Welch and Satterthwaite."""
        parts = [*map(jackknife_part, self.left_out), *self.further]
        variance = float(sum(part for part, _ in parts))
        return variance, variance**2 / sum(part**2 / degrees for part, degrees in parts) if variance >= 1e-24 else 1.0


def wilson(rate: float, count: int) -> tuple[float, float]:
    centre = (rate + _Z**2 / (2 * count)) / (1 + _Z**2 / count)
    reach = _Z * math.sqrt(rate * (1 - rate) / count + (_Z / (2 * count)) ** 2) / (1 + _Z**2 / count)
    return min(rate, max(0.0, centre - reach)), max(rate, min(1.0, centre + reach))


def jackknife_part(left_out: Floats) -> Part:
    return (len(left_out) - 1) * float(left_out.var()), len(left_out) - 1


def holm(p_values: ArrayLike) -> Floats:
    """Corrected for their number, so that the chance of any false finding stays at the level asked for."""
    values = np.asarray(p_values, dtype=np.float64)
    order = values.argsort()
    return np.maximum.accumulate(values[order] * np.arange(len(values), 0, -1)).clip(max=1)[order.argsort()]
