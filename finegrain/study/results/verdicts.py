"""How good a detector's three-way answers are."""

from typing import Any

import numpy as np
import pandas as pd

from finegrain.data.lineage import VERDICTS, tree_distance
from finegrain.measures.classification import balanced_metrics
from finegrain.measures.intervals import Estimate
from finegrain.study.results.comparisons import Comparisons, evaluated_rows
from finegrain.study.splits.manifest import Split


def verdict_table(split: Split, verdicts: pd.DataFrame) -> pd.DataFrame:
    """Per tested set: the share of each verdict, of right nodes and of wrong ancestors, and the mean tree distance.

    The right node is a known image's class, and a held-out image's deepest trained ancestor. `foreign` counts as the
    root for the distance, and is never the right answer for an image of the main source.
    """
    rows = evaluated_rows(split)
    right = [
        lineage[: level - 1] if level else lineage for lineage, level in zip(rows.lineage, rows.level, strict=True)
    ]
    distance = pd.Series([tree_distance(*pair) for pair in zip(right, verdicts.lineage, strict=True)], dtype=float)
    exact = (distance == 0) & (verdicts.verdict != "foreign")
    is_true = [lineage[: len(answer)] == answer for lineage, answer in zip(rows.lineage, verdicts.lineage, strict=True)]
    misnamed = (verdicts.verdict == "novel") & ~pd.Series(is_true)
    in_tree = rows.role != "true_ood"
    rows = rows.assign(
        **{name: verdicts.verdict == name for name in VERDICTS},
        fallback_accuracy=exact.astype(float).where(in_tree),
        wrong_ancestor=misnamed.astype(float).where(in_tree),
        tree_distance=distance.where(in_tree),
    )
    sets = rows[~rows.set.isin(["val", "tuning"])].groupby("set", sort=False)
    return (
        sets[[*VERDICTS, "fallback_accuracy", "wrong_ancestor", "tree_distance"]]
        .mean()
        .assign(images=sets.size())
        .reset_index()
    )


def verdict_estimates(comparisons: Comparisons, verdicts: pd.DataFrame) -> dict[tuple[str, str], Estimate]:
    """By set and metric. `named` is among the caught images that have a known ancestor, and counts right names."""
    rows, everything = evaluated_rows(comparisons.split), np.ones(len(verdicts), dtype=bool)
    is_caught = (verdicts.verdict != "known").to_numpy()
    is_named = is_caught & (verdicts.lineage.map(len) > 0).to_numpy()
    is_right = is_named & np.array(
        [truth[: len(a)] == a for truth, a in zip(rows.lineage, verdicts.lineage, strict=True)]
    )
    asked = {"test": {"accepted": (~is_caught, everything)}}
    held = comparisons.split.sets("holdout")
    for name in [*held, "semantic"] if held else []:
        has_ancestor = is_caught & (rows.level > 1).to_numpy()
        asked[name] = {
            "caught": (is_caught, everything),
            "named": (is_right, has_ancestor),
            "precision": (is_right, is_named),
        }
    asked |= {name: {"caught": (is_caught, everything)} for name in comparisons.split.sets("true_ood")}
    found = (
        ((name, metric), comparisons.samples[name].share(*masks))
        for name in asked
        for metric, masks in asked[name].items()
    )
    return {key: estimate for key, estimate in found if estimate}


def balanced_table(split: Split, verdicts: pd.DataFrame) -> pd.DataFrame:
    """ProHOC's two metrics, for the detector's answers and for ProHOC's own if the run has them."""
    rows, lines = evaluated_rows(split), []
    sides = {"known": rows[rows.set == "test"], "unknown": rows[rows.role == "holdout"].drop_duplicates("id")}
    for answerer, column in (("the detector", "lineage"), ("ProHOC", "prohoc")):
        line: dict[str, Any] = {"set": answerer}
        for side, part in sides.items() if column in verdicts and len(sides["unknown"]) else ():
            truths = [
                truth[: level - 1] if level else truth for truth, level in zip(part.lineage, part.level, strict=True)
            ]
            line[f"recall_{side}"], line[f"distance_{side}"] = balanced_metrics(
                split.classes, truths, verdicts[column][part.index].tolist()
            )
        if len(line) > 1:
            lines.append(
                line | {name: (line[f"{name}_known"] + line[f"{name}_unknown"]) / 2 for name in ("recall", "distance")}
            )
    return pd.DataFrame(lines)
