"""`discover`: proposed classes among new pictures, and a page to review them on."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from finegrain._util.errors import Faults
from finegrain._util.locks import locked, using_cache
from finegrain._util.outputs import check_output
from finegrain._util.paths import PathLike
from finegrain.api.shares import encoded, picture_detector
from finegrain.data.labels import BoxOptions
from finegrain.data.read import read_unlabelled, report_broken
from finegrain.data.reading import ReadOptions
from finegrain.review.page import write_review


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
    reading = ReadOptions()
    with faults.collect():
        loaded = picture_detector(detector)
        reading = loaded.reading(banner)
    with faults.collect():
        given, placed = read_unlabelled(images, reading, BoxOptions(boxes, min_confidence, categories))
    faults.raise_any()

    if (batch := encoded(loaded, given, slurm)) is None:
        return pd.DataFrame()
    table = loaded.discover(batch, group_by=group_by)
    with locked(folder):
        write_review(folder, loaded, batch, table)
    report_broken(batch, placed, f"The page of the others is in {out}. ", skip_broken)
    return table
