"""How a model and a score hold up as known images are corrupted."""

import numpy as np
import pandas as pd

from finegrain.measures.classification import classification_estimates, jackknife
from finegrain.measures.intervals import Estimate
from finegrain.study.results.comparisons import Comparisons


def shift_estimates(
    comparisons: Comparisons, scores: pd.DataFrame, details: pd.DataFrame, score: str
) -> dict[tuple[str, int, str], Estimate]:
    """By corruption, severity and metric. Severity 0 is the same images, clean.

    A false alarm is a score above the threshold that accepts 95% of the clean test images.
    """
    test, copies = scores[scores.set == "test"], scores[scores.role == "shift"]
    unit_of = pd.Series(comparisons.samples["test"].units, test.id)
    threshold = np.quantile(test[score], 0.95, method="inverted_cdf")

    def measure(name: str, rows: pd.DataFrame) -> dict[str, Estimate]:
        decisions = details[(details.set == name) & details.id.isin(rows.id)]
        found = classification_estimates(decisions.correct.to_numpy(), unit_of[decisions.id].to_numpy(), decisions)
        alarms = jackknife(np.mean, unit_of[rows.id].to_numpy(), rows[score].to_numpy() > threshold)
        return {"accuracy": found["accuracy"], "ece": found["ece"], "false_alarms": alarms}

    estimates: dict[tuple[str, int, str], Estimate] = {}
    clean = measure("test", test[test.id.isin(copies.id)]) if len(copies) else {}
    for name, rows in copies.groupby("set", sort=False):
        kind, severity = name.split("/")
        for level, found in ((0, clean), (int(severity), measure(name, rows))):
            estimates |= {(kind, level, metric): estimate for metric, estimate in found.items()}
    return estimates
