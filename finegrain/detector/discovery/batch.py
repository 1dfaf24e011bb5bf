"""A batch's verdicts, with the classes that it proposes and what it says as a whole."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from finegrain.data.groups import numbered_groups
from finegrain.data.imageset import ImageSet
from finegrain.detector.detector import Detector
from finegrain.detector.discovery.clusters import batch_space, unusual_groups
from finegrain.detector.discovery.drift import drift_p, least_unknown_share
from finegrain.detector.discovery.moves import explains_drift, known_chances, shift_of
from finegrain.detector.discovery.objects import copy_limit, object_components
from finegrain.detector.discovery.proposals import Proposal, propose
from finegrain.detector.discovery.space import clustering_space
from finegrain.detector.fit import fit_data
from finegrain.detector.rule import nearest_classes
from finegrain.scores.fit_data import FitData
from finegrain.scores.pool.fit import PoolFit
from finegrain.scores.pool.walk import Space

_DRIFTED = 0.05
_CHANGED_SHOWN = 3
_FEWEST_WALKED, _WALKED = 200, 10_000


def discovered(detector: Detector, images: ImageSet) -> pd.DataFrame:
    """Judge an encoded batch, propose the new classes in it, and test whether it has drifted as a whole."""
    found, calibration = detector.judge(images), detector.rule.calibration
    table, features, positions = found.table.copy(), found.outputs.features, np.flatnonzero(images.is_usable)
    sound, known, nearest = table.iloc[positions], _known(detector), nearest_classes(found.outputs)
    groups, is_grouped = (
        images.column("group")[positions],
        images.table.group.mask(images.table.group == "").dropna().duplicated().any(),
    )
    limit, scale = copy_limit(known), calibration.groups.scale if calibration.groups else None
    objects = object_components(features, torch.tensor(numbered_groups(pd.Series(groups))), scale, limit)
    firsts = np.sort(np.unique(objects, return_index=True)[1])

    is_foreign, p_values = (sound.verdict == "foreign").to_numpy(), known_chances(sound)
    scores = calibration.comparable(torch.tensor(sound.novelty.to_numpy(np.float64)), nearest)
    usual = calibration.novel.calibration if calibration.novel.independent is None else calibration.novel.independent
    drift = drift_p(usual.numpy(), np.where(is_foreign, math.inf, scores.numpy())[firsts])
    shift, has_moved = shift_of(detector, features, nearest, known) if known and len(features) else None, False
    # A detector that was calibrated at the new site sees no drift there, and its shift is then no news.
    if known and shift is not None and drift < _DRIFTED:
        has_moved = explains_drift(detector, features, shift, known)

    if known is None:
        proposals = [Proposal(rows, math.nan) for rows in unusual_groups(features, objects, p_values, is_foreign)]
    else:
        ranks = pd.Series(p_values).rank(pct=True).to_numpy() if has_moved else p_values
        unshifted = features if shift is None else features - shift
        some = np.sort(np.random.default_rng(0).permutation(len(features))[:_WALKED])
        walk = PoolFit.of(known, unshifted[some], groups[some].tolist()) if len(some) >= _FEWEST_WALKED else None
        proposals = propose(unshifted, objects, ranks, known, None if is_grouped else limit, walk)
    table = table.assign(cluster=pd.array([None] * len(table), "Int64"), cluster_p=math.nan, cluster_note="", object="")
    for number, (rows, p_value) in enumerate(proposals, start=1):
        note = f"perhaps {sound.nearest.iloc[rows].mode()[0]}, changed" if has_moved else ""
        table.loc[positions[rows], ["cluster", "cluster_p", "cluster_note"]] = number, p_value, note
    table.loc[positions, "object"] = _object_names(sound.path.tolist(), objects, groups.tolist())
    doubted = sound.nearest[p_values < 0.5].value_counts().index[:_CHANGED_SHOWN].tolist() if has_moved else []
    # A batch is likely to hold bursts if the examples did.
    bursts = (
        len(known.labels) / (len(known.labels) - sum(known.folds.grouped.values())) if known and not is_grouped else 1
    )
    independent = max(1, min(len(firsts), len(p_values) / bursts))
    share = math.nan if has_moved else least_unknown_share(p_values, proposals, independent, len(usual))
    table = replace(found, table=table).to_frame()
    table.attrs = {"unknown_share": share, "drift_p": drift, "has_moved": has_moved, "changed_classes": doubted}
    return table


def likeness_space(detector: Detector, features: Tensor, p_values: NDArray[np.float64]) -> Space:
    """Fit a space in which pictures that are alike lie close."""
    return clustering_space(features, p_values, known) if (known := _known(detector)) else batch_space(features)


def _known(detector: Detector) -> FitData | None:
    """None unless some examples can play fresh pictures."""
    known = fit_data(detector.encoder, detector.examples, detector.info) if detector.examples else None
    return known if known and known.folds.fresh.any() else None


def _object_names(paths: list[str], objects: NDArray[np.intp], given: list[Any]) -> list[str]:
    """The name of its group; or for near copies, one after the first of them. Empty for a picture that is alone."""
    _, firsts, index, sizes = np.unique(objects, return_index=True, return_inverse=True, return_counts=True)
    names = ["" if pd.isna(given[first]) is True else str(given[first]) for first in firsts]
    names = [
        name or (f"like {paths[first] or f'row {first}'}" if size > 1 else "")
        for name, first, size in zip(names, firsts, sizes, strict=True)
    ]
    return [names[number] for number in index]
