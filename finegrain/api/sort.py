"""`sort`: a heap of pictures in clusters to name, with no detector and no labels."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from finegrain._util.config import Overrides
from finegrain._util.errors import Faults, InputError
from finegrain._util.io import comma_list
from finegrain._util.locks import locked, using_cache
from finegrain._util.outputs import check_output
from finegrain._util.parallel import is_main_process
from finegrain._util.paths import PathLike
from finegrain._util.tables import column_key
from finegrain.api.shares import embed_in_shares
from finegrain.data.labels import BoxOptions
from finegrain.data.read import read_unlabelled, report_broken
from finegrain.data.reading import ReadOptions
from finegrain.detector.options import fit_options
from finegrain.models.encoder import Encoder
from finegrain.models.features import frozen_backbone
from finegrain.models.heads.linear import Classifier
from finegrain.review.sort import sort_heap

_TAKEN = ("path", "irrelevant", "picture", "review", "chosen_by", "predicted", "page_group", "page_folder")


@using_cache()
def sort(
    images: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    levels: str | Sequence[str] = "class",
    set: Overrides = (),
    skip_broken: bool = False,
    slurm: str | Mapping[str, Any] | None = None,
    boxes: PathLike | None = None,
    min_confidence: float = 0.0,
    categories: str | Sequence[str] = (),
) -> pd.DataFrame:
    """Put pictures into clusters, and write a page on which to name them. `fit` takes that page's download.

    `levels` names the levels of the tree that you will type, from the top. `set` is as for `fit`, and the other
    arguments are those of `predict`.

    Returns:
        Each picture's `path` and `cluster`, which counts from 1 and is missing for a picture in none.
    """
    faults, folder, names = Faults(), Path(out), comma_list(levels)
    keys = list(map(column_key, names))
    if not names or len({*keys, *_TAKEN}) < len(keys) + len(_TAKEN):
        raise InputError(
            f"--levels: give each level a name of its own, as in genus,species, and none of {', '.join(_TAKEN)}."
        )
    with faults.collect():
        check_output(folder, "summary")
    with faults.collect():
        model = fit_options("quick", set).recipe.model
    with faults.collect():
        heap, placed = read_unlabelled(images, ReadOptions(), BoxOptions(boxes, min_confidence, categories))
    faults.raise_any()

    embed_in_shares((heap := heap.hashed()).usable, model, slurm)
    if not is_main_process():
        return pd.DataFrame()
    heap = Encoder(Classifier(frozen_backbone(model), 2).eval(), model, heap.reading).encode(heap, cache=True)
    with locked(folder):
        table = sort_heap(folder, heap, names)
    report_broken(heap, placed, f"The page of the others is in {out}. ", skip_broken)
    return table
