"""`predict`: verdicts on new pictures."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from finegrain.execution.batches import opened_batch, report_broken
from finegrain.files.folders import check_writable
from finegrain.files.tables import write_csv
from finegrain.runtime.errors import Faults, InputError
from finegrain.runtime.locks import using_cache
from finegrain.runtime.paths import PathLike


@using_cache()
def predict(
    detector: PathLike,
    images: PathLike | Sequence[PathLike],
    out: PathLike | None = None,
    *,
    banner: int | None = None,
    skip_broken: bool = False,
    group_by: str | None = None,
    slurm: str | Mapping[str, Any] | None = None,
    explain: bool = False,
) -> pd.DataFrame:
    """Each image's verdict. `banner` rows are cut off its foot: by default, as many as in training.

    A broken image gets a row with only its `error`. Unless `skip_broken`, it also raises, once `out` is written.
    With `group_by`, the pictures of one object get one verdict: it is `folder`, or a pattern in the files' names.
    `explain` adds the ids of the nearest stored examples.
    """
    faults = Faults()
    with faults.collect():
        if out is not None:
            _check_table(Path(out))
    with opened_batch(detector, images, banner, slurm, faults) as (loaded, batch):
        if batch is None:
            return pd.DataFrame()
        if group_by:
            whole = batch.whole(loaded)
            table, errors = loaded.predict(whole, group_by=group_by, explain=explain), whole.errors
        else:
            table = pd.concat(
                [loaded.predict(part, explain=explain) for part in batch.parts(loaded)], ignore_index=True
            )
            errors = table.error.tolist()
        if out is not None:
            write_csv(Path(out), table)
    report_broken(batch, errors, "" if out is None else f"The other verdicts are in {out}. ", skip_broken)
    return table


def _check_table(path: Path) -> None:
    check_writable(path.parent)
    if path.is_dir():
        raise InputError(f"{path}: this is a folder. Name a file for --out, such as verdicts.csv.")
    if path.is_file() and path.stat().st_size:
        with path.open("rb") as file:
            if not file.read(40).startswith(b"path,verdict,"):
                raise InputError(f"{path}: this file exists, and holds no verdicts. Choose another --out.")
