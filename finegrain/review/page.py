"""The folder that `discover` writes: a page that opens offline, the verdicts and a summary."""

import base64
import math
import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd
import torch

from finegrain._util.hashing import digest
from finegrain._util.html import rendered
from finegrain._util.io import write_text
from finegrain._util.outputs import output_folder, write_info
from finegrain._util.tables import write_csv
from finegrain.data.boxes.box import EXTENT, ORIENTED
from finegrain.data.boxes.cropping import Cropping
from finegrain.data.imageset import ImageSet
from finegrain.data.lineage import ancestry, path_of
from finegrain.data.sources.given import PictureList
from finegrain.detector.detector import Detector
from finegrain.detector.discovery.batch import likeness_points
from finegrain.review.pictures import Shown, View, Viewer
from finegrain.review.sentences import in_sentences

MAX_SHOWN = 20_000
_NEAREST = 2
_SCRIPTS = ("batch", "work", "table", "names", "search", "picker", "viewer", "sections", "actions", "main")


def write_review(folder: Path, detector: Detector, images: ImageSet, verdicts: pd.DataFrame) -> None:
    """Write the page of an encoded batch. `verdicts` is the table of `discover`, with a row for each of its rows."""
    batch, table = images.usable, verdicts[images.is_usable].reset_index(drop=True)
    nearest = torch.cat(
        [part.logits.topk(_NEAREST).indices for part in detector.encoder.outputs_of(batch).parts()]
    ).numpy()
    points = likeness_points(detector, batch.features, table.p_value.to_numpy(float)).numpy()
    source, reading = batch.sources[""], batch.reading
    rank = np.select([table.cluster.notna(), table.verdict != "known"], [0, 1], 2)
    shown = table.assign(rank=rank).sort_values(["rank", "p_value", "novelty"], ascending=[True, True, False])
    shown, files = shown[:MAX_SHOWN], Path(__file__).parent
    with output_folder(folder) as scratch:
        shutil.copytree(files / "static", scratch / "page", copy_function=shutil.copyfile)
        viewer = Viewer(reading.banner, reading.value_range, reading.cropping or Cropping()).storing_in(scratch)
        rows = batch.table.iloc[shown.index].itertuples()
        pictures = [Shown(Path(cast(PictureList, source).pictures[int(row.path)]), row.box) for row in rows]
        views = viewer.views(pictures, (shown["rank"] < 2).tolist())
        shown["key"] = [view.key for view in views]
        proposals = {number: _proposal(detector, rows) for number, rows in shown.groupby("cluster")}
        data = {
            "detector": detector.info.key,
            "folder": _as_text(folder.resolve()),
            "levels": detector.levels,
            "classes": detector.classes,
            "examples": {
                index: list(
                    map(viewer.stored, detector.thumbnails.of_class(detector.classes[index], detector.examples))
                )
                for index in np.unique(nearest[shown.index]).tolist()
            },
            "boxColumns": _box_columns(pictures),
            "proposals": list(proposals.values()),
            "pictures": [
                _picture(folder, row, picture, view, proposals) | {"nearest": nearest[row.Index].tolist()}
                for row, picture, view in zip(shown.itertuples(), pictures, views, strict=True)
            ],
            "vectors": base64.b64encode(np.rint(points[shown.index] * 127).astype(np.int8).tobytes()).decode(),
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
    return {"id": f"p{digest(sorted(rows.key))[:12]}", "ancestor": ancestor, "remarks": remarks}
