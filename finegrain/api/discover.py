"""`discover`: proposed classes among new pictures, and a page to review them on."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from finegrain._util.errors import Faults
from finegrain._util.locks import locked, using_cache
from finegrain._util.outputs import check_output
from finegrain._util.paths import PathLike
from finegrain.api.shares import encoded, open_batch
from finegrain.data.labels import BoxOptions
from finegrain.data.read import read_unlabelled, report_broken
from finegrain.data.samples import samples_of
from finegrain.review.discover import write_review


@using_cache()
def discover(
    detector: PathLike,
    images: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    like: PathLike | Sequence[PathLike] | None = None,
    sample: str | None = None,
    banner: int | None = None,
    skip_broken: bool = False,
    group_by: str | None = None,
    slurm: str | Mapping[str, Any] | None = None,
    boxes: PathLike | None = None,
    min_confidence: float = 0.0,
    categories: str | Sequence[str] = (),
) -> pd.DataFrame:
    """Propose new classes in a batch, and write `index.html`, `verdicts.csv` and `summary.json` into `out`.

    The page opens with the pictures that are most `like` some outside examples, if those are given. `sample` is as for
    `count`, and the page then checks each sample by itself. `group_by` says which pictures show one object, so that
    a burst counts once. The other arguments are those of `predict`.

    Returns:
        The table of `Detector.discover`.
    """
    faults, folder = Faults(), Path(out)
    with faults.collect():
        check_output(folder, "summary")
    loaded, given, placed = open_batch(detector, images, banner, BoxOptions(boxes, min_confidence, categories), faults)
    with faults.collect():
        samples = samples_of(given, sample)
    with faults.collect():
        examples = (
            loaded.encoder.encode(read_unlabelled(like, given.reading)[0], True).require_sound() if like else None
        )
    faults.raise_any()

    if (batch := encoded(loaded, given, slurm)) is None:
        return pd.DataFrame()
    table = loaded.discover(batch, group_by=group_by)
    with locked(folder):
        write_review(folder, loaded, batch, table, samples, examples)
    report_broken(batch, placed, f"The page of the others is in {out}. ", skip_broken)
    return table
