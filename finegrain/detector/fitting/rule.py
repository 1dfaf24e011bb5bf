"""Fitting a rule on arrays. Every run and every detector gets its rule here."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from finegrain.detector.fitting.ancestors import calibrated_ancestors, claims_about, nameable_depths
from finegrain.detector.fitting.class_offsets import comparable_by_class
from finegrain.detector.fitting.groups import calibrate_groups
from finegrain.detector.fitting.hidden_classes import stand_ins, top_depth
from finegrain.detector.fitting.irrelevant import IrrelevantFit
from finegrain.detector.fitting.out_of_fold import (
    HeldOut,
    Judged,
    held_out_folds,
    judge,
    less_offsets,
    size_offsets,
)
from finegrain.detector.rule.ancestors import Ancestors, PathAncestors
from finegrain.detector.rule.calibration import Calibration
from finegrain.detector.rule.rule import Rule
from finegrain.detector.rule.thresholds import Threshold, novel_limit, rejections_allowed
from finegrain.detector.settings import DetectorSettings
from finegrain.scores.base import ModelScore, Score
from finegrain.scores.fit_data import FitData
from finegrain.scores.fitted import Fitted
from finegrain.scores.hierarchical import node_numbers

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
    return CalibrationImages(judged, objects, comparable, foreign, is_irrelevant, by_size, offsets)


def fit_rule(
    scores: FittedScores, settings: DetectorSettings, irrelevant: IrrelevantFit | None = None
) -> tuple[Rule, CalibrationImages]:
    known, novel, foreign, names, validation, is_cautious = scores
    parts = [validation] if validation else held_out_folds(known, novel.score, foreign.score, not is_cautious)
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
    return Rule(known.classes, novel, foreign, calibration, ancestors, state, names), images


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
            if len(rest.moments.present) > 1 and len(rows := rows[known.fresh[rows]]):
                judged = judge(score, rest, rows)
                is_novel = calibration.novel.rejects(calibration.comparable(judged.novel, judged.nearest))
                if is_novel.any():
                    claims += claims_about(rest, rows[is_novel], hidden, nodes)
    return claims
