"""The page of `sort`: a heap with no labels, in clusters to name."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from finegrain._util.errors import counted
from finegrain._util.hashing import digest
from finegrain.data.imageset import ImageSet
from finegrain.review.clusters import cluster_heap
from finegrain.review.page import MAX_SHOWN, UNGROUPED, Page, write_page


def sort_heap(folder: Path, images: ImageSet, levels: list[str]) -> pd.DataFrame:
    """Cluster an encoded set and write its page. Returns a row for each picture, with its `cluster`."""
    heap = images.usable
    numbers, points = cluster_heap(heap.features) if len(heap) else (np.zeros(0, int), torch.zeros(0, 0))
    table = pd.DataFrame({"path": images.table.name, "cluster": pd.array([None] * len(images), "Int64")})
    table.loc[images.is_usable, "cluster"] = pd.arrays.IntegerArray(numbers + 1, numbers < 0)
    table = table.assign(error=images.table.error).join(
        images.extras.rename(columns=lambda name: f"your_{name}" if name in (*table, "error") else name)
    )
    # In a random order, the first pictures of a cluster show what all of it holds.
    shown = np.random.default_rng(0).permutation(len(heap))[:MAX_SHOWN]
    places = [number if number >= 0 else UNGROUPED for number in numbers[shown].tolist()]
    facts = pd.DataFrame({"place": pd.Series(places, dtype=object), "answer": "", "group": heap.column("group")[shown]})
    facts["nearest"] = [[]] * len(facts)
    proposals: dict[Any, dict[str, Any]] = {
        number: {"ancestor": [], "remarks": []} for number in sorted(set(places) - {UNGROUPED})
    }
    sentences = [
        summary_of(table),
        "Name the groups that show one class, and drop or move their strays. Several groups may have one name.",
    ]
    if len(shown) < len(heap):
        sentences.append(f"The page has a random {len(shown):,} of them, and clusters.csv has all.")
    about = {"detector": digest("sort", levels), "levels": levels, "classes": [], "samples": []}
    page = Page(
        "Sort",
        sentences,
        "finegrain fit labels.csv --out DETECTOR",
        heap[shown],
        facts,
        points[shown],
        proposals,
        about,
    )
    write_page(
        folder, page, {"clusters.csv": table}, {"pictures": len(table), "clusters": int(table.cluster.nunique())}
    )
    return table


def summary_of(table: pd.DataFrame) -> str:
    groups = counted(table.cluster.nunique(), "group")
    return f"{table.cluster.count():,} of {counted(len(table), 'picture')} are in {groups}."
