"""Setting a rule's thresholds from held-out scores. Every run and every detector gets its rule here."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from finegrain.detector.ancestors import Ancestors, PathAncestors, calibrated_ancestors, claims_about, nameable_depths
from finegrain.detector.folds import (
    HeldOut,
    Judged,
    held_out_folds,
    judge,
    less_offsets,
    size_offsets,
)
from finegrain.detector.hidden_classes import stand_ins, top_depth
from finegrain.detector.info import DetectorSettings
from finegrain.detector.irrelevant import IrrelevantFit
from finegrain.detector.probabilities import temperature_of
from finegrain.detector.rule import CROWDING, Rule
from finegrain.detector.thresholds import (
    LARGEST_SIZE,
    Calibration,
    GroupCalibration,
    Threshold,
    effective_sizes,
    novel_limit,
    pooled,
    rejections_allowed,
)
from finegrain.models.outputs import Outputs
from finegrain.scores.base import Fitted, ModelScore, Score
from finegrain.scores.fit_data import FitData
from finegrain.scores.folds import FOLDS
from finegrain.scores.hierarchical import node_numbers
from finegrain.scores.pool.fit import PoolFit

_SLACK = 1.6
"""A class may be rejected so many times as often as the whole. Holding each to the same rate catches fewer unknowns."""
_ROUNDS = 5
_SPREAD_PRIOR = 4
"""The whole's spread counts as at least so many objects of each class."""


def comparable_by_class(judged: Judged, objects: Tensor, classes: int, accept: float) -> tuple[Tensor, Tensor]:
    """The scores, each less an offset that its object had no part in; and each class's offset from all of them."""
    offsets = _offsets(judged, objects, classes, accept)
    comparable, folds = judged.novel - offsets[judged.nearest], objects.unique(return_inverse=True)[1] % FOLDS
    for is_out in (folds == fold for fold in folds.unique()):
        if not is_out.all():
            others = _offsets(judged[~is_out], objects[~is_out], classes, accept)
            comparable[is_out] = judged.novel[is_out] - others[judged.nearest[is_out]]
    return comparable, offsets


def _offsets(judged: Judged, objects: Tensor, classes: int, accept: float) -> Tensor:
    """From each class's mean and spread, pooled towards the whole as far as its few objects call for."""
    scores, nearest = judged.novel, judged.nearest
    counts = nearest.bincount(minlength=classes).double().clamp_min(1)
    sizes = ((objects * classes + nearest).unique() % classes).bincount(minlength=classes).double()
    means, freedom = nearest.bincount(scores, classes) / counts, (sizes - 1).clamp_min(0)
    variances = nearest.bincount((scores - means[nearest]).square(), classes) / counts * sizes / freedom.clamp_min(1)
    if not (within := (freedom * variances).sum() / freedom.sum().clamp_min(1)) > 0:
        return torch.zeros(classes, dtype=torch.float64)
    spreads = _pooled_variances(variances, freedom, within).sqrt()
    means = _pooled_means(means, sizes, spreads.square())
    reach = ((scores - means[nearest]) / spreads[nearest]).quantile(max(0.0, 1 - _SLACK * (1 - accept)))
    needed = means + reach * spreads
    # Classes that get an offset free some rejections, which lowers the common threshold and so calls for more offset.
    offsets = torch.zeros_like(needed)
    for _ in range(_ROUNDS):
        offsets = (needed - (scores - offsets[nearest]).quantile(accept)).clamp_min(0)
    return offsets


def _pooled_means(means: Tensor, sizes: Tensor, variances: Tensor) -> Tensor:
    """Empirical Bayes: what the means differ by beyond their own noise says how far to trust each."""
    is_seen = sizes > 0
    noise, centre = variances / sizes.clamp_min(1e-9), means[is_seen].mean()
    between = ((means - centre).square() - noise)[is_seen].mean().clamp_min(0)
    return centre + (means - centre) * between / (between + noise)


def _pooled_variances(variances: Tensor, freedom: Tensor, within: Tensor) -> Tensor:
    """The same for the variances. One from f degrees of freedom errs by 2 / f in relative variance."""
    noise = 2 * freedom.count_nonzero()
    excess = ((freedom * (variances / within - 1).square()).sum() - noise) / (freedom.sum() + noise)
    prior = (2 / excess.clamp_min(1e-6)).clamp_min(_SPREAD_PRIOR)
    return (freedom * variances + prior * within) / (freedom + prior)


_ENOUGH = 39

Scored = tuple[Tensor, Tensor, Tensor]
"""Some groups' scores, labels and effective sizes."""


def calibrate_groups(parts: Iterable[HeldOut], scale: Tensor, class_offsets: Tensor | None) -> GroupCalibration:
    tables = [(part, pd.DataFrame({"label": part.labels.numpy(), "group": part.groups.numpy()})) for part in parts]
    chosen = [scored for part, table in tables for scored in _real_groups(part, table, scale)]
    if sum(len(scores) for scores, _, _ in chosen) < _ENOUGH:
        chosen = [scored for part, table in tables for scored in _made_groups(part, table)]
    if not chosen:
        return GroupCalibration(scale, {})
    scores, labels, sizes = map(torch.cat, zip(*chosen, strict=True))
    scores = scores if class_offsets is None else scores - class_offsets[labels]
    by_size = {size: scores[sizes == size].sort().values for size in range(1, LARGEST_SIZE + 1)}
    return GroupCalibration(scale, {size: found for size, found in by_size.items() if len(found) >= _ENOUGH})


def _real_groups(part: HeldOut, table: pd.DataFrame, scale: Tensor) -> Iterator[Scored]:
    """The groups that have several pictures."""
    outputs, pools, labels = _pools(part.outputs, table.assign(pool=table.group), 2)
    if len(pools):
        yield _group_scores(part, outputs, pools), labels, effective_sizes(outputs.features, pools, scale)


def _made_groups(part: HeldOut, table: pd.DataFrame) -> Iterator[Scored]:
    """Groups made from different objects of one class, whose effective size is their size."""
    apart = table.drop_duplicates("group")
    for size in range(2, LARGEST_SIZE + 1):
        outputs, pools, labels = _pools(
            part.outputs, apart.assign(pool=apart.groupby("label").cumcount() // size), size
        )
        if len(pools):
            yield _group_scores(part, outputs, pools), labels, torch.full_like(labels, size)


def _group_scores(part: HeldOut, outputs: Outputs, groups: Tensor) -> Tensor:
    means = pooled(outputs, groups)
    return part.fitted(means) + means.get(CROWDING, 0)


def with_crowding(part: HeldOut, crowding: Tensor) -> HeldOut:
    """Add what the pool says of each of these images to its score."""
    outputs = Outputs({**part.outputs, CROWDING: crowding}, part.outputs.head)
    return part._replace(outputs=outputs, judged=replace(part.judged, novel=part.judged.novel + crowding))


def _pools(outputs: Outputs, table: pd.DataFrame, least: int) -> tuple[Outputs, Tensor, Tensor]:
    """The pictures of each pool of one class that has at least so many, their pools' numbers, and each pool's label."""
    table = table[table.groupby(["label", "pool"]).label.transform("size") >= least]
    pools = table.groupby(["label", "pool"])
    rows, numbers, labels = (
        torch.tensor(column.to_numpy()) for column in (table.index, pools.ngroup(), pools.label.first())
    )
    return outputs.rows(rows), numbers, labels


_RELATIVES_ACCEPTED = 0.99
"""The share of stand-ins for unknown relatives that the foreign test must let through."""


class FittedScores(NamedTuple):
    known: FitData
    novel: Fitted
    foreign: Fitted
    names: Fitted | None = None
    validation: HeldOut | None = None
    """For features that have learnt from all the labels. Otherwise each fold plays fresh images."""
    is_cautious: bool = False
    """For a run that was evaluated with thresholds that err towards accepting. It keeps its verdicts."""


@dataclass(frozen=True)
class CalibrationImages:
    """What the thresholds were set on, one entry per image."""

    judged: Judged
    objects: Tensor
    comparable: Tensor
    """The novel scores on the threshold's scale."""
    foreign: Tensor
    is_irrelevant: Tensor
    size_offsets: Tensor | None
    class_offsets: Tensor | None
    crowding: Tensor | None = None
    """The part of each score that comes from the pool."""


def calibration_images(
    known: FitData, parts: Sequence[HeldOut], settings: DetectorSettings, irrelevant: IrrelevantFit | None
) -> CalibrationImages:
    judged, objects = Judged.join(part.judged for part in parts), torch.cat([part.groups for part in parts])
    comparable, by_size, offsets = judged.novel, None, None
    if settings.by_class:
        by_size = size_offsets(known, judged)
        adjusted = less_offsets(judged, by_size)
        comparable, offsets = comparable_by_class(adjusted, objects, len(known.classes), settings.accept)
        offsets = offsets + by_size
    is_irrelevant = irrelevant.is_mistaken[judged.rows] if irrelevant else torch.zeros(len(judged), dtype=torch.bool)
    foreign = torch.cat([part.foreign for part in parts])
    crowding = torch.cat([part.outputs[CROWDING] for part in parts]) if CROWDING in parts[0].outputs else None
    return CalibrationImages(judged, objects, comparable, foreign, is_irrelevant, by_size, offsets, crowding)


def fit_rule(
    scores: FittedScores,
    settings: DetectorSettings,
    irrelevant: IrrelevantFit | None = None,
    pool: PoolFit | None = None,
) -> tuple[Rule, CalibrationImages]:
    known, novel, foreign, names, validation, is_cautious = scores
    parts = [validation] if validation else held_out_folds(known, novel.score, foreign.score, not is_cautious)
    crowding = None
    if pool and pool.is_usable:
        crowding = pool.crowding(torch.cat([part.judged.novel for part in parts]).std())
        parts = [with_crowding(part, crowding.held_out_at(part.judged.rows)) for part in parts]
    images = calibration_images(known, parts, settings, irrelevant)
    runs_model = isinstance(novel.score, ModelScore)
    foreign_threshold = _foreign_threshold(known, foreign.score, images.foreign)
    calibration = Calibration(
        novel_threshold(images, settings.accept, foreign_threshold, is_cautious),
        foreign_threshold,
        None if runs_model else calibrate_groups(parts, known.spread_scale, images.class_offsets),
        images.class_offsets,
    )
    ancestors: Ancestors
    if validation:
        ancestors = PathAncestors.fit(validation.outputs, validation.labels, known.classes, settings.sure)
    else:
        ancestors = calibrated_ancestors(known, _claims(known, novel.score, calibration), settings.precision)
    state = irrelevant.state if irrelevant else {}
    fresh = (validation.outputs, validation.labels) if validation else (known.val, known.val_labels)
    rule = Rule(known.classes, novel, foreign, calibration, ancestors, state, names, crowding, temperature_of(*fresh))
    return rule, images


def novel_threshold(
    images: CalibrationImages, accept: float, foreign: Threshold, is_cautious: bool = False
) -> Threshold:
    """Set the novel test's limit so that both tests together accept the share `accept`."""
    scores, reserved = images.comparable, 0.0
    if is_cautious:
        reserved = 1 + (len(scores) + 1) * (1 - accept) - rejections_allowed(len(scores), accept)
    elif foreign.limit <= images.foreign.max():  # It then rejects one image in n + 1, which may be a novel one too.
        is_far = images.foreign >= images.foreign.quantile(accept)
        reserved = float((scores[is_far] < scores.quantile(accept)).double().mean())
    firsts = np.unique(images.objects.numpy(), return_index=True)[1]
    independent = scores[firsts] if len(firsts) < len(scores) else None
    return Threshold(novel_limit(scores, accept, images.is_irrelevant, reserved), scores.sort().values, independent)


def _foreign_threshold(known: FitData, score: Score, scores: Tensor) -> Threshold:
    """It rises until unknown relatives pass it: top branches, scored as if they had never been trained on."""
    relatives = [
        Fitted(score, score.fit(rest))(rest.outputs.rows(rows)) for rest, rows in stand_ins(known, top_depth(known))
    ]
    return Threshold(scores.max().maximum(torch.cat(relatives).quantile(_RELATIVES_ACCEPTED)), scores.sort().values)


def _claims(known: FitData, score: Score, calibration: Calibration) -> Sequence[pd.DataFrame]:
    """What each level would call the hidden nodes' images that are found novel."""
    nodes, claims = node_numbers(known.classes), list[pd.DataFrame]()
    for hidden in range(top_depth(known), nodes.shape[1] + 1) if nameable_depths(nodes) else ():
        for rest, rows in stand_ins(known, hidden):
            if len(rest.moments.present) > 1 and len(rows := rows[known.folds.fresh[rows]]):
                judged = judge(score, rest, rows)
                is_novel = calibration.novel.rejects(calibration.comparable(judged.novel, judged.nearest))
                if is_novel.any():
                    claims += claims_about(rest, rows[is_novel], hidden, nodes)
    return claims
