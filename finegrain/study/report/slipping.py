"""Which held-out classes slip past the detector."""

from collections.abc import Iterator

import pandas as pd

from finegrain.data.lineage import path_of
from finegrain.study.report.formats import Table
from finegrain.study.report.study import Study
from finegrain.study.results.comparisons import evaluated_rows

_SHOWN = 30


def catch_rows(study: Study) -> pd.DataFrame:
    """For each method and held-out class, over all the runs that hold it out."""
    parts = []
    for entry in study.entries:
        for repeat in (repeat for repeat in entry.repeats if repeat.verdicts is not None):
            assert repeat.verdicts is not None
            is_caught = repeat.verdicts.verdict != "known"
            rows = evaluated_rows(repeat.run.split).assign(
                caught=is_caught, answer=repeat.verdicts.label.mask(is_caught)
            )
            rows = rows[rows.role == "holdout"].drop_duplicates("id")
            parts.append(rows.assign(method=entry.name, score=entry.detector_score, held_out=rows.lineage.map(path_of)))
    if not parts:
        return pd.DataFrame()
    keys, rows = ["method", "score", "held_out", "level"], pd.concat(parts)
    found = rows.groupby(keys, sort=False).agg(images=("id", "nunique"), caught=("caught", "mean"))
    answers = rows.groupby([*keys, "answer"]).size().sort_values(kind="stable").reset_index("answer").answer
    return (
        found.assign(accepted_as=answers[~answers.index.duplicated("last")]).fillna({"accepted_as": ""}).reset_index()
    )


def by_class(study: Study) -> Iterator[Table]:
    if (data := catch_rows(study)).empty:
        return
    keys = ["held_out", "level"]
    order = data.groupby(keys).caught.mean().sort_values(kind="stable").index
    rates = data.pivot_table("caught", keys, ["method", "score"], sort=False).reindex(order[:_SHOWN])
    usual = data[data.accepted_as != ""].groupby(keys).accepted_as.agg(lambda names: names.mode()[0])
    shown = {"Class": [name for name, _ in rates.index], "Level": [f"L{level}" for _, level in rates.index]}
    for method, score in rates.columns:
        shown[f"{method} ({score})"] = rates[method, score].map("{:.0%}".format, na_action="ignore").fillna("").tolist()
    shown["Most often accepted as"] = usual.reindex(rates.index).fillna("").tolist()
    which = f"The {_SHOWN} least caught of {len(order):,} classes; the CSV has all. " if len(order) > _SHOWN else ""
    note = (
        f"{which}The share of each class's images that a method's detector calls novel or foreign, over the runs that "
        "hold the class out. The detector's novel score is in brackets."
    )
    yield Table("caught_by_class", "Which classes slip through", note, pd.DataFrame(shown), data)
