"""Opening every image once: to find those that are missing or broken, and to recognise copies."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, groupby
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from finegrain.files.array_cache import cached_rows
from finegrain.files.frames import opened_frame
from finegrain.files.pages import warn_of_further_pages
from finegrain.files.pictures import MAX_PIXELS, Box, PictureError, decode, used_range
from finegrain.runtime.errors import Faults
from finegrain.runtime.hashing import digest
from finegrain.runtime.paths import cache_folder
from finegrain.runtime.progress import log
from finegrain.runtime.threads import in_threads
from finegrain.sources.base import FileSource, Record, Source
from finegrain.sources.frames import FrameSource

THUMBNAIL = 16
_FAULTS_SHOWN = 20
_PRINT = np.dtype(
    [("digest", "S32"), ("problem", "S160"), ("views", np.uint8, (2, THUMBNAIL, THUMBNAIL, 3)), ("range", "f4", 2)]
)


@dataclass
class Prints:
    """What identifies some images: each file's digest, and thumbnails of the whole picture and of its crop."""

    digests: list[str]
    views: NDArray[np.uint8]

    def __getitem__(self, indices: Sequence[int]) -> "Prints":
        return Prints([self.digests[index] for index in indices], self.views[list(indices)])

    def within(self, boxes: Sequence[Box | None]) -> "Prints":
        """The prints of the boxes alone, without the picture around them."""
        views, has_box = self.views.copy(), [box is not None for box in boxes]
        views[has_box, 0] = views[has_box, 1]
        return Prints([f"{key}{box}" for key, box in zip(self.digests, boxes, strict=True)], views)

    @staticmethod
    def join(parts: Sequence["Prints"]) -> "Prints":
        return Prints([key for part in parts for key in part.digests], np.concatenate([part.views for part in parts]))


def inspect(
    source: Source, records: Sequence[Record], at: str, faults: Faults, how_to_skip: str = ""
) -> tuple[Source, list[Record], Prints]:
    """The source with its `value_range` settled, the records with unusable ones marked as dropped, and their prints.

    Unusable ones that the source does not skip are faults.
    """
    if source.has_vectors:
        return source, list(records), _vector_prints(source, records)
    problems: dict[Literal["missing", "broken"], dict[int, str]] = {"missing": {}, "broken": {}}
    keys: dict[int, str] = {}
    for index, record in enumerate(records):
        if not record.dropped:
            try:
                keys[index] = digest(source.stamp(record.path), record.box, source.banner, source.value_range)
            except (OSError, ValueError):
                problems["missing"][index] = "the image is missing"
    if isinstance(source, FileSource):
        warn_of_further_pages(source.locate(records[index].path) for index in keys)
    present = sorted(keys, key=lambda index: records[index].path) if isinstance(source, FrameSource) else list(keys)

    def compute(positions: list[int]) -> Iterator[NDArray[Any]]:
        wanted = (records[present[position]] for position in positions)
        if not isinstance(source, FrameSource):
            return in_threads(partial(_print, source), wanted)
        frames = (list(run) for _, run in groupby(wanted, lambda record: record.path))
        return chain.from_iterable(in_threads(partial(_frame_prints, source), frames))

    rows = cached_rows(cache_folder("prints"), [keys[i] for i in present], (), _PRINT, compute, "Checking images")
    prints = np.zeros(len(records), _PRINT)
    for position, index in enumerate(present):
        prints[index] = rows[position]
    deep = prints["range"][prints["range"][:, 1] > 0]
    if len(deep) and not source.value_range and 0 < deep.max() - deep.min() < 2**15:
        stretched = source.model_copy(update={"value_range": (float(deep.min()), float(deep.max()))})
        return inspect(stretched, records, at, faults, how_to_skip)
    if len(deep):
        ends = source.value_range or (0, 65535)
        log.warning(
            "%s: 16-bit pictures are read with %g as black and %g as white. `value_range` sets that.", at, *ends
        )
    for index in np.flatnonzero(prints["problem"] != b"").tolist():
        problems["broken"][index] = f"the image is broken ({prints['problem'][index].decode(errors='ignore')})"

    marked = list(records)
    for problem, found in problems.items():
        for index in found:
            marked[index] = records[index]._replace(dropped=f"{problem} image")
        if found and not source.skips(problem):
            shown = [f"{source.locate(records[index].path)}: {text}." for index, text in found.items()]
            fix = how_to_skip or f"add `{problem}: skip` to this source"
            faults.add(*shown[:_FAULTS_SHOWN], f"{at}: {len(found):,} {problem} image(s). Restore them, or {fix}.")
    return source, marked, Prints([key.decode() for key in prints["digest"]], prints["views"])


def _vector_prints(source: Source, records: Sequence[Record]) -> Prints:
    """Only an equal vector is a copy, so there are no thumbnails."""
    rows = source.vectors_of([record.path for record in records])
    parts = (rows.take(range(start, min(start + 8192, len(rows)))) + 0.0 for start in range(0, len(rows), 8192))
    return Prints(
        [source.digest("", row.tobytes()) for part in parts for row in part],
        np.zeros((len(rows), 2, 0, 0, 3), np.uint8),
    )


def _print(source: Source, record: Record) -> NDArray[Any]:
    result = np.zeros((), _PRINT)
    try:
        content = source.read(record.path)
        result["digest"] = source.digest(record.path, content)
        result["views"][:] = _thumbnail(decode(content, (4 * THUMBNAIL,) * 2, value_range=source.value_range))
        result["range"] = used_range(content) or 0
        if record.box or source.banner:  # A crop falls on whole pixels, so it needs finer ones.
            result["views"][1] = _thumbnail(source.pixels(content, (16 * THUMBNAIL,) * 2, record.box))
    except (PictureError, OSError) as error:
        result["problem"] = (str(error) or type(error).__name__).encode(errors="replace")
    return result


def _frame_prints(source: FrameSource, records: Sequence[Record]) -> NDArray[Any]:
    """Of the boxes of one frame."""
    results = np.zeros(len(records), _PRINT)
    try:
        content = source.read(records[0].path)
        results["digest"] = source.digest(records[0].path, content)
        with opened_frame(content, source.banner, source.value_range) as frame:
            results["views"] = _thumbnail(np.asarray(frame.reduced(4 * THUMBNAIL)))
            if frame.width * frame.height <= MAX_PIXELS:
                results["range"] = used_range(content) or 0
            for result, record in zip(results, records, strict=True):
                try:
                    crop = source.cropping.cut(frame, record.box or (0, 0, frame.width, frame.height))
                    result["views"][1] = _thumbnail(decode(crop, (16 * THUMBNAIL,) * 2))
                except PictureError as error:
                    result["problem"] = str(error).encode(errors="replace")
    except (PictureError, OSError) as error:
        results["problem"] = (str(error) or type(error).__name__).encode(errors="replace")
    return results


def _thumbnail(picture: NDArray[np.uint8]) -> NDArray[np.uint8]:
    return np.asarray(Image.fromarray(picture).resize((THUMBNAIL, THUMBNAIL), Image.Resampling.BILINEAR))
