"""`discover`: proposed classes among new pictures, and a page to review them on."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from finegrain.discovery.review.page import Reviewed, write_review
from finegrain.execution.batches import opened_batch, report_broken
from finegrain.files.folders import check_output
from finegrain.runtime.errors import Faults
from finegrain.runtime.locks import locked, using_cache
from finegrain.runtime.paths import PathLike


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
) -> pd.DataFrame:
    """Write `index.html`, `verdicts.csv` and `summary.json` into `out`, and return the verdicts with `cluster`.

    `group_by` tells the drift test which pictures show one object. The other arguments are those of `predict`.
    """
    faults, folder = Faults(), Path(out)
    with faults.collect():
        check_output(folder, "summary")
    with opened_batch(detector, images, banner, slurm, faults) as (loaded, batch):
        if batch is None:
            return pd.DataFrame()
        table, bundle = loaded.discover(batch.whole(loaded), group_by=group_by), loaded.bundle
        thumbnail = bundle.embedder.with_banner(banner).reader.thumbnail
        examples_of = partial(bundle.thumbnails.of_class, examples=bundle.examples)
        reviewed = Reviewed(bundle.info.key, loaded.levels, loaded.classes, thumbnail, examples_of)
        with locked(folder):
            write_review(folder, reviewed, table, batch.paths)
    report_broken(batch, table.error.tolist(), f"The page of the others is in {out}. ", skip_broken)
    return table
