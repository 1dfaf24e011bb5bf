"""How well classes and their ancestors are named."""

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from finegrain.data.lineage import Lineage, ancestry, path_of, tree_distance
from finegrain.measures.intervals import Estimate, Floats, Scale

BINS = 15
SCALES: dict[str, Scale] = {"nll": "positive", "brier": "positive"}
"""The metrics that are not rates."""
LEAST_DOUBT = 2.0
"""A label is doubtful if another class is at least e² times as likely."""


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


def compressed_paths(classes: Sequence[Lineage]) -> list[list[Lineage]]:
    """Each class's way down from the root, without the inner nodes that have one child."""
    children = Counter(node[:-1] for node in {leaf[:depth] for leaf in classes for depth in range(1, len(leaf) + 1)})
    return [[node for node in ancestry(leaf)[1:] if children[node] != 1] for leaf in classes]


def balanced_metrics(
    classes: Sequence[Lineage], truths: Sequence[Lineage], answers: Sequence[Lineage]
) -> tuple[float, float]:
    """The recall of the exact node and the tree distance, averaged per true node. Nodes with one child are gone."""
    kept = {node for path in compressed_paths(classes) for node in path}
    routes = {node: tuple(path_of(step) for step in ancestry(node) if step in kept) for node in {*truths, *answers}}
    distances = pd.Series([tree_distance(routes[a], routes[b]) for a, b in zip(truths, answers, strict=True)])
    nodes = pd.factorize(pd.Series([routes[truth] for truth in truths]))[0]
    return (distances == 0).groupby(nodes).mean().mean(), distances.groupby(nodes).mean().mean()
