"""Ranges for a detector's own figures. Each should hold what a check on new pictures finds, 19 times in 20."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import stdtrit

_SMALLEST_CHECK = 300
_FOLD_ERROR = 700
"""Folds mimic the whole fit only so well: their error is like that of a sample of so many pictures."""
_MOST_NEW_CLASSES = 10
_TOO_WIDE = 0.75


class Figure(NamedTuple):
    value: float
    interval: tuple[float, float] | None = None

    @property
    def is_vague(self) -> bool:
        """Whether its range is so wide that the pictures support no figure."""
        return self.interval is not None and self.interval[1] - self.interval[0] > _TOO_WIDE


def new_class_count(classes: int) -> int:
    """How many new classes a range is for: a fifth of all the classes, from one to ten."""
    return min(_MOST_NEW_CLASSES, max(1, round(classes / 4)))


def variance_of_mean(values: ArrayLike, units: ArrayLike) -> float:
    """Estimate the variance of a mean over pictures, of which those of one unit may be alike."""
    series = pd.Series(np.asarray(values, np.float64))
    sums = (series - series.mean()).groupby(np.asarray(units)).sum()
    by_unit = float((sums**2).sum()) / len(series) ** 2 * len(sums) / max(1, len(sums) - 1)
    return max(by_unit, float(series.var(ddof=0)) / len(series))


def share_of_pictures(is_hit: ArrayLike, units: ArrayLike) -> Figure:
    """Compute a share. Its range is for a check a third as large as these pictures, and of 300 at least."""
    hits, count = np.asarray(is_hit, np.float64), len(np.unique(units))
    share, plain = float(hits.mean()), float(hits.var()) / len(hits)
    # With no miss or no hit, nothing shows how alike the pictures of a unit are.
    independent = len(hits) * plain / variance_of_mean(hits, units) if plain else count
    with_check = (1 + len(hits) / max(len(hits) / 3, _SMALLEST_CHECK)) / independent
    return _with_range(share, 1 / (with_check + 1 / _FOLD_ERROR), count - 1)


def mean_over_classes(by_class: ArrayLike, new_classes: int, usual_variance: float, further: float) -> Figure:
    """Average a share over hidden classes. Its range is for the mean of so many `new_classes`.

    `usual_variance` between classes counts as one more observation, since a few may agree by chance. `further` is
    the variance that the known pictures add.
    """
    values = np.asarray(by_class, np.float64)
    count, mean = len(values), float(values.mean())
    between = (np.square(values - mean).sum() + usual_variance) / count
    centre = (mean * count + 0.5) / (count + 1)
    return _with_range(mean, centre * (1 - centre) / (between * (1 / count + 1 / new_classes) + further), count - 1)


def _with_range(share: float, count: float, freedom: int) -> Figure:
    """Wilson's interval for an effective count, with Student's t (Korn and Graubard, 1998)."""
    if freedom < 1:
        return Figure(share, (0.0, 1.0))
    weight = float(stdtrit(freedom, 0.975)) ** 2 / count
    centre = (share + weight / 2) / (1 + weight)
    reach = (weight * share * (1 - share) + weight**2 / 4) ** 0.5 / (1 + weight)
    return Figure(share, (min(share, max(0.0, centre - reach)), max(share, min(1.0, centre + reach))))
