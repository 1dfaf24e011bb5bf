"""A batch's verdicts, with the classes that it proposes and what it says as a whole."""

import math
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from finegrain.detector.embedder import EmbeddedBatch
from finegrain.detector.fitting.fit import fit_data
from finegrain.detector.labels import as_groups
from finegrain.detector.moves import explains_drift, known_chances, shift_of
from finegrain.detector.rule.rule import nearest_classes
from finegrain.detector.storage.bundle import Bundle
from finegrain.detector.verdicts import picture_verdicts, with_users_labels
from finegrain.discovery.clusters import batch_points, unusual_groups
from finegrain.discovery.drift import drift_p, least_unknown_share
from finegrain.discovery.objects import copy_limit, object_components
from finegrain.discovery.proposals import Proposal, propose
from finegrain.discovery.space import Space
from finegrain.scores.fit_data import FitData

_DRIFTED = 0.05
_CHANGED_SHOWN = 3


def discovered(bundle: Bundle, batch: EmbeddedBatch, groups: Any) -> pd.DataFrame:
    table, calibration, features = picture_verdicts(bundle.rule, batch), bundle.rule.calibration, batch.outputs.features
    positions = np.flatnonzero(table.error == "")
    sound, known, nearest = table.iloc[positions], _known(bundle), nearest_classes(batch.outputs)
    numbers, names = as_groups([""] * len(table) if groups is None else groups, len(table))
    limit, scale = copy_limit(known), calibration.groups.scale if calibration.groups else None
    objects = object_components(features, numbers[positions], scale, limit)
    firsts = np.sort(np.unique(objects, return_index=True)[1])

    is_foreign, p_values = (sound.verdict == "foreign").to_numpy(), known_chances(sound)
    scores = calibration.comparable(torch.tensor(sound.novelty.to_numpy(np.float64)), nearest)
    usual = calibration.novel.calibration if calibration.novel.independent is None else calibration.novel.independent
    drift = drift_p(usual.numpy(), np.where(is_foreign, math.inf, scores.numpy())[firsts])
    shift, has_moved = shift_of(bundle, features, nearest, known) if known and len(features) else None, False
    # A detector that was calibrated at the new site sees no drift there, and its shift is then no news.
    if known and shift is not None and drift < _DRIFTED:
        has_moved = explains_drift(bundle, features, shift, known)

    if known is None:
        proposals = [Proposal(rows, math.nan) for rows in unusual_groups(features, objects, p_values, is_foreign)]
    else:
        ranks = pd.Series(p_values).rank(pct=True).to_numpy() if has_moved else p_values
        unshifted, is_grouped = features if shift is None else features - shift, len(names) < len(table)
        proposals = propose(unshifted, objects, ranks, known, None if is_grouped else limit)
    table = table.assign(cluster=pd.array([None] * len(table), "Int64"), cluster_p=math.nan, cluster_note="", object="")
    for number, (rows, p_value) in enumerate(proposals, start=1):
        note = f"perhaps {sound.nearest.iloc[rows].mode()[0]}, changed" if has_moved else ""
        table.loc[positions[rows], ["cluster", "cluster_p", "cluster_note"]] = number, p_value, note
    table.loc[positions, "object"] = _object_names(
        sound.path.tolist(), objects, [names[n] for n in numbers[positions].tolist()]
    )
    doubted = sound.nearest[p_values < 0.5].value_counts().index[:_CHANGED_SHOWN].tolist() if has_moved else []
    # A batch is likely to hold bursts if the examples did.
    bursts = len(known.labels) / (len(known.labels) - sum(known.grouped.values())) if known and groups is None else 1
    independent = max(1, min(len(firsts), len(p_values) / bursts))
    share = math.nan if has_moved else least_unknown_share(p_values, proposals, independent, len(usual))
    table = with_users_labels(table, features, bundle.examples)
    table.attrs = {"unknown_share": share, "drift_p": drift, "has_moved": has_moved, "changed_classes": doubted}
    return table


def likeness_points(bundle: Bundle, features: Tensor, p_values: NDArray[np.float64]) -> Tensor:
    """Unit vectors that are alike where the pictures are."""
    if not len(features):
        return features
    return Space.of(features, p_values, known).points(features) if (known := _known(bundle)) else batch_points(features)


def _known(bundle: Bundle) -> FitData | None:
    """None unless some examples can play fresh pictures."""
    known = fit_data(bundle.embedder, bundle.examples, bundle.info) if bundle.examples else None
    return known if known and known.fresh.any() else None


def _object_names(paths: list[str], objects: NDArray[np.intp], given: list[Any]) -> list[str]:
    """The name of its group; or for near copies, one after the first of them. Empty for a picture that is alone."""
    _, firsts, index, sizes = np.unique(objects, return_index=True, return_inverse=True, return_counts=True)
    names = ["" if pd.isna(given[first]) is True else str(given[first]) for first in firsts]
    names = [
        name or (f"like {paths[first] or f'row {first}'}" if size > 1 else "")
        for name, first, size in zip(names, firsts, sizes, strict=True)
    ]
    return [names[number] for number in index]
