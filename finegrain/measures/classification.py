"""Accuracy and calibration on known images."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from finegrain.measures.intervals import Estimate, Floats, Scale

BINS = 15
SCALES: dict[str, Scale] = {"nll": "positive", "brier": "positive"}
"""The metrics that are not rates."""


def _bins(confidence: Floats) -> NDArray[np.intp]:
    return np.clip(np.ceil(confidence * BINS).astype(int) - 1, 0, BINS - 1)


def reliability(confidence: Floats, correct: NDArray[np.bool_]) -> pd.DataFrame:
    """The mean confidence and the accuracy in each filled bin of equal width."""
    bins = _bins(confidence)
    images = np.bincount(bins)
    filled = images > 0
    sums = {"confidence": np.bincount(bins, confidence), "accuracy": np.bincount(bins, correct)}
    return pd.DataFrame(
        {"images": images[filled]} | {name: total[filled] / images[filled] for name, total in sums.items()}
    )


def calibration_error(confidence: Floats, correct: NDArray[np.bool_]) -> float:
    bins = _bins(confidence)
    return float(np.abs(np.bincount(bins, confidence - correct)).sum() / len(correct))


def jackknife(statistic: Callable[..., float], units: NDArray[np.intp], *columns: NDArray) -> Estimate:
    distinct = np.unique(units)
    left_out = [statistic(*(column[units != unit] for column in columns)) for unit in distinct if len(distinct) > 1]
    return Estimate(float(statistic(*columns)), (np.array(left_out),), len(units))


def classification_estimates(
    correct: NDArray[np.bool_], units: NDArray[np.intp], details: pd.DataFrame | None
) -> dict[str, Estimate]:
    """`details` holds each image's `confidence`, `nll` and `brier`, where the probabilities are known."""
    estimates = {"accuracy": jackknife(np.mean, units, correct)}
    if details is not None:
        estimates["ece"] = jackknife(calibration_error, units, details.confidence.to_numpy(), correct)
        estimates |= {name: jackknife(np.mean, units, details[name].to_numpy()) for name in SCALES}
    return estimates
