"""The page of `discover`: proposed classes to name, verdicts to check, and a random draw for `count`."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from finegrain._util.hashing import digest
from finegrain.data.imageset import ImageSet
from finegrain.data.lineage import ancestry, path_of
from finegrain.detector.detector import Detector
from finegrain.detector.discovery.batch import likeness_space
from finegrain.detector.suggest import suggested
from finegrain.review.page import KNOWN, MAX_SHOWN, UNGROUPED, Page, write_page
from finegrain.review.sentences import in_sentences

_NEAREST, _SUGGESTED, _LIKE = 2, 200, 200
_GUESSES = {"novel": -1, "foreign": -2}


def write_review(
    folder: Path,
    detector: Detector,
    images: ImageSet,
    verdicts: pd.DataFrame,
    samples: Sequence[str],
    like: ImageSet | None,
) -> None:
    """Write the page of an encoded batch. `verdicts` is the table of `discover`, with a row for each of its rows."""
    batch, table = images.usable, verdicts[images.is_usable].reset_index(drop=True)
    found = detector.judge(batch)
    numbers, names = pd.factorize(np.array(samples, dtype=object)[images.is_usable], sort=True)
    nearest = found.probabilities(_NEAREST)[1].numpy()
    space = likeness_space(detector, batch.features, table.p_value.to_numpy(float)) if len(batch) else None
    advised = {row: rank for rank, row in enumerate(suggested(detector, found, _SUGGESTED, space))}
    known = table.lineage.map({path_of(lineage): number for number, lineage in enumerate(detector.classes)})
    facts = pd.DataFrame(
        {
            "place": table.cluster.astype(object).where(
                table.cluster.notna(), np.where(table.verdict == "known", KNOWN, UNGROUPED)
            ),
            "answer": table.answer,
            "group": table.object,
            "nearest": nearest.tolist(),
            "guess": table.verdict.map(_GUESSES).fillna(known).astype(int),
            "sure": table.probability.round(3),
            "sample": numbers,
            "draw": _draw_ranks(batch, numbers),
            "suggested": pd.Series([advised.get(row) for row in range(len(table))], dtype=object),
        }
    )
    order = (
        table.assign(is_known=facts.place == KNOWN)
        .sort_values(["is_known", "p_value", "novelty"], ascending=[True, True, False])
        .index
    )
    is_needed = facts.draw.notna() | facts.suggested.notna()
    shown = order[is_needed[order] | ((~is_needed[order]).cumsum() <= MAX_SHOWN - is_needed.sum())].to_numpy()
    sentences = in_sentences(verdicts)
    if len(shown) < len(table):
        sentences.append(f"The {len(table) - len(shown):,} most ordinary pictures are only in verdicts.csv.")
    page = Page(
        "Review",
        sentences,
        "finegrain add DETECTOR labels.csv --out NEW",
        batch[shown],
        facts.iloc[shown],
        space.points(batch[shown].features) if space else batch.features,
        {number: _proposal(detector, rows) for number, rows in table.iloc[shown].groupby("cluster")},
        {"detector": detector.info.key, "levels": detector.levels, "classes": detector.classes, "samples": list(names)},
        {
            index: detector.thumbnails.of_class(detector.classes[index], detector.examples, detector.estimate)
            for index in np.unique(nearest[shown]).tolist()
        },
        ([like.thumbnail(row) for row in range(len(like[:_LIKE]))], space.points(like.features[:_LIKE]))
        if like and space
        else None,
    )
    write_page(folder, page, {"verdicts.csv": verdicts}, _summary(verdicts))


def _draw_ranks(batch: ImageSet, samples: np.ndarray) -> pd.Series:
    """Put each sample in a random order that a later page repeats. The page has room for the start of each."""
    lots = pd.Series([digest("draw", key) for key in batch.table.hash], dtype=object).sort_values(kind="stable")
    ranks = lots.groupby(samples[lots.index]).cumcount().sort_index()
    is_dealt = (ranks < MAX_SHOWN // 2 // max(1, len(set(samples)))) | (len(batch) <= MAX_SHOWN)
    return ranks.astype(object).where(is_dealt, None)


def _summary(table: pd.DataFrame) -> dict[str, Any]:
    share, outcomes = table.attrs["unknown_share"], table.verdict.mask(table.error != "", "broken")
    return table.attrs | {
        "unknown_share": None if math.isnan(share) else share,
        "pictures": len(table),
        "verdicts": outcomes.replace("", "passed over").value_counts().to_dict(),
        "clusters": int(table.cluster.nunique()),
    }


def _proposal(detector: Detector, rows: pd.DataFrame) -> dict[str, Any]:
    """What the page says of one proposed class. An ancestor or a name counts if most of its flagged pictures get it."""

    def majority(values: pd.Series) -> str:
        counts = values[rows.verdict == "novel"].value_counts()
        return str(counts.index[0]) if len(counts) and 2 * counts.iloc[0] > counts.sum() else ""

    named, first = majority(rows.lineage), rows.iloc[0]
    ancestor = next((node for known in detector.classes for node in ancestry(known) if path_of(node) == named), ())
    remarks = [f"This is {first.cluster_note}."] if first.cluster_note else []
    if not math.isnan(first.cluster_p):
        chance = "under 1%" if first.cluster_p < 0.01 else f"{first.cluster_p:.0%}"
        remarks.append(f"A batch of known classes alone gives so clear a group with a chance of {chance}.")
    if suggestion := majority(rows.suggestion) if "suggestion" in rows else "":
        remarks.append(f"Likeliest name: {suggestion}.")
    return {"ancestor": ancestor, "remarks": remarks}
