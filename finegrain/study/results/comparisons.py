"""From a run's scores to its table of metrics."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from finegrain.data.lineage import LABEL_COLUMNS, Lineage
from finegrain.measures.classification import SCALES, classification_estimates
from finegrain.measures.detection import detection_estimates
from finegrain.measures.intervals import Estimate
from finegrain.measures.samples import Sample
from finegrain.study.splits.manifest import Split


class Key(NamedTuple):
    score: str
    known: str
    unknown: str
    metric: str


def evaluated_rows(split: Split) -> pd.DataFrame:
    """The manifest rows that a scores table has, in its order."""
    return split.manifest[split.manifest.set != "train"].reset_index(drop=True)


def labelled_rows(rows: pd.DataFrame, predicted: Sequence[Lineage]) -> pd.DataFrame:
    """A scores table that has no score yet."""
    rows = rows[["id", "set", "role", "lineage"]].reset_index(drop=True)
    return rows.assign(prediction=["".join(lineage[-1:]) for lineage in predicted], predicted_lineage=list(predicted))


def score_names(scores: pd.DataFrame) -> list[str]:
    return [column for column in scores if column not in LABEL_COLUMNS]


@dataclass
class Comparisons:
    """The sets of a split that are compared with each other."""

    split: Split

    @cached_property
    def samples(self) -> dict[str, Sample]:
        rows = evaluated_rows(self.split)
        parts = {str(name): part for name, part in rows.groupby("set", sort=False)}
        if len(pooled := rows[rows.role == "holdout"].drop_duplicates("id")):
            parts["semantic"] = pooled
        return {name: Sample.of(part) for name, part in parts.items()}

    @cached_property
    def pairs(self) -> list[tuple[str, str]]:
        held, foreign = self.split.sets("holdout"), self.split.sets("true_ood")
        return [
            *(("test", name) for name in [*held, *(["semantic"] if held else []), *foreign]),
            *(("semantic", name) for name in foreign if held),
            *(("val", name) for name in self.split.sets("tuning")),
        ]

    def can_tune(self, scores: pd.DataFrame) -> bool:
        """Scores that were made elsewhere may leave the validation and tuning images out."""
        return "tuning" in self.samples and bool(scores[score_names(scores)].notna().all(axis=None))

    def detection(self, scores: pd.DataFrame, score: str, known: str, unknown: str) -> dict[str, Estimate]:
        first, second, values = self.samples[known], self.samples[unknown], scores[score].to_numpy()
        correct = _correct(scores, first) if known != "semantic" else None
        sides, held = (values[first.rows], values[second.rows]), int(known != "semantic")

        def measure(units: NDArray[np.intp]) -> dict[str, Estimate]:
            return detection_estimates(*sides, *((first.units, units) if held else (units, second.units)), correct)

        sample = (first, second)[held]
        found = measure(sample.units)
        by_node = measure(sample.node_of) if sample.needs_node_pass else found
        return {name: sample.with_nodes(estimate, held, by_node[name]) for name, estimate in found.items()}

    def estimates(self, scores: pd.DataFrame, details: pd.DataFrame | None) -> dict[Key, Estimate]:
        """The classification metrics, and the detection metrics of every score."""
        found, test = {}, self.samples["test"]
        if details is not None:
            decisions = details[details.set == "test"]
            units = pd.Series(test.units, scores.id[test.rows])[decisions.id].to_numpy()
            found = classification_estimates(decisions.correct.to_numpy(), units, decisions)
        elif (correct := _correct(scores, test)) is not None:
            found = classification_estimates(correct, test.units, None)
        estimates = {Key("", "test", "", name): estimate for name, estimate in found.items()}
        pairs = [pair for pair in self.pairs if pair[0] != "val" or self.can_tune(scores)]
        for score in score_names(scores):
            for pair in pairs:
                estimates |= {Key(score, *pair, name): e for name, e in self.detection(scores, score, *pair).items()}
        return estimates

    def sampled(self, key: Key) -> Sample:
        """The side whose units an interval is said to sample."""
        return self.samples[key.known if key.known == "semantic" or not key.unknown else key.unknown]

    def table(self, scores: pd.DataFrame, details: pd.DataFrame | None) -> pd.DataFrame:
        rows = []
        for key, estimate in self.estimates(scores, details).items():
            sample = self.sampled(key)
            rows.append(
                (*key, estimate.value, *estimate.interval(SCALES.get(key.metric, "rate")), sample.unit, sample.count)
            )
        return pd.DataFrame(rows, columns=[*Key._fields, "value", "low", "high", "unit", "units"])


def _correct(scores: pd.DataFrame, sample: Sample) -> NDArray[np.bool_] | None:
    predicted, true = (scores[column].to_numpy()[sample.rows] for column in ("predicted_lineage", "lineage"))
    return np.asarray(predicted == true, dtype=bool) if all(predicted) else None
