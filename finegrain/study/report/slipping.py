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


def _slip(share: float, accepted_as: str) -> str:
    return "" if pd.isna(share) else f"{share:.0%}" + (f" [as {accepted_as}]" if accepted_as else "")


def by_class(study: Study) -> Iterator[Table]:
    if (data := catch_rows(study)).empty:
        return
    keys = ["held_out", "level"]
    order = data.groupby(keys).caught.mean().sort_values(kind="stable").index
    rates = data.pivot_table("caught", keys, ["method", "score"], sort=False).reindex(order[:_SHOWN])
    usual = data.set_index([*keys, "method"]).accepted_as
    shown = {"Class": [name for name, _ in rates.index], "Level": [f"L{level}" for _, level in rates.index]}
    for method, score in rates.columns:
        shown[f"{method} ({score})"] = [
            _slip(1 - caught, usual.get((*own, method), "")) for own, caught in rates[method, score].items()
        ]
    which = f"The {_SHOWN} of {len(order):,} classes that slip most, in the mean over the methods; the CSV has all. "
    note = (
        f"{which * (len(order) > _SHOWN)}The share of each class's images that a method's detector accepts as known, "
        "and what it most often calls them, over the runs that hold the class out. Lower is better. The detector's "
        "novel score stands beside the method's name."
    )
    yield Table("caught_by_class", "Which classes slip through", note, pd.DataFrame(shown), data)
