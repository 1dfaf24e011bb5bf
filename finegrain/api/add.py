"""`add`: a detector that knows more."""

from pathlib import Path

from finegrain.detector.detector import Detector
from finegrain.detector.editing import examples_of
from finegrain.detector.label_files import read_labels
from finegrain.files.folders import check_output
from finegrain.runtime.errors import InputError
from finegrain.runtime.locks import using_cache
from finegrain.runtime.paths import PathLike


@using_cache()
def add(detector: PathLike, labels: PathLike, out: PathLike, *, banner: int | None = None) -> Detector:
    """Write a new detector that also knows the labelled pictures. Its `changes` says what that did.

    `labels` is a folder of class folders, or a table with `path` and one column per level. Irrelevant pictures go in a
    folder `irrelevant`, or have `yes` in a column of that name.
    """
    old = opened_for_change(detector, out)
    examples_of(old.bundle, str(detector))
    pictures, lineages, groups = read_labels(Path(labels), old.levels, old.classes)
    bigger = old.add(pictures, lineages, groups=groups, banner=banner)
    bigger.save(out)
    return bigger


def opened_for_change(detector: PathLike, out: PathLike) -> Detector:
    if Path(out).resolve() == Path(detector).resolve():
        raise InputError(f"{out}: the old detector is never changed. Choose another --out.")
    check_output(Path(out), "detector")
    return Detector.load(detector)
