"""Fitting a rule on arrays. Runs, `Detector.fit` and `add` all come here."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from finegrain.compute.large_tensors import chunks
from finegrain.detector.ancestor_calibration import calibrated_ancestors, claims_about, nameable_depths
from finegrain.detector.ancestors import Ancestors, PathAncestors
from finegrain.detector.calibration import (
    RELATIVES_ACCEPTED,
    distances_of_relatives,
    hidden_in_turn,
    thresholds,
    top_depth,
)
from finegrain.detector.groups import GroupCalibration
from finegrain.detector.rule import Rule, Test
from finegrain.detector.settings import DetectorSettings
from finegrain.models.outputs import Outputs
from finegrain.runtime.errors import InputError
from finegrain.scores.base import ModelScore, Score, head_logits
from finegrain.scores.discriminant_head import discriminant_head, head_temperature
from finegrain.scores.fit_data import FitData
from finegrain.scores.fitted import Fitted
from finegrain.scores.hierarchical import node_numbers

CALIBRATION_IMAGES = 10_000
"""Beyond so many, a threshold gets no steadier, and a sample of the training images sets it."""


class HeldOut(NamedTuple):
    """Known images, with the scores of a fit that has not seen them."""

    fitted: Fitted
    outputs: Outputs
    labels: Tensor
    groups: Tensor
    novel: Tensor
    foreign: Tensor


def refusal_of_folds(score: Score, has_discriminant_head: bool) -> str | None:
    """Why a score cannot be fitted again in each fold."""
    if set(score.reads) <= {"features", "text", *["logits", "linear", "nonnegative"] * has_discriminant_head}:
        return None
    return f"'{score.name}' reads more than features, which out-of-fold thresholds allow only with train.optimizer: lda"


def _reads_features_alone(score: Score) -> bool:
    return refusal_of_folds(score, has_discriminant_head=False) is None


def _temperature_for(score: Score, known: FitData) -> float:
    """Of the heads that `refit` makes. A score that gets none is spared the search."""
    return 1.0 if _reads_features_alone(score) else head_temperature(known)


def refit(score: Score, rest: FitData, rows: Tensor, temperature: float) -> tuple[Fitted, Outputs]:
    """The score of this part of the data, and its outputs at some positions. One that reads logits gets a new head."""
    if _reads_features_alone(score):
        return Fitted(score, score.fit(rest)), Outputs(features=rest.outputs.features[rows])
    rest = rest.with_head(discriminant_head(rest, temperature))
    return Fitted(score, score.fit(rest)), rest.outputs.rows(rows)


def out_of_fold_rule(known: FitData, novel: Fitted, foreign: Fitted, settings: DetectorSettings) -> Rule:
    """For features that have not learnt from the labels, so that any fold can play fresh images."""
    temperature = _temperature_for(novel.score, known)
    groups, parts = torch.arange(len(known.labels)) if known.groups is None else known.groups, []
    for rest, rows in known.in_folds(limit=CALIBRATION_IMAGES):
        fitted, outputs = refit(novel.score, rest, rows, temperature)
        distances = Fitted(foreign.score, foreign.score.fit(rest))(outputs)
        is_small = len(known.labels) <= CALIBRATION_IMAGES
        scores = _by_half_folds(novel.score, known, rows, temperature) if is_small else fitted(outputs)
        parts.append(HeldOut(fitted, outputs, known.labels[rows], groups[rows], scores, distances))
    if not parts:
        raise InputError("No class has two pictures of different objects, so no threshold can be set. Add pictures.")
    novel_test, foreign_test = _tests(novel, foreign, parts, settings.accept)
    relatives, claims = _stand_ins(known, novel_test, foreign.score, temperature)
    ancestors = calibrated_ancestors(known, claims, settings.precision)
    return _rule(known, novel_test, foreign_test, parts, relatives, ancestors)


def held_out_rule(known: FitData, foreign: Fitted, part: HeldOut, settings: DetectorSettings) -> Rule:
    """For features that have learnt from the labels, so that only validation images can play fresh ones."""
    novel_test, foreign_test = _tests(part.fitted, foreign, [part], settings.accept)
    relatives = [distances_of_relatives(foreign.score, *turn) for turn in hidden_in_turn(known, top_depth(known))]
    ancestors = PathAncestors.fit(part.outputs, part.labels, known.classes, settings.sure)
    return _rule(known, novel_test, foreign_test, [part], relatives, ancestors)


def _stand_ins(
    known: FitData, novel: Test, foreign: Score, temperature: float
) -> tuple[list[Tensor], list[pd.DataFrame]]:
    """The foreign scores of hidden top branches, and the claims about all that is hidden and found novel."""
    nodes, top = node_numbers(known.classes), top_depth(known)
    can_name, relatives, claims = bool(nameable_depths(nodes)), [], list[pd.DataFrame]()
    for hidden in range(top, nodes.shape[1] + 1) if can_name else [top]:
        for rest, rows in hidden_in_turn(known, hidden):
            if hidden == top:
                relatives.append(distances_of_relatives(foreign, rest, rows))
            if can_name and len(rest.moments.present) > 1:
                fitted, outputs = refit(novel.fitted.score, rest, rows, temperature)
                if len(flagged := rows[novel.rejects(fitted(outputs))]):
                    claims += claims_about(rest, flagged, hidden, nodes)
    return relatives, claims


def _by_half_folds(score: Score, known: FitData, rows: Tensor, temperature: float) -> Tensor:
    """A fit that lacks a tenth of few images scores fresh ones higher than the whole fit will, and lets more pass."""
    scores = torch.empty(len(rows), dtype=torch.float64)
    for half in known.folds[rows].unique():
        is_own = known.folds[rows] == half
        fitted, outputs = refit(score, known.without(known.folds == half), rows[is_own], temperature)
        scores[is_own] = fitted(outputs)
    return scores


def _tests(novel: Fitted, foreign: Fitted, parts: Sequence[HeldOut], accept: float) -> tuple[Test, Test]:
    novel_scores, foreign_scores, groups = (
        torch.cat([getattr(part, name) for part in parts]) for name in ("novel", "foreign", "groups")
    )
    novel_threshold, foreign_threshold = thresholds(novel_scores, foreign_scores, accept)
    firsts = np.unique(groups.numpy(), return_index=True)[1]
    independent = novel_scores[firsts] if len(firsts) < len(groups) else None
    return (
        Test(novel, novel_threshold, novel_scores.sort().values, independent),
        Test(foreign, foreign_threshold, foreign_scores.sort().values),
    )


def _rule(
    known: FitData, novel: Test, foreign: Test, parts: Sequence[HeldOut], relatives: list[Tensor], ancestors: Ancestors
) -> Rule:
    """The foreign threshold rises until unknown relatives pass it."""
    threshold = foreign.threshold.maximum(torch.cat(relatives).quantile(RELATIVES_ACCEPTED))
    runs_model = isinstance(novel.fitted.score, ModelScore)
    groups = None if runs_model else GroupCalibration.fit(known, (part[:4] for part in parts))
    return Rule(known.classes, novel, replace(foreign, threshold=threshold), ancestors, groups)


def out_of_fold_predictions(known: FitData) -> pd.DataFrame:
    """By position, for each training image that can be judged: its likeliest other class, and the log-odds."""
    temperature, count = head_temperature(known), len(known.labels)
    rivals, doubts = torch.full((count,), -1), torch.zeros(count, dtype=torch.float64)
    for rest, rows in known.in_folds():
        head = discriminant_head(rest, temperature)
        for some in (rows[part] for part in chunks(len(rows), len(known.classes))):
            logits, own = head_logits(known.outputs.features[some].double(), head), known.labels[some].unsqueeze(1)
            best = logits.scatter(1, own, -math.inf).max(dim=1)
            rivals[some], doubts[some] = best.indices, best.values - logits.gather(1, own)[:, 0]
    return pd.DataFrame({"rival": rivals.numpy(), "doubt": doubts.numpy()}).query("rival >= 0")


def recognised(known: FitData, rule: Rule, accept: float) -> Tensor:
    """Out of fold: 1 for each training image that is accepted and named rightly, else 0; NaN if it is not judged."""
    score, (is_right, novelty) = rule.novel.fitted.score, torch.full((2, len(known.labels)), math.nan).double()
    temperature = _temperature_for(score, known)
    for rest, rows in known.in_folds(limit=CALIBRATION_IMAGES):
        fitted, outputs = refit(score, rest, rows, temperature)
        predicted = [part.logits.argmax(dim=1) for part in Outputs(outputs, discriminant_head(rest)).parts()]
        is_right[rows], novelty[rows] = (torch.cat(predicted) == known.labels[rows]).double(), fitted(outputs)
    judged = novelty[~novelty.isnan()]
    return is_right * (novelty <= thresholds(judged, judged, accept)[0]) if len(judged) else is_right
