"""`add`, `edit` and `calibrate`: a new detector from an old one, which stays as it is."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from finegrain._util.errors import InputError
from finegrain._util.io import read_text
from finegrain._util.locks import using_cache
from finegrain._util.outputs import check_output
from finegrain._util.paths import PathLike
from finegrain.data.imageset import ImageSet
from finegrain.data.labels import BoxOptions, LabelOptions
from finegrain.data.read import read_listed, read_more_labels, read_pool
from finegrain.detector.detector import Detector
from finegrain.detector.edit import all_held, examples_of
from finegrain.detector.pool_pictures import sampled


@using_cache()
def add(
    detector: PathLike,
    labels: PathLike | None,
    out: PathLike,
    *,
    unlabelled: PathLike | Sequence[PathLike] | None = None,
    unlabelled_boxes: PathLike | None = None,
    banner: int | None = None,
    boxes: PathLike | None = None,
    min_confidence: float = 0.0,
    categories: str | Sequence[str] = (),
    skip_broken: bool = False,
) -> Detector:
    """Write a new detector that also knows the labelled pictures. Its `changes` says what that did.

    Args:
        detector: The old detector's folder, which stays as it is.
        labels: Class folders, or a table with `path` and one column per level. Irrelevant pictures go in a folder
            `irrelevant`, or have `yes` in a column of that name. With `boxes`, the folder of the frames.
        out: The new detector's folder.
        unlabelled: Pictures without labels, as for `fit`. With these, `labels` may be None.
        unlabelled_boxes: A file or folder of the boxes in those pictures.
        banner: As for `predict`.
        boxes: A file or folder of boxes, whose names are the labels.
        min_confidence: Boxes below it are left out.
        categories: If any are named, the only boxes to learn.
        skip_broken: Whether to leave out pictures that are missing or broken.
    """
    old = _opened_for_change(detector, out)
    examples_of(old)
    chosen = BoxOptions(boxes, min_confidence, categories)
    pool = read_pool(unlabelled, old.reading(banner), chosen, unlabelled_boxes, old.info.trained_on_boxes)
    given = (
        None
        if labels is None
        else _labelled(old, labels, banner, chosen if boxes or not pool else BoxOptions(), skip_broken)
    )
    bigger = old.add(given, unlabelled=pool and old.encode(sampled(pool), cache=True))
    bigger.save(out)
    return bigger


@using_cache()
def edit(
    detector: PathLike,
    out: PathLike,
    *,
    rename: Mapping[str, str] | None = None,
    remove: str | Sequence[str] = (),
    keep: PathLike | None = None,
    forget: PathLike | None = None,
) -> Detector:
    """Write a new detector, as `Detector.edit` makes it. Its `changes` says what that did.

    `keep` is a text file with one name to a line. `forget` is a folder or a table of pictures, as `add` reads them.
    """
    old = _opened_for_change(detector, out)
    lines = None if keep is None else (line.strip() for line in read_text(Path(keep)).splitlines())
    names = None if lines is None else [line.strip('"') for line in lines if line and not line.startswith("#")]
    ids = set(all_held(old).table.id)
    pictures = None if forget is None else read_listed(Path(forget), old.reading(), ids)
    new = old.edit(rename=rename, remove=remove, keep=names, forget=pictures)
    new.save(out)
    return new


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
    skip_broken: bool = False,
) -> Detector:
    """Make a new detector whose thresholds come from the labelled pictures. Its `changes` says how the old one fared.

    Args:
        detector: The old detector's folder, which stays as it is.
        labels: What `add` reads, from the new site, camera or season.
        out: The new detector's folder. Without it, nothing is written.
        accept: The share of known pictures to accept. By default, as before.
        banner: As for `predict`.
        boxes: As for `add`.
        min_confidence: As for `add`.
        categories: As for `add`.
        skip_broken: As for `add`.
    """
    old = Detector.load(detector) if out is None else _opened_for_change(detector, out)
    given = _labelled(
        old, labels, banner, BoxOptions(boxes, min_confidence, categories), skip_broken, may_be_short=True
    )
    new = old.calibrate(given, None, accept=accept)
    if out is not None:
        new.save(out)
    return new


def _labelled(
    detector: Detector,
    labels: PathLike,
    banner: int | None,
    boxes: BoxOptions,
    skip_broken: bool,
    may_be_short: bool = False,
) -> ImageSet:
    """Read and encode labelled pictures. One that the detector holds needs no file."""
    info = detector.info
    options = LabelOptions(
        info.levels, info.group_pattern, None, skip_broken, boxes, {}, detector.classes, info.group_column, may_be_short
    )
    held = detector.examples.joined(detector.pool) if detector.examples and detector.pool else detector.examples
    new, stored = read_more_labels(labels, options, detector.reading(banner), held)
    if not len(stored):
        return detector.encode(new, cache=True)
    return new.with_features(detector.encode(new, cache=True).features).joined(stored) if len(new) else stored


def _opened_for_change(detector: PathLike, out: PathLike) -> Detector:
    if Path(out).resolve() == Path(detector).resolve():
        raise InputError(f"{out}: the old detector is never changed. Choose another --out.")
    check_output(Path(out), "detector")
    return Detector.load(detector)
