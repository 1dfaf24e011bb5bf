"""Opening every picture once, to find those that are missing, broken or copies of each other."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, groupby
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.fft import dctn
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from finegrain._util.cache import cached_rows
from finegrain._util.errors import Faults, counted
from finegrain._util.hashing import digest
from finegrain._util.parallel import in_threads, on_all_cores, processes_for
from finegrain._util.paths import cache_folder
from finegrain._util.progress import log
from finegrain.data.boxes.cropping import Cropping
from finegrain.data.decode import MAX_PIXELS, Box, PictureError, decode, used_range
from finegrain.data.frames import opened_frame
from finegrain.data.pages import warn_of_further_pages
from finegrain.data.sources.base import FileSource, Record, Source
from finegrain.data.sources.given import PictureList

THUMBNAIL = 16
COPIES = "like "
"""Starts the name of a group of pictures whose pixels are alike."""
_FAULTS_SHOWN, _REVISION = 20, 2
_WHOLE_NUMBERS, _FLOATS = 1, 2
_PRINT = np.dtype(
    [
        ("digest", "S32"),
        ("problem", "S160"),
        ("views", np.uint8, (2, THUMBNAIL, THUMBNAIL, 3)),
        ("range", "f4", 2),
        ("depth", "u1"),
    ]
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
    source: Source,
    records: Sequence[Record],
    at: str,
    faults: Faults,
    how_to_skip: str = "",
    skips: bool = False,
    keeps_range: bool = False,
) -> tuple[Source, list[Record], Prints]:
    """The source with its `value_range` settled, the records with unusable ones marked as dropped, and their prints.

    Unusable ones are faults, unless this call or the source `skips` them. If it `keeps_range`, none is measured.
    """
    if source.has_vectors:
        return source, list(records), _vector_prints(source, records)
    problems: dict[Literal["missing", "broken"], dict[int, str]] = {"missing": {}, "broken": {}}
    keys: dict[int, str] = {}
    for index, record in enumerate(records):
        if not record.dropped:
            try:
                keys[index] = digest(
                    source.stamp(record.path), record.box, source.reading.banner, source.value_range, _REVISION
                )
            except (OSError, ValueError):
                problems["missing"][index] = "the image is missing"
    if isinstance(source, FileSource | PictureList):
        warn_of_further_pages(source.locate(records[index].path) for index in keys)
    present = sorted(keys, key=lambda index: records[index].path) if source.reading.cropping else list(keys)

    def compute(positions: list[int]) -> Iterator[NDArray[Any]]:
        wanted = [records[present[position]] for position in positions]
        if not source.reading.cropping:
            processes = processes_for(len(wanted)) if source.is_fork_safe() else 0
            return on_all_cores(partial(_print, source), wanted, processes)
        frames = (list(run) for _, run in groupby(wanted, lambda record: record.path))
        return chain.from_iterable(in_threads(partial(_frame_prints, source), frames))

    rows = cached_rows(cache_folder("prints"), [keys[i] for i in present], (), _PRINT, compute, "Checking images")
    prints = np.zeros(len(records), _PRINT)
    for position, index in enumerate(present):
        prints[index] = rows[position]
    deep = prints["range"][prints["depth"] > 0]
    if len(deep) and not source.value_range and not keeps_range and _needs_range(deep, prints["depth"].max()):
        stretched = source.model_copy(update={"value_range": (float(deep.min()), float(deep.max()))})
        return inspect(stretched, records, at, faults, how_to_skip, skips)
    if len(deep) and (source.value_range or prints["depth"].max() == _WHOLE_NUMBERS):
        ends = source.value_range or (0, 65535)
        log.warning(
            "%s: pictures of over 8 bits are read with %g as black and %g as white. `value_range` sets that.", at, *ends
        )
    for index in np.flatnonzero(prints["problem"] != b"").tolist():
        problems["broken"][index] = f"the image is broken ({prints['problem'][index].decode(errors='ignore')})"

    marked = list(records)
    for problem, found in problems.items():
        for index in found:
            marked[index] = records[index]._replace(dropped=f"{problem} image")
        if found and not (skips or source.skips(problem)):
            shown = [f"{source.locate(records[index].path)}: {text}." for index, text in found.items()]
            fix = how_to_skip or f"add `{problem}: skip` to this source"
            faults.add(
                *shown[:_FAULTS_SHOWN], f"{at}: {counted(len(found), problem + ' image')}. Restore them, or {fix}."
            )
    return source, marked, Prints([key.decode() for key in prints["digest"]], prints["views"])


def _needs_range(ends: NDArray[np.float32], depth: int) -> bool:
    """Floats are taken to run from 0 to 1 and 16 bits to 65535, unless they leave that range or use little of it."""
    low, high = float(ends.min()), float(ends.max())
    return low < high and (low < 0 or (high > 1 if depth == _FLOATS else high > 65535 or high - low < 2**15))


def _note_range(result: NDArray[Any], content: bytes) -> None:
    if found := used_range(content):
        result["range"], result["depth"] = found[:2], _FLOATS if found[2] else _WHOLE_NUMBERS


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
        _note_range(result, content)
        result["views"][:] = _thumbnail(decode(content, (4 * THUMBNAIL,) * 2, value_range=source.value_range))
        if record.box or source.reading.banner:  # A crop falls on whole pixels, so it needs finer ones.
            result["views"][1] = _thumbnail(source.pixels(content, (16 * THUMBNAIL,) * 2, record.box))
    except (PictureError, OSError) as error:
        result["problem"] = (str(error) or type(error).__name__).encode(errors="replace")
    return result


def _frame_prints(source: Source, records: Sequence[Record]) -> NDArray[Any]:
    """Of the boxes of one frame."""
    results = np.zeros(len(records), _PRINT)
    try:
        content = source.read(records[0].path)
        results["digest"] = source.digest(records[0].path, content)
        with opened_frame(content, source.reading.banner, source.value_range) as frame:
            if frame.width * frame.height <= MAX_PIXELS:
                _note_range(results, content)
            results["views"] = _thumbnail(np.asarray(frame.reduced(4 * THUMBNAIL)))
            for result, record in zip(results, records, strict=True):
                try:
                    crop = (source.reading.cropping or Cropping()).cut(
                        frame, record.box or (0, 0, frame.width, frame.height)
                    )
                    result["views"][1] = _thumbnail(decode(crop, (16 * THUMBNAIL,) * 2))
                except PictureError as error:
                    result["problem"] = str(error).encode(errors="replace")
    except (PictureError, OSError) as error:
        results["problem"] = (str(error) or type(error).__name__).encode(errors="replace")
    return results


def _thumbnail(picture: NDArray[np.uint8]) -> NDArray[np.uint8]:
    return np.asarray(Image.fromarray(picture).resize((THUMBNAIL, THUMBNAIL), Image.Resampling.BILINEAR))


# Two thumbnails are copies when their root-mean-square difference is within both limits. The second keeps
# different pictures of little contrast, such as far aircraft in a clear sky, apart. On samples of FGVC-Aircraft,
# Stanford Dogs and CelebA, resized JPEG copies reach 3.3 and 0.10; different photographs start at 7.3 and 0.17.
MAX_DIFFERENCE = 4.0
MAX_SHARE_OF_CONTRAST = 0.12
_CHUNK = 4096
_LINKS = 8


def find_copies(candidates: Prints, originals: Prints, near: bool = True) -> dict[int, int]:
    """For each candidate that is a copy, the position of its original."""
    by_digest = {key: position for position, key in enumerate(originals.digests)}
    copies = {index: by_digest[key] for index, key in enumerate(candidates.digests) if key in by_digest}
    if not (near and candidates.views.size and originals.views.size):
        return copies
    for asker, owners in _near_originals(candidates, originals):
        copies.setdefault(asker, int(owners[0]))
    return copies


def copy_numbers(prints: Prints, labels: NDArray[np.intp]) -> NDArray[np.intp]:
    """Equal for pictures of one label that are copies of each other, also mirrored or turned by right angles."""
    sides = (prints.views, prints.views[:, :, :, ::-1])
    turned = (Prints(prints.digests, np.rot90(views, turns, (2, 3))) for views in sides for turns in range(4))
    pairs = [
        (asker, owner) for some in turned for asker, found in _near_originals(some, prints) for owner in found[:_LINKS]
    ]
    first, second = np.array([pair for pair in pairs if labels[pair[0]] == labels[pair[1]]], np.intp).reshape(-1, 2).T
    return connected_components(coo_array((np.ones(len(first)), (first, second)), (len(labels),) * 2), False)[1]


def _near_originals(candidates: Prints, originals: Prints) -> Iterator[tuple[int, NDArray[np.intp]]]:
    """Each candidate that has some, and their positions, the most alike first."""
    (views, owners), (queries, askers) = _distinct_views(originals), _distinct_views(candidates)
    tree = KDTree(_coarse(views))
    for start in range(0, len(queries), _CHUNK):
        chunk = queries[start : start + _CHUNK].astype(np.float32)
        contrast = np.sqrt(chunk.var(axis=(1, 2)).mean(axis=1))
        limits = np.minimum(MAX_DIFFERENCE, MAX_SHARE_OF_CONTRAST * contrast)
        # The coarse description is a projection, so no copy lies outside this radius.
        neighbours = tree.query_ball_point(_coarse(chunk), limits)
        for view, limit, close, asker in zip(chunk, limits, neighbours, askers[start:], strict=False):
            if close:
                differences = np.sqrt(np.square(views[close] - view).mean(axis=(1, 2, 3)))
                if count := int((differences < limit).sum()):
                    yield int(asker), owners[np.array(close)[differences.argsort(kind="stable")[:count]]]


def _distinct_views(prints: Prints) -> tuple[NDArray[np.uint8], NDArray[np.intp]]:
    cropped = np.flatnonzero((prints.views[:, 0] != prints.views[:, 1]).any(axis=(1, 2, 3)))
    views = np.concatenate([prints.views[:, 0], prints.views[cropped, 1]])
    return views, np.concatenate([np.arange(len(prints.views)), cropped])


def _coarse(views: NDArray[np.uint8] | NDArray[np.float32]) -> NDArray[np.float32]:
    """The 16 lowest frequencies of the grey picture, scaled so that distances are root-mean-square."""
    chunks = (views[start : start + _CHUNK].mean(axis=3, dtype=np.float32) for start in range(0, len(views), _CHUNK))
    low = [dctn(grey, axes=(1, 2), norm="ortho")[:, :4, :4].reshape(len(grey), -1) for grey in chunks]
    return np.concatenate(low) / views.shape[1]
