"""`discover`: proposed classes among new pictures, and a page to review them on."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from finegrain.detector.batches import FileBatch
from finegrain.detector.detector import Detector
from finegrain.detector.discovering import likeness_points
from finegrain.detector.embedder import EmbeddedBatch
from finegrain.detector.inputs import Crop
from finegrain.discovery.review.page import Reviewed, ReviewedBatch, write_review
from finegrain.discovery.review.pictures import Shown, Viewer
from finegrain.execution.batches import divided, picture_detector, request_of
from finegrain.files.folders import check_output
from finegrain.runtime.errors import Faults
from finegrain.runtime.locks import locked, using_cache
from finegrain.runtime.paths import PathLike

_NEAREST = 2


@using_cache()
def discover(
    detector: PathLike,
    images: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    banner: int | None = None,
    skip_broken: bool = False,
    group_by: str | None = None,
    slurm: str | Mapping[str, Any] | None = None,
    boxes: PathLike | None = None,
    min_confidence: float = 0.0,
    categories: str | Sequence[str] = (),
) -> pd.DataFrame:
    """Propose new classes in a batch, and write `index.html`, `verdicts.csv` and `summary.json` into `out`.

    `group_by` says which pictures show one object, so that a burst counts once. The other arguments are those of
    `predict`.

    Returns:
        The table of `Detector.discover`.
    """
    faults, folder = Faults(), Path(out)
    with faults.collect():
        check_output(folder, "summary")
    with faults.collect():
        request = request_of(images, boxes, min_confidence, categories)
    with faults.collect():
        loaded = picture_detector(detector)
    faults.raise_any()
    files = FileBatch(Path(detector), request.pictures, banner)
    with divided(files, loaded, slurm) as is_main:
        if not is_main:
            return pd.DataFrame()
        batch = files.whole(loaded)
        table = request.in_given_order(loaded.discover(batch, groups=request.groups(group_by), group_by=group_by))
        judged = table.iloc[request.rows] if request.placed else table
        with locked(folder):
            write_review(folder, _reviewed(loaded, banner), _reviewed_batch(loaded, batch, judged), table)
    request.report_broken(batch.errors, f"The page of the others is in {out}. ", skip_broken)
    return table


def _reviewed(detector: Detector, banner: int | None) -> Reviewed:
    bundle = detector.bundle
    reader = bundle.embedder.with_banner(banner).reader
    examples_of = partial(bundle.thumbnails.of_class, examples=bundle.examples)
    viewer = Viewer(reader.banner, reader.value_range, reader.cropping)
    return Reviewed(bundle.info.key, detector.levels, detector.classes, viewer, examples_of)


def _reviewed_batch(detector: Detector, batch: EmbeddedBatch, table: pd.DataFrame) -> ReviewedBatch:
    sound: list[Any] = [picture for picture, error in zip(batch.pictures, batch.errors, strict=True) if not error]
    pictures = [
        Shown(Path(str(picture.picture)), picture.box) if isinstance(picture, Crop) else Shown(picture)
        for picture in sound
    ]
    nearest = torch.cat([part.logits.topk(_NEAREST).indices for part in batch.outputs.parts()])
    judged = table[table.error == ""]
    points = likeness_points(detector.bundle, batch.outputs.features, judged.p_value.to_numpy(float))
    return ReviewedBatch(judged, pictures, points.numpy(), nearest.numpy())
