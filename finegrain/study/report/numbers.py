"""A study's numbers as long tables, which the tables and figures are made from."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from finegrain.data.hierarchy import Tree
from finegrain.data.lineage import Lineage, ancestry
from finegrain.measures.classification import SCALES
from finegrain.measures.detection import auroc_estimate, wins_by_unit
from finegrain.measures.intervals import IMAGE_BLOCKS, Estimate, holm
from finegrain.study.report.study import Entry, Measured, Pair, Study, pooled
from finegrain.study.results.comparisons import evaluated_rows
from finegrain.study.results.verdicts import verdict_estimates

ACCURACY: Pair = ("test", "")
_COLUMNS = ["method", "score", "known", "unknown", "metric", "value", "low", "high", "unit", "units", "runs"]


def _row(study: Study, entry: Entry, pair: Pair, metric: str, score: str | None) -> list[Any]:
    if (estimate := entry.get(pair, metric, score)) is None:
        return []
    interval = estimate.interval(SCALES.get(metric, "rate"))
    name = (entry.settings.shown(score) if score else entry.headline) if pair[1] else ""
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
    """`p_holm` is corrected for the number of methods, within each set and metric."""
    rows = []
    wanted = [(ACCURACY, "accuracy"), *((pair, metric) for metric in ("auroc", "fpr95") for pair in study.pairs)]
    for entry in study.entries:
        other = study.reference(entry)
        for pair, metric in wanted if entry is not other else []:
            if estimate := entry.difference(other, pair, metric):
                numbers = (
                    estimate.value,
                    *estimate.interval("difference"),
                    len(entry.partners(other)),
                    estimate.p_value(),
                )
                rows.append([entry.name, other.name, *pair, metric, *numbers])
    columns = ["method", "against", "known", "unknown", "metric", "value", "low", "high", "pairs", "p"]
    table = pd.DataFrame(rows, columns=columns)
    corrected = table.groupby(["known", "unknown", "metric"]).p.transform(holm)
    return table.assign(p_holm=corrected, survives=corrected < 0.05)


def verdict_rows(study: Study) -> pd.DataFrame:
    rows = []
    for entry in study.entries:
        found = defaultdict(list)
        for repeat in entry.repeats:
            for key, estimate in (
                verdict_estimates(repeat.comparisons, repeat.verdicts).items() if repeat.verdicts is not None else ()
            ):
                found[key].append((repeat.run, estimate))
            for name, estimate in repeat.detector_aurocs.items():
                if (name, "caught") in found:
                    found[name, "auroc"].append((repeat.run, estimate))
        for key, estimates in found.items():
            if mean := pooled(estimates):
                rows.append([entry.name, *key, mean.value, *mean.interval(), len(estimates)])
    return pd.DataFrame(rows, columns=["method", "set", "metric", "value", "low", "high", "runs"])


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
    rows, test = evaluated_rows(repeat.run.split), repeat.comparisons.samples["test"]
    held = rows[rows.role == "holdout"].drop_duplicates("id")
    values, predicted = (repeat.run.scores[name].to_numpy() for name in (repeat.headline, "predicted_lineage"))
    objects, places = pd.factorize(held.group.where(held.group != "", held.id), sort=True)[0], held.index.to_numpy()
    families: dict[Lineage, dict[tuple[Lineage, int], list[int]]] = defaultdict(lambda: defaultdict(list))
    for position, (lineage, level) in enumerate(zip(held.lineage, held.level, strict=True)):
        families[lineage[: level - 1]][lineage, int(level)].append(position)
    below = defaultdict(list)
    for position, lineage in enumerate(rows.lineage.to_numpy()[test.rows]):
        for node in ancestry(lineage):
            below[node].append(position)
    against_all = wins_by_unit(values[test.rows], test.units, values[places])
    for ancestor, leaves in sorted(families.items()):
        members, kin = np.concatenate(list(leaves.values())), below.get(ancestor)
        against_kin = wins_by_unit(values[test.rows[kin]], test.units[kin], values[places[members]]) if kin else None
        ends = np.cumsum([0, *map(len, leaves.values())])
        for (leaf, positions), start, stop in zip(leaves.items(), ends, ends[1:], strict=False):
            units, taken_for = (
                np.unique(objects[positions], return_inverse=True)[1] % IMAGE_BLOCKS,
                predicted[places[positions]].tolist(),
            )
            yield leaf, "all", auroc_estimate(against_all[0][positions], against_all[1], units), taken_for
            if against_kin:
                yield leaf, "relatives", auroc_estimate(against_kin[0][start:stop], against_kin[1], units), taken_for
