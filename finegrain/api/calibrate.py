"""`calibrate`: checking a detector at a new site, and setting its thresholds there."""

from collections.abc import Sequence
from pathlib import Path

from finegrain.api.add import labelled_frames, opened_for_change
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
    boxes: PathLike | None = None,
    min_confidence: float = 0.0,
    categories: str | Sequence[str] = (),
) -> Detector:
    """A new detector whose thresholds come from the labelled pictures. Its `changes` says how the old one fared.

    Args:
        detector: The old detector's folder, which stays as it is.
        labels: What `add` reads, from the new site, camera or season.
        out: The new detector's folder. Without it, nothing is written.
        accept: The share of known pictures to accept. By default, as before.
        banner: As for `predict`.
        boxes: As for `add`.
        min_confidence: As for `add`.
        categories: As for `add`.
    """
    old = Detector.load(detector) if out is None else opened_for_change(detector, out)
    frames = labelled_frames(labels, boxes, min_confidence, categories)
    pictures, lineages, groups = read_labels(
        Path(labels), old.bundle.info, old.classes, may_be_short=True, frames=frames
    )
    new = old.calibrate(pictures, lineages, groups=groups, accept=accept, banner=banner)
    if out is not None:
        new.save(out)
    return new
