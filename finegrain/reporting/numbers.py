"""A study's numbers as long tables, which the tables and figures are made from."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from finegrain.config.lineage import Lineage
from finegrain.measures.classification import SCALES
from finegrain.measures.detection import detection_estimates
from finegrain.measures.intervals import Estimate, image_blocks
from finegrain.reporting.study import Entry, Measured, Pair, Study, pooled
from finegrain.runs.comparisons import evaluated_rows
from finegrain.splits.tree import Tree

ACCURACY: Pair = ("test", "")
_COLUMNS = ["method", "score", "known", "unknown", "metric", "value", "low", "high", "unit", "units", "runs"]


def _row(study: Study, entry: Entry, pair: Pair, metric: str, score: str | None) -> list[Any]:
    if (estimate := entry.get(pair, metric, score)) is None:
        return []
    interval = estimate.interval(SCALES.get(metric, "rate"))
    name = (score or entry.headline) if pair[1] else ""
    return [entry.name, name, *pair, metric, estimate.value, *interval, *study.unit(entry, pair), len(entry.repeats)]


def headline_rows(study: Study, wanted: list[tuple[Pair, str]]) -> pd.DataFrame:
    rows = (_row(study, entry, pair, metric, None) for entry in study.entries for pair, metric in wanted)
    return pd.DataFrame(filter(None, rows), columns=_COLUMNS)


def all_rows(study: Study) -> pd.DataFrame:
    rows = (
        _row(study, entry, (key.known, key.unknown), key.metric, key.score)
        for entry in study.entries
        for key in entry.repeats[0].estimates
    )
    return pd.DataFrame(filter(None, rows), columns=_COLUMNS)


def difference_rows(study: Study) -> pd.DataFrame:
    rows, baseline = [], study.baseline
    wanted = [(ACCURACY, "accuracy"), *((pair, metric) for metric in ("auroc", "fpr95") for pair in study.pairs)]
    for entry in study.entries:
        for pair, metric in wanted if entry is not baseline else []:
            if estimate := entry.difference(baseline, pair, metric):
                numbers = estimate.value, *estimate.interval("difference")
                rows.append([entry.name, baseline.name, *pair, metric, *numbers, len(entry.partners(baseline))])
    return pd.DataFrame(
        rows, columns=["method", "against", "known", "unknown", "metric", "value", "low", "high", "pairs"]
    )


def difficulty_rows(study: Study) -> pd.DataFrame:
    """The AUROC of each held-out class, against all known test images and against its nearest relatives alone."""
    tree = Tree(
        {lineage for run in study.runs for lineage in _in_tree(run.split.manifest)}, study.split.hierarchy.levels
    )
    rows = []
    for entry in study.entries:
        estimates = defaultdict(list)
        predicted: dict[Any, Counter[Lineage]] = defaultdict(Counter)
        for repeat in [] if study.split.is_multi_label else entry.repeats:
            for leaf, against, estimate, taken_for in _class_estimates(repeat):
                estimates[leaf, against].append((repeat.run, estimate))
                predicted[leaf, against].update(taken_for)
        for ((lineage, level), against), found in estimates.items():
            mean, votes = pooled(found), predicted[(lineage, level), against]
            assert mean
            favourite, count = votes.most_common(1)[0]
            taken = (tree.short_name(favourite), count / votes.total()) if favourite else ("", np.nan)
            rows.append([entry.name, tree.short_name(lineage), level, against, mean.value, *mean.interval(), *taken])
    return pd.DataFrame(
        rows, columns=["method", "held_out", "level", "against", "value", "low", "high", "taken_for", "share"]
    )


def _in_tree(manifest: pd.DataFrame) -> set[Lineage]:
    return set(manifest.lineage[manifest.role != "true_ood"])


def _class_estimates(repeat: Measured) -> Iterator[tuple[tuple[Lineage, int], str, Estimate, list[Lineage]]]:
    scores, rows = repeat.run.scores, evaluated_rows(repeat.run.split)
    values, test = scores[repeat.headline].to_numpy(), repeat.comparisons.samples["test"]
    known_lineages = rows.lineage.to_numpy()[test.rows]
    for (lineage, level), part in rows[rows.role == "holdout"].drop_duplicates("id").groupby(["lineage", "level"]):
        is_relative = np.array([known[: level - 1] == lineage[: level - 1] for known in known_lineages])
        units = image_blocks(part.group.where(part.group != "", part.id).tolist())
        for against, kept in (("all", np.ones_like(is_relative)), ("relatives", is_relative)):
            if kept.any():
                auroc = detection_estimates(values[test.rows[kept]], values[part.index], test.units[kept], units)[
                    "auroc"
                ]
                yield (lineage, int(level)), against, auroc, scores.predicted_lineage[part.index].tolist()
