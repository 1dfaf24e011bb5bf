"""`predict`: verdicts on new pictures, or on the boxes in frames."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from finegrain._util.errors import Faults, InputError
from finegrain._util.locks import using_cache
from finegrain._util.paths import PathLike, several
from finegrain._util.table_output import write_table
from finegrain.api.shares import encoded, picture_detector
from finegrain.data.boxes.drawing import check_drawings, draw_frames
from finegrain.data.boxes.placing import whole_frames
from finegrain.data.boxes.results import (
    CAMTRAP_DP,
    CSV,
    ECOTAXA,
    FOLDERS,
    OF_WHOLE_PICTURES,
    check_results,
    chosen_format,
    judged_boxes,
    write_results,
)
from finegrain.data.exchange.camtrap_dp import package_at, read_media, write_observations
from finegrain.data.exchange.ecotaxa import check_export, write_import_table
from finegrain.data.exchange.folders import check_folders, write_folders
from finegrain.data.labels import BoxOptions
from finegrain.data.read import box_columns_of, read_unlabelled, report_broken
from finegrain.data.reading import ReadOptions
from finegrain.detector.edit import can_learn

_LARGE_BATCH = 500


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
    boxes: PathLike | None = None,
    min_confidence: float = 0.0,
    categories: str | Sequence[str] = (),
    format: str | None = None,
    draw: PathLike | None = None,
) -> pd.DataFrame:
    """Say of each picture, or of each box, whether it is known, novel or foreign.

    Args:
        detector: The detector's folder.
        images: Pictures, folders of them, or a table of them, whose other columns come through.
        out: Where to write the verdicts, if anywhere.
        banner: Rows to cut off each picture's foot. By default, as many as in training.
        skip_broken: A broken picture gets a row with only its `error`. Without this, it then raises too.
        group_by: Gives one verdict to the pictures of one object: `folder`, or a pattern in the files' names.
        slurm: Options for jobs that divide the pictures among them.
        explain: Whether to add the ids of the nearest stored examples.
        boxes: A file or folder of boxes in those pictures. Each box gets a row.
        min_confidence: Boxes below it are passed over.
        categories: If any are named, boxes of other categories are passed over.
        format: Of `out`: `csv`, `megadetector`, `coco`, `label-studio`, `ecotaxa`, `camtrap-dp` or `folders`.
        draw: A folder for the frames with their boxes and verdicts.

    Returns:
        The table of verdicts, whatever the format of `out`.

    Examples:
        >>> finegrain.predict("out/detector", "frames", "verdicts.json", boxes="md.json", categories="animal")
    """
    faults, given, as_boxes = Faults(), list(map(Path, several(images))), format not in (None, CSV, *OF_WHOLE_PICTURES)
    if group_by and (boxes or draw or as_boxes):
        raise InputError("--group-by gives several pictures one verdict, so it goes with no boxes. Leave one out.")
    if format in OF_WHOLE_PICTURES and (boxes or group_by):
        raise InputError(f"--format {format} gives each whole picture a verdict. Leave out --boxes and --group-by.")
    reading = ReadOptions()
    with faults.collect():
        loaded = picture_detector(detector)
        reading = loaded.reading(banner)
    with faults.collect():
        if format == CAMTRAP_DP:
            batch, placed = read_media(package_at(given), reading), None
        else:
            batch, placed = read_unlabelled(images, reading, BoxOptions(boxes, min_confidence, categories))
        format = chosen_format(format, out, placed)
        if out is not None and format == ECOTAXA:
            check_export(batch.extras, Path(out))
        if out is not None and format == FOLDERS:
            check_folders(Path(out))
        elif out is not None:
            check_results(Path(out), format, boxes, len(batch))
        if draw is not None:
            check_drawings(Path(draw), given)
    faults.raise_any()

    if (ready := encoded(loaded, batch, slurm)) is None:
        return pd.DataFrame()
    batch = ready
    found = loaded.judge(batch, group_by=group_by, explain=explain)
    table = found.to_frame()
    if out is not None and format == CSV:
        write_table(Path(out), table)
    elif out is not None and format == ECOTAXA:
        write_import_table(Path(out), batch.extras, table)
    elif out is not None and format == CAMTRAP_DP:
        write_observations(Path(out), package_at(given), table, f"finegrain: {loaded.info.name}")
    elif out is not None and format == FOLDERS:
        write_folders(Path(out), table, loaded.classes)
    if (has_boxes := format not in (CSV, *OF_WHOLE_PICTURES)) or draw:
        # Whole pictures are judged as such, even where they are written as boxes.
        frames = placed or whole_frames(given, list(map(Path, batch.table.name)))
        table = table.join(box_columns_of(frames)) if as_boxes and not placed else table
        judged = judged_boxes(frames, table, found.confidences(), loaded.classes)
        if out is not None and has_boxes:
            write_results(Path(out), format, judged, loaded.info.name)
        if draw is not None:
            draw_frames(Path(draw), judged, reading.value_range)
    report_broken(batch, placed, "" if out is None else f"The other verdicts are in {out}. ", skip_broken)
    table.attrs["could_pool"] = len(batch.usable) >= _LARGE_BATCH and not loaded.pool and can_learn(loaded)
    return table
