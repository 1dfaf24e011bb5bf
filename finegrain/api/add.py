"""`add`: a detector that knows more."""

from collections.abc import Sequence
from pathlib import Path

from finegrain.boxes.placing import check_unused
from finegrain.detector.detector import Detector
from finegrain.detector.editing import examples_of
from finegrain.detector.label_files import read_labels
from finegrain.files.folders import check_output
from finegrain.files.text import comma_list
from finegrain.runtime.errors import InputError
from finegrain.runtime.locks import using_cache
from finegrain.runtime.paths import PathLike
from finegrain.sources.boxes import Boxes, boxes_source


@using_cache()
def add(
    detector: PathLike,
    labels: PathLike,
    out: PathLike,
    *,
    banner: int | None = None,
    boxes: PathLike | None = None,
    min_confidence: float = 0.0,
    categories: str | Sequence[str] = (),
) -> Detector:
    """Write a new detector that also knows the labelled pictures. Its `changes` says what that did.

    Args:
        detector: The old detector's folder, which stays as it is.
        labels: Class folders, or a table with `path` and one column per level. Irrelevant pictures go in a folder
            `irrelevant`, or have `yes` in a column of that name. With `boxes`, the folder of the frames.
        out: The new detector's folder.
        banner: As for `predict`.
        boxes: A file or folder of boxes, whose names are the labels.
        min_confidence: Boxes below it are left out.
        categories: If any are named, the only boxes to learn.
    """
    old = opened_for_change(detector, out)
    examples_of(old.bundle, str(detector))
    frames = labelled_frames(labels, boxes, min_confidence, categories)
    pictures, lineages, groups = read_labels(Path(labels), old.bundle.info, old.classes, frames=frames)
    bigger = old.add(pictures, lineages, groups=groups, banner=banner)
    bigger.save(out)
    return bigger


def labelled_frames(
    labels: PathLike, boxes: PathLike | None, min_confidence: float, categories: str | Sequence[str]
) -> Boxes | None:
    frames = boxes_source(labels, boxes, min_confidence=min_confidence, categories=comma_list(categories))
    if frames is None:
        check_unused(min_confidence, categories)
    return frames


def opened_for_change(detector: PathLike, out: PathLike) -> Detector:
    if Path(out).resolve() == Path(detector).resolve():
        raise InputError(f"{out}: the old detector is never changed. Choose another --out.")
    check_output(Path(out), "detector")
    return Detector.load(detector)
