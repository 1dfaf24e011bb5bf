"""`count`: how many of each class each sample holds."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from finegrain._util.errors import Faults
from finegrain._util.locks import using_cache
from finegrain._util.outputs import Written, check_writable
from finegrain._util.paths import PathLike
from finegrain._util.progress import log
from finegrain._util.table_output import check_table_output, write_table
from finegrain.api.shares import encoded, open_batch
from finegrain.counting.figure import SUFFIXES, write_figure
from finegrain.counting.given import count_given
from finegrain.data.labels import BoxOptions, LabelOptions
from finegrain.data.read import report_broken
from finegrain.data.reviewed import read_checked
from finegrain.data.samples import column_or_pattern, samples_of


@using_cache()
def count(
    detector: PathLike,
    images: PathLike | Sequence[PathLike],
    out: PathLike | None = None,
    *,
    sample: str | None = None,
    checked: PathLike | None = None,
    group_by: str | None = None,
    banner: int | None = None,
    skip_broken: bool = False,
    slurm: str | Mapping[str, Any] | None = None,
    boxes: PathLike | None = None,
    min_confidence: float = 0.0,
    categories: str | Sequence[str] = (),
) -> pd.DataFrame:
    """Estimate each class's count in each sample, with 95% intervals.

    Args:
        detector: The detector's folder.
        images: As for `predict`.
        out: Where to write the table. Beside it go a table for each higher level, and a figure as PDF and PNG.
        sample: What names a picture's sample: `folder`, a pattern in its name, or a column of its table.
        checked: Labels of a random draw from each sample: the review page's table, or what `add` reads.
        group_by: What names a picture's object, in the same way. Objects are then counted.
        banner: As for `predict`.
        skip_broken: Whether to count without the pictures that are broken.
        slurm: As for `predict`.
        boxes: As for `predict`. Boxes are then counted.
        min_confidence: As for `predict`.
        categories: As for `predict`.

    Returns:
        The table of `Detector.count`.

    Examples:
        >>> finegrain.count("detector", "nets", "counts.csv", sample="folder", checked="labels.csv")
    """
    faults = Faults()
    loaded, batch, placed = open_batch(detector, images, banner, BoxOptions(boxes, min_confidence, categories), faults)
    tables = {} if out is None else _tables_beside(Path(out), loaded.levels)
    for file in tables.values():
        with faults.collect():
            check_writable(file.parent)
            check_table_output(file)
    for figure in (Path(out).with_suffix(f".{suffix}") for suffix in SUFFIXES if out is not None):
        with faults.collect():
            Written.of_file(figure).check([figure.name])
    with faults.collect():
        samples, groups = samples_of(batch, sample), column_or_pattern(batch, group_by) if group_by else None
    with faults.collect():
        options, batch = LabelOptions(loaded.levels, classes=loaded.classes), batch.hashed()
        truths = {} if checked is None else read_checked(Path(checked), options, batch)
    faults.raise_any()
    if loaded.info.group_pattern and not group_by:
        log.warning("Each picture is counted. To count objects, pass --group-by '%s'.", loaded.info.group_pattern)

    if (ready := encoded(loaded, batch, slurm)) is None:
        return pd.DataFrame()
    report_broken(ready, placed, "Nothing is counted. ", skip_broken)
    counts = count_given(loaded, ready, samples, truths, groups)
    for level, file in tables.items():
        write_table(file, counts.to_frame(level).round(4))
    if out is not None:
        write_figure(counts.to_frame(), Path(out).with_suffix(""))
    return counts.to_frame()


def _tables_beside(out: Path, levels: Sequence[str]) -> dict[str, Path]:
    names = (re.sub(r"\W+", "_", level) for level in levels[:-1])
    return dict(zip(levels, [*(out.with_stem(f"{out.stem}_by_{name}") for name in names), out], strict=True))
