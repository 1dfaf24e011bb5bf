"""How well a score separates unknown images from known ones."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from finegrain.measures.intervals import Estimate, Floats

_CELLS_AT_ONCE = 50_000

Counts = NDArray[np.float64]


@dataclass(frozen=True)
class _Tally:
    """Each image's place among the distinct scores, in rising order. Tied images share a place."""

    known: NDArray[np.intp]
    unknown: NDArray[np.intp]
    correct: NDArray[np.bool_] | None
    places: int

    @staticmethod
    def of(known: ArrayLike, unknown: ArrayLike, correct: ArrayLike | None = None) -> "_Tally":
        sides = [np.asarray(side, dtype=np.float64) for side in (known, unknown)]
        if any(side.ndim != 1 or not side.size or not np.isfinite(side).all() for side in sides):
            raise ValueError("Both known and unknown need at least one score, and every score must be finite.")
        distinct, places = np.unique(np.concatenate(sides), return_inverse=True)
        is_correct = None if correct is None else np.asarray(correct, dtype=bool)
        return _Tally(places[: sides[0].size], places[sides[0].size :], is_correct, distinct.size)

    def count(self, places: NDArray[np.intp]) -> Counts:
        return np.bincount(places, minlength=self.places).astype(np.float64)

    def counts(self) -> tuple[Counts, Counts, Counts | None]:
        correct = None if self.correct is None else self.count(self.known[self.correct])
        return self.count(self.known), self.count(self.unknown), correct


def _metrics(known: Counts, unknown: Counts, correct: Counts | None) -> dict[str, Floats]:
    """From counts per place, along the last axis. An image is accepted when its score is at most the threshold."""
    known, unknown = np.broadcast_arrays(np.atleast_2d(known), np.atleast_2d(unknown))
    accepted, missed = known.cumsum(axis=1), unknown.cumsum(axis=1)
    n, m = accepted[:, -1], missed[:, -1]
    rejected, caught = n[:, None] - accepted + known, m[:, None] - missed + unknown
    rows = np.arange(len(known))
    # Whole numbers are compared, since 0.95 n can round to just above one.
    accepting = (20 * accepted >= 19 * n[:, None]).argmax(axis=1)
    catching = (20 * caught >= 19 * m[:, None]).sum(axis=1) - 1
    fpr95 = missed[rows, accepting] / m
    metrics = {
        "auroc": (unknown * (accepted - known / 2)).sum(axis=1) / (n * m),
        "fpr95": fpr95,
        "fpr95_ood_positive": rejected[rows, catching] / n,
        "aupr_in": (known * accepted / np.maximum(accepted + missed, 1)).sum(axis=1) / n,
        "aupr_out": (unknown * caught / np.maximum(caught + rejected, 1)).sum(axis=1) / m,
        "detection_error": (1 - accepted[rows, accepting] / n + fpr95) / 2,
    }
    if correct is not None:
        metrics["oscr"] = (unknown * (correct.cumsum(axis=-1) - correct / 2)).sum(axis=1) / (n * m)
    return metrics


def detection_metrics(known: ArrayLike, unknown: ArrayLike, correct: ArrayLike | None = None) -> dict[str, float]:
    """Every metric. `oscr` needs `correct`, which says of each known image whether its class was predicted."""
    return {name: float(value[0]) for name, value in _metrics(*_Tally.of(known, unknown, correct).counts()).items()}


def roc_curve(known: ArrayLike, unknown: ArrayLike) -> tuple[Floats, Floats]:
    """The shares of unknown and of known images that are accepted, as the threshold rises."""
    known_counts, unknown_counts, _ = _Tally.of(known, unknown).counts()
    x, y = (np.append(0, counts.cumsum() / counts.sum()) for counts in (unknown_counts, known_counts))
    return x, y


def detection_estimates(
    known: ArrayLike,
    unknown: ArrayLike,
    known_units: NDArray[np.intp],
    unknown_units: NDArray[np.intp],
    correct: ArrayLike | None = None,
) -> dict[str, Estimate]:
    """Every metric, and its values with each unit of either side left out in turn."""
    tally = _Tally.of(known, unknown, correct)
    known_counts, unknown_counts, correct_counts = tally.counts()

    def without(counts: Counts, places: NDArray[np.intp], units: NDArray[np.intp], left_out: Any) -> Counts:
        return np.stack([counts - tally.count(places[units == unit]) for unit in left_out])

    def without_known(left_out: Any) -> dict[str, Floats]:
        right = None
        if correct_counts is not None:
            right = without(correct_counts, tally.known[tally.correct], known_units[tally.correct], left_out)
        return _metrics(without(known_counts, tally.known, known_units, left_out), unknown_counts, right)

    def without_unknown(left_out: Any) -> dict[str, Floats]:
        return _metrics(known_counts, without(unknown_counts, tally.unknown, unknown_units, left_out), correct_counts)

    step = max(1, _CELLS_AT_ONCE // tally.places)
    sides = []
    for units, leave_out in ((np.unique(known_units), without_known), (np.unique(unknown_units), without_unknown)):
        sides.append([leave_out(units[start : start + step]) for start in range(0, len(units), step) if len(units) > 1])
    images = min(len(tally.known), len(tally.unknown))
    return {
        name: Estimate(
            float(value[0]), tuple(np.concatenate([[], *(part[name] for part in side)]) for side in sides), images
        )
        for name, value in _metrics(known_counts, unknown_counts, correct_counts).items()
    }


def wins_by_unit(known: Floats, units: NDArray[np.intp], unknown: Floats) -> tuple[Floats, NDArray[np.intp]]:
    """Unknown images x units of known ones: how many of those each outscores. And each unit's size."""
    sides = [np.sort(known[units == unit]) for unit in np.unique(units)]
    wins = [(side.searchsorted(unknown, "left") + side.searchsorted(unknown, "right")) / 2 for side in sides]
    return np.stack(wins, axis=1), np.array(list(map(len, sides)))


def auroc_estimate(wins: Floats, sizes: NDArray[np.intp], units: NDArray[np.intp]) -> Estimate:
    """From some rows of `wins_by_unit`, and their units. It is the `auroc` of `detection_estimates`, far sooner."""
    total, known, unknown = wins.sum(), sizes.sum(), len(wins)
    sides = (
        (wins.sum(axis=0), sizes, known, unknown),
        (np.bincount(units, wins.sum(axis=1)), np.bincount(units), unknown, known),
    )
    left_out: Any = tuple(
        (total - left_out) / ((count - size) * other) if len(left_out) > 1 else left_out[:0]
        for left_out, size, count, other in sides
    )
    return Estimate(float(total / (known * unknown)), left_out, min(known, unknown))
