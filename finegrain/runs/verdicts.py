"""How good a detector's three-way answers are."""

import pandas as pd

from finegrain.config.lineage import tree_distance
from finegrain.runs.comparisons import evaluated_rows
from finegrain.splits.manifest import Split

VERDICTS = ("known", "novel", "foreign")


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
