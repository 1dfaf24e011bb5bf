"""The folder that `discover` writes: a page that opens offline, the verdicts and a summary."""

import base64
import math
import os
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from finegrain.boxes.box import EXTENT, ORIENTED
from finegrain.config.lineage import Lineage, ancestry, path_of
from finegrain.discovery.review.pictures import Shown, View, Viewer
from finegrain.discovery.sentences import in_sentences
from finegrain.files.folders import write_info
from finegrain.files.html import rendered
from finegrain.files.tables import write_csv
from finegrain.files.written import output_folder
from finegrain.runtime.atomic import write_text
from finegrain.runtime.hashing import digest

MAX_SHOWN = 20_000
_SCRIPTS = ("batch", "work", "table", "names", "search", "picker", "viewer", "sections", "actions", "main")


@dataclass(frozen=True)
class Reviewed:
    """What the page needs of the detector."""

    key: str
    levels: Sequence[str]
    classes: Sequence[Lineage]
    viewer: Viewer
    examples_of: Callable[[Lineage], Sequence[bytes]]


@dataclass(frozen=True)
class ReviewedBatch:
    """Each field has one entry for each picture that has a verdict."""

    table: pd.DataFrame
    pictures: Sequence[Shown]
    points: NDArray[np.float32]
    """Unit vectors, which are alike where the pictures are."""
    nearest: NDArray[np.int64]
    """The nearest known classes."""


def write_review(folder: Path, detector: Reviewed, batch: ReviewedBatch, verdicts: pd.DataFrame) -> None:
    """`verdicts` is the whole table, with the rows that have none."""
    table = batch.table.reset_index(drop=True)
    rank = np.select([table.cluster.notna(), table.verdict != "known"], [0, 1], 2)
    shown = table.assign(rank=rank).sort_values(["rank", "p_value", "novelty"], ascending=[True, True, False])
    shown, files = shown[:MAX_SHOWN], Path(__file__).parent
    with output_folder(folder) as scratch:
        shutil.copytree(files / "static", scratch / "page", copy_function=shutil.copyfile)
        viewer, pictures = detector.viewer.storing_in(scratch), [batch.pictures[row] for row in shown.index]
        views = viewer.views(pictures, (shown["rank"] < 2).tolist())
        shown["key"] = [view.key for view in views]
        proposals = {number: _proposal(detector, rows) for number, rows in shown.groupby("cluster")}
        data = {
            "detector": detector.key,
            "folder": _as_text(folder.resolve()),
            "levels": detector.levels,
            "classes": detector.classes,
            "examples": {
                index: list(map(viewer.stored, detector.examples_of(detector.classes[index])))
                for index in np.unique(batch.nearest[shown.index]).tolist()
            },
            "boxColumns": _box_columns(pictures),
            "proposals": list(proposals.values()),
            "pictures": [
                _picture(folder, row, picture, view, proposals) | {"nearest": batch.nearest[row.Index].tolist()}
                for row, picture, view in zip(shown.itertuples(), pictures, views, strict=True)
            ],
            "vectors": base64.b64encode(np.rint(batch.points[shown.index] * 127).astype(np.int8).tobytes()).decode(),
        }
        sentences = in_sentences(verdicts)
        if len(shown) < len(table):
            sentences.append(f"The {len(table) - len(shown):,} most ordinary pictures are only in verdicts.csv.")
        scripts = [f"{name}.js" for name in _SCRIPTS]
        page = rendered(files / "review.html", data=data, sentences=sentences, scripts=scripts)
        write_text(scratch / "index.html", page)
        write_csv(scratch / "verdicts.csv", verdicts)
        write_info(scratch, "summary", _summary(verdicts))


def _summary(table: pd.DataFrame) -> dict[str, Any]:
    share, outcomes = table.attrs["unknown_share"], table.verdict.mask(table.error != "", "broken")
    return table.attrs | {
        "unknown_share": None if math.isnan(share) else share,
        "pictures": len(table),
        "verdicts": outcomes.replace("", "passed over").value_counts().to_dict(),
        "clusters": int(table.cluster.nunique()),
    }


def _as_text(path: Path) -> str:
    return path.as_posix().encode(errors="backslashreplace").decode()


def _box_columns(pictures: Sequence[Shown]) -> list[str]:
    corners = max((len(picture.box or ()) for picture in pictures), default=0)
    return [*EXTENT, *ORIENTED][: {0: 0, 4: 4, 8: 12}[corners]]


def _picture(folder: Path, row: Any, picture: Shown, view: View, proposals: dict[Any, Any]) -> dict[str, Any]:
    try:
        path = Path(os.path.relpath(picture.path.parent.resolve() / picture.path.name, folder.resolve()))
    except ValueError:  # On Windows, another drive.
        path = picture.path.absolute()
    place = ("ungrouped", "known")[row.rank - 1] if row.rank else proposals[row.cluster]["id"]
    found = {"key": view.key, "src": view.src, "path": _as_text(path), "answer": row.answer, "place": place}
    if picture.box:
        box = [int(getattr(row, name)) for name in EXTENT] + list(picture.box if len(picture.box) == 8 else ())
        found |= {"box": box, "frame": view.frame}
    return found | {"group": row.object}


def _proposal(detector: Reviewed, rows: pd.DataFrame) -> dict[str, Any]:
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
    return {"id": f"p{digest(sorted(rows.key))[:12]}", "ancestor": ancestor, "remarks": remarks}
