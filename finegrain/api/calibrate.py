"""`calibrate`: checking a detector at a new site, and setting its thresholds there."""

from pathlib import Path

from finegrain.api.add import opened_for_change
from finegrain.detector.detector import Detector
from finegrain.detector.label_files import read_labels
from finegrain.runtime.locks import using_cache
from finegrain.runtime.paths import PathLike


@using_cache()
def calibrate(
    detector: PathLike,
    labels: PathLike,
    out: PathLike | None = None,
    *,
    accept: float | None = None,
    banner: int | None = None,
) -> Detector:
    """A new detector whose thresholds come from the labelled pictures. Its `changes` says how the old one fared.

    `labels` is what `add` reads. Without `out`, nothing is written.
    """
    old = Detector.load(detector) if out is None else opened_for_change(detector, out)
    pictures, lineages, groups = read_labels(Path(labels), old.levels, old.classes, may_be_short=True)
    new = old.calibrate(pictures, lineages, groups=groups, accept=accept, banner=banner)
    if out is not None:
        new.save(out)
    return new
