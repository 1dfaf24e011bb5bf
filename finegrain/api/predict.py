"""`predict`: verdicts on new pictures, or on the boxes in frames."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from finegrain.boxes.placing import whole_frames
from finegrain.boxes.results.drawing import check_drawings, draw_frames
from finegrain.boxes.results.formats import CSV, check_results, chosen_format, write_results
from finegrain.boxes.results.judged import judged_boxes
from finegrain.detector.batches import FileBatch
from finegrain.detector.inputs import frame_of
from finegrain.detector.verdicts import confidences
from finegrain.execution.batches import divided, picture_detector, request_of
from finegrain.files.table_output import write_table
from finegrain.runtime.errors import Faults, InputError
from finegrain.runtime.locks import using_cache
from finegrain.runtime.paths import PathLike, several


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
        images: Pictures, or folders of them.
        out: Where to write the verdicts, if anywhere.
        banner: Rows to cut off each picture's foot. By default, as many as in training.
        skip_broken: A broken picture gets a row with only its `error`. Without this, it then raises too.
        group_by: Gives one verdict to the pictures of one object: `folder`, or a pattern in the files' names.
        slurm: Options for jobs that divide the pictures among them.
        explain: Whether to add the ids of the nearest stored examples.
        boxes: A file or folder of boxes in those pictures. Each box gets a row.
        min_confidence: Boxes below it are passed over.
        categories: If any are named, boxes of other categories are passed over.
        format: Of `out`: `csv`, `megadetector`, `coco` or `label-studio`.
        draw: A folder for the frames with their boxes and verdicts.

    Returns:
        The table of verdicts, whatever the format of `out`.

    Examples:
        >>> finegrain.predict("out/detector", "frames", "verdicts.json", boxes="md.json", categories="animal")
    """
    faults, given = Faults(), list(map(Path, several(images)))
    if group_by and (boxes or draw or format not in (None, CSV)):
        raise InputError("--group-by gives several pictures one verdict, so it goes with no boxes. Leave one out.")
    with faults.collect():
        request = request_of(images, boxes, min_confidence, categories, as_boxes=format not in (None, CSV))
        format = chosen_format(format, out, request.placed)
        if out is not None:
            check_results(Path(out), format, boxes, len(request.pictures))
        if draw is not None:
            check_drawings(Path(draw), given)
    with faults.collect():
        loaded = picture_detector(detector)
    faults.raise_any()
    # Whole pictures are judged as such, even where they are written as boxes.
    pictures = request.pictures if boxes else list(map(frame_of, request.pictures))
    batch = FileBatch(Path(detector), pictures, banner)
    with divided(batch, loaded, slurm) as is_main:
        if not is_main:
            return pd.DataFrame()
        tables, errors, sure = [], list[str](), []
        for part in [batch.whole(loaded)] if group_by else batch.parts(loaded):
            tables.append(loaded.predict(part, group_by=group_by, explain=explain))
            errors += part.errors
            if format != CSV or draw:
                sure.append(confidences(tables[-1], part))
        table = request.in_given_order(pd.concat(tables, ignore_index=True))
        if out is not None and format == CSV:
            write_table(Path(out), table)
        if sure:
            placed, confidence = request.placed or whole_frames(given), np.zeros(len(table))
            confidence[request.rows if request.placed else slice(None)] = np.concatenate(sure)
            judged, reader = judged_boxes(placed, table, confidence, loaded.classes), loaded.bundle.embedder.reader
            if out is not None and format != CSV:
                write_results(Path(out), format, judged, loaded.bundle.info.name)
            if draw is not None:
                draw_frames(Path(draw), judged, reader.value_range)
    request.report_broken(errors, "" if out is None else f"The other verdicts are in {out}. ", skip_broken)
    return table
