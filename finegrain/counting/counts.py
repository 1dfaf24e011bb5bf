"""The table of counts: each class in each sample."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from finegrain._util.errors import InputError, suggest
from finegrain._util.progress import progress
from finegrain.counting.checked import BELIEFS, UNCHECKED, beliefs_from, sample_counts, strata_of
from finegrain.counting.prevalence import LIKELIEST, Evidence, Floats, Rows, counts_of, sample_classes
from finegrain.data.lineage import Lineage, path_of
from finegrain.detector.detector import Detector
from finegrain.detector.predictions import Predictions

UNKNOWN = "unknown"
_DRAWS = 1000
_USUAL_LABELLED, _USUAL_AUROC = 20, 0.78
"""For a detector that has no estimate."""


@dataclass(frozen=True)
class SampleCounts:
    """Each array has an entry for every known class, and a last one for the unknown."""

    name: Any
    counted: Floats
    likely: Floats
    """Draws x classes: the counts that give the estimate."""
    possible: Floats
    """Those that give the interval."""
    checked: int
    checks_to_halve: int


@dataclass(frozen=True)
class Counts:
    classes: Sequence[Lineage]
    levels: Sequence[str]
    samples: Sequence[SampleCounts]

    def to_frame(self, level: str | None = None) -> pd.DataFrame:
        """Make the table of the classes, or of their sums at one level of the tree."""
        if level is not None and level not in self.levels:
            raise InputError(f"level: there is no '{level}'. {suggest(level, self.levels)}")
        depth = len(self.levels) if level is None else list(self.levels).index(level) + 1
        owners, nodes = pd.factorize(pd.Series([*(lineage[:depth] for lineage in self.classes), ()]))
        sums = (owners[:, None] == np.arange(len(nodes))).astype(float)
        return pd.concat([_rows(sample, list(nodes), sums) for sample in self.samples], ignore_index=True)


def _median_adding_up(draws: Floats, total: float) -> Floats:
    """Take the same quantile of every class, so that they add up. Unlike the mean, it keeps absent classes at zero."""
    ordered = np.sort(draws, axis=0)
    place = np.interp(total, ordered.sum(axis=1) + 1e-9 * np.linspace(-1, 1, len(draws)), np.arange(len(draws)))
    return ordered[math.floor(place)] + (ordered[math.ceil(place)] - ordered[math.floor(place)]) * (place % 1)


def _rows(sample: SampleCounts, nodes: list[Lineage], sums: Floats) -> pd.DataFrame:
    total, possible = sample.counted.sum(), np.concatenate([sample.possible, sample.likely]) @ sums
    estimate = _median_adding_up(sample.likely, total) @ sums
    low, high = np.quantile(possible, [0.025, 0.975], axis=0, method="inverted_cdf")
    low, high = np.minimum(low, np.floor(estimate + 1e-9)), np.maximum(high, np.ceil(estimate - 1e-9))
    figures = {
        "counted": (sample.counted @ sums).astype(int),
        "estimate": estimate,
        "low": low.astype(int),
        "high": high.astype(int),
    }
    shares = {f"share_{name}".removesuffix("_estimate"): values / total for name, values in figures.items()}
    names = {"sample": [sample.name] * len(nodes), "label": [node[-1] if node else UNKNOWN for node in nodes]}
    return pd.DataFrame(names | figures | shares).assign(
        lineage=list(map(path_of, nodes)),
        presence=np.select([low > 0, high > 0], ["present", "cannot be told from zero"], "absent"),
        total=int(total),
        checked=sample.checked,
        checks_to_halve=sample.checks_to_halve,
    )


def count_samples(
    detector: Detector, found: Predictions, samples: Sequence[str], checked: Mapping[int, Lineage]
) -> Counts:
    """Count the usable rows of `found`. `samples` has a name for each row, and `checked` the true class of some."""
    usable, classes = np.flatnonzero(found.images.is_usable), detector.classes
    if not len(usable):
        raise InputError("There is nothing to count: no picture or box could be judged.")
    numbers, unknown = {lineage: number for number, lineage in enumerate(classes)}, len(classes)
    truths = np.array([numbers.get(checked[row], unknown) if row in checked else UNCHECKED for row in usable.tolist()])
    evidence, table = _evidence(detector, found), found.table.iloc[usable]
    paths = {path_of(lineage): number for lineage, number in numbers.items()}
    verdicts = table.lineage.map(paths).where(table.verdict == "known").fillna(unknown).to_numpy(np.intp)
    rows_of: dict[str, Rows] = pd.Series(usable).groupby(np.array(samples, dtype=object)[usable]).indices

    draws, strata, has_checks = {}, {}, (truths != UNCHECKED).any()
    with progress("Counting", len(usable)) as advance:
        for name, rows in rows_of.items():
            own, rng = evidence.rows(rows), np.random.default_rng(0)
            drawn = sample_classes(own, rng, is_disturbed=True)
            if has_checks:
                strata[name] = strata_of(drawn, verdicts[rows], truths[rows], unknown + 1)
            else:
                draws[name] = [counts_of(part, unknown + 1) for part in (sample_classes(own, rng, False), drawn)]
            advance(len(rows))
    worth = math.inf
    if has_checks:
        beliefs = beliefs_from(list(strata.values()))
        draws = {name: sample_counts(own, beliefs, _DRAWS, np.random.default_rng(0)) for name, own in strata.items()}
        worth = float(beliefs @ BELIEFS[:, 1])
    counts = []
    for name, rows in rows_of.items():
        done, counted = int((truths[rows] != UNCHECKED).sum()), np.bincount(verdicts[rows], minlength=unknown + 1)
        needed = _checks_to_halve(len(rows), done, worth * len(rows) / counted.max())
        counts.append(SampleCounts(name, counted.astype(float), draws[name][0], draws[name][1], done, needed))
    return Counts(classes, detector.levels, counts)


def _checks_to_halve(total: int, done: int, worth: float) -> int:
    """An interval's square goes as unchecked / (checked + worth), where the detector is worth so many checks."""
    left, known = total - done, done + min(worth, 1e9)
    return math.ceil(3 * left * known / (4 * known + left))


def _evidence(detector: Detector, found: Predictions) -> Evidence:
    estimate, table = detector.estimate, found.table[found.images.is_usable]
    probabilities, classes = found.probabilities(min(LIKELIEST, len(detector.classes)))
    labelled = np.array([row.objects for row in estimate.classes] or [_USUAL_LABELLED] * len(detector.classes), float)
    p_values = np.where(table.verdict == "foreign", 0, table.p_value)
    auroc = max(0.5, estimate.auroc.value) if estimate.auroc else _USUAL_AUROC
    return Evidence(classes.numpy(), probabilities.numpy(), p_values, labelled, auroc)
