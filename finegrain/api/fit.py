"""`fit`: a detector from labelled pictures."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from finegrain._util import distributed
from finegrain._util.config import Overrides
from finegrain._util.io import comma_list
from finegrain._util.locks import using_cache
from finegrain._util.outputs import check_output
from finegrain._util.paths import PathLike
from finegrain._util.progress import log
from finegrain.api.shares import embed_in_shares
from finegrain.data.labels import BoxOptions, LabelOptions
from finegrain.data.lineage import IRRELEVANT
from finegrain.data.read import irrelevant_folder, read_labelled, read_pool, with_irrelevant
from finegrain.data.reviewed import read_unnamed
from finegrain.detector.detector import Detector
from finegrain.detector.first_fit import choose, fit_pictures, key_of, pool_beside
from finegrain.detector.options import fit_options
from finegrain.detector.search.search import Choice


@using_cache()
def fit(
    source: PathLike,
    out: PathLike,
    *,
    levels: str | Sequence[str] | None = None,
    group: str | None = None,
    irrelevant: PathLike | None = None,
    unlabelled: PathLike | Sequence[PathLike] | None = None,
    unlabelled_boxes: PathLike | None = None,
    effort: str | None = None,
    accept: float | None = None,
    set: Overrides = (),
    data: PathLike | None = None,
    thumbnails: bool = True,
    skip_broken: bool = False,
    slurm: str | Mapping[str, Any] | None = None,
    boxes: PathLike | None = None,
    min_confidence: float = 0.0,
    categories: str | Sequence[str] = (),
    margin: float | None = None,
    square: bool | None = None,
    turn: bool | None = None,
) -> Detector:
    """Write a detector that has learnt from all the labelled pictures, with its `card.html` and `estimate.json`.

    Args:
        source: Class folders, a table of labels, or a hierarchy file. With `boxes`, the folder of the frames.
        out: The detector's folder. The same call goes on with work that was interrupted.
        levels: The label columns, or names for the depths of the folders, from the top. `_` skips a depth.
        group: What the pictures of one object share: a table's column, or else `folder` or a pattern in their names.
        irrelevant: A folder of pictures that are to be called foreign.
        unlabelled: Pictures without labels, as `predict` takes them. It catches far more of the new classes in them.
            By default, if `source` is the review page's table, its pictures that have no label.
        unlabelled_boxes: A file or folder of the boxes in those pictures.
        effort: `quick` takes one small backbone, `standard` searches for the best frozen one, `thorough` also tunes it.
            By default `thorough` with a CUDA GPU, and otherwise `standard`.
        accept: The share of known pictures to accept. By default 0.95.
        set: Recipe keys that the search must keep, as in `{"model.image_size": 112}`.
        data: The folder that a hierarchy's relative `root` starts from.
        thumbnails: Whether to keep a few small pictures, for the card and the review page.
        skip_broken: Whether to leave out pictures that are missing or broken.
        slurm: Options for jobs that divide the pictures among them.
        boxes: A file or folder of boxes, whose names are the labels.
        min_confidence: Boxes below it are left out.
        categories: If any are named, the only boxes to learn.
        margin: What to add on each side of a box, as a share of its size. By default nothing.
        square: Whether to grow each box to a square. By default not.
        turn: Whether to turn a box until its longer side lies level. By default, if the boxes are oriented.

    Examples:
        >>> finegrain.fit("photos", "out/detector", effort="quick").estimate["caught"]
    """
    folder, options = Path(out), fit_options(effort, set, thumbnails, accept=accept)
    check_output(folder, "detector")
    cropping = {
        key: value for key, value in {"margin": margin, "square": square, "turn": turn}.items() if value is not None
    }
    chosen_boxes = BoxOptions(boxes, min_confidence, categories)
    reading = LabelOptions(comma_list(levels), group, data, skip_broken, chosen_boxes, cropping)
    images = read_labelled(source, reading)
    if irrelevant is not None:
        images = with_irrelevant(images, IRRELEVANT, irrelevant_folder(irrelevant), skip_broken=skip_broken)
    pool = read_pool(unlabelled, images.reading, chosen_boxes, unlabelled_boxes, images.has_boxes)
    pool = pool_beside(images, pool or read_unnamed(Path(source), reading, images.reading))
    check_output(folder, "detector", key_of(images, options, pool))
    log.info("Learning %s classes from %s pictures", f"{len(images.classes):,}", f"{len(images.labelled):,}")

    with distributed.working_together():
        chosen = distributed.on_main_process(lambda: (found := choose(images, options)) and found.dump())
    choice = Choice.load(chosen) if chosen else None
    for part in filter(None, (images, pool)):
        embed_in_shares(part.usable, choice.model if choice else options.recipe.model, slurm)
    made: list[Detector] = []

    def finish() -> None:
        made.append(replace(fit_pictures(images, options, choice, pool), origin=str(out)))
        made[0].save(folder)

    with distributed.working_together():
        distributed.on_main_process(finish)
    return made[0] if made else Detector.load(folder)
