"""`suggest`: the pictures whose labels would help most."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from finegrain._util.errors import Faults
from finegrain._util.locks import using_cache
from finegrain._util.outputs import check_writable
from finegrain._util.paths import PathLike
from finegrain._util.table_output import check_table_output, write_table
from finegrain.api.shares import open_batch
from finegrain.data.labels import BoxOptions
from finegrain.data.read import report_broken
from finegrain.detector.suggest import suggested


@using_cache()
def suggest(
    detector: PathLike,
    images: PathLike | Sequence[PathLike],
    out: PathLike | None = None,
    *,
    count: int = 100,
    banner: int | None = None,
    skip_broken: bool = False,
    boxes: PathLike | None = None,
    min_confidence: float = 0.0,
    categories: str | Sequence[str] = (),
) -> pd.DataFrame:
    """Choose the `count` pictures to label next, and return their rows of `predict`'s table.

    Correct a row's `label`, or write yes under `confirmed`, and give the table to `add`. The other arguments are those
    of `predict`.
    """
    faults = Faults()
    if out is not None:
        with faults.collect():
            check_writable(Path(out).parent)
            check_table_output(Path(out))
    loaded, batch, placed = open_batch(detector, images, banner, BoxOptions(boxes, min_confidence, categories), faults)
    faults.raise_any()
    found = loaded.judge(loaded.encode(batch, cache=True))
    table = found.to_frame().iloc[suggested(loaded, found, count)].reset_index(drop=True)
    table = table.assign(confirmed="", chosen_by="doubt")
    if out is not None:
        write_table(Path(out), table)
    report_broken(found.images, placed, "The others were considered. ", skip_broken)
    return table
