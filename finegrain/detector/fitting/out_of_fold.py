"""Scoring known images with fits that have not seen them."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from typing import NamedTuple

import torch
from torch import Tensor

from finegrain.compute.large_tensors import chunks, joined
from finegrain.models.outputs import Outputs
from finegrain.runtime.errors import InputError
from finegrain.scores.base import Score, head_logits
from finegrain.scores.discriminant_head import discriminant_head, head_temperature
from finegrain.scores.fit_data import FOLDS, FitData
from finegrain.scores.fitted import Fitted

CALIBRATION_IMAGES = 10_000
"""Beyond so many, a threshold gets no steadier, and a sample of the training images sets it."""
_SMALL_CLASS = 30


@dataclass(frozen=True)
class Judged:
    """Images as a fit that lacks them sees them. Each field has one entry per image."""

    rows: Tensor
    """Their positions among the examples."""
    novel: Tensor
    nearest: Tensor
    nearest_size: Tensor
    """How many objects of the nearest class the fit had."""

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Tensor) -> "Judged":
        return Judged(*(getattr(self, field.name)[index] for field in fields(self)))

    @staticmethod
    def join(parts: Iterable["Judged"]) -> "Judged":
        no_numbers = torch.zeros(0, dtype=torch.long)
        every = [Judged(no_numbers, no_numbers.double(), no_numbers, no_numbers), *parts]
        return Judged(*(torch.cat([getattr(part, field.name) for part in every]) for field in fields(Judged)))


class HeldOut(NamedTuple):
    """Known images, with a novel score that was not fitted on them, and their foreign scores."""

    fitted: Fitted
    outputs: Outputs
    labels: Tensor
    groups: Tensor
    judged: Judged
    foreign: Tensor


def refusal_of_folds(score: Score, has_discriminant_head: bool) -> str | None:
    """Why a score cannot be fitted again in each fold."""
    readable = {"features", "text"} | ({"logits", "linear", "nonnegative"} if has_discriminant_head else set())
    if set(score.reads) <= readable:
        return None
    return f"'{score.name}' reads more than features, which out-of-fold thresholds allow only with train.optimizer: lda"


def refit(score: Score, rest: FitData, rows: Tensor) -> tuple[Fitted, Outputs]:
    """The score of this part of the data, and its outputs at some positions. One that reads logits gets a new head."""
    if refusal_of_folds(score, has_discriminant_head=False) is None:
        return Fitted(score, score.fit(rest)), Outputs(features=rest.outputs.features[rows])
    whole = rest
    while whole.parent:
        whole = whole.parent[0]
    rest = rest.with_head(discriminant_head(rest, head_temperature(whole)))
    return Fitted(score, score.fit(rest)), rest.outputs.rows(rows)


def judge(score: Score, rest: FitData, rows: Tensor) -> Judged:
    return _judged(*refit(score, rest, rows), rest, rows)


def judge_in_folds(score: Score, known: FitData, folds: int, limit: int | None = None) -> Judged:
    return Judged.join(judge(score, rest, rows) for rest, rows in known.in_folds(folds, limit))


def _judged(fitted: Fitted, outputs: Outputs, rest: FitData, rows: Tensor) -> Judged:
    parts = Outputs(head=discriminant_head(rest), features=outputs.features).parts()
    nearest = torch.cat([part.logits.argmax(dim=1) for part in parts])
    return Judged(rows, fitted(outputs), nearest, rest.object_counts[nearest])


def held_out_folds(known: FitData, novel: Score, foreign: Score) -> list[HeldOut]:
    parts = []
    for rest, rows in known.in_folds(limit=CALIBRATION_IMAGES):
        fitted, outputs = refit(novel, rest, rows)
        is_small = len(known.labels) <= CALIBRATION_IMAGES
        judged = _by_half_folds(novel, known, rows) if is_small else _judged(fitted, outputs, rest, rows)
        distances = Fitted(foreign, foreign.fit(rest))(outputs)
        parts.append(HeldOut(fitted, outputs, known.labels[rows], known.objects[rows], judged, distances))
    if not parts:
        raise InputError("No class has two pictures of different objects, so no threshold can be set. Add pictures.")
    return parts


def _by_half_folds(score: Score, known: FitData, rows: Tensor) -> Judged:
    """A fit that lacks a tenth of few images scores fresh ones higher than the whole fit will, and lets more pass."""
    halves = known.folds[rows]
    judged = Judged.join(judge(score, known.without(known.folds == h), rows[halves == h]) for h in halves.unique())
    return judged[judged.rows.argsort()]


def size_effect(score: Score, known: FitData, judged: Judged) -> float:
    """The b for which a class of n objects scores b / n higher than it would with very many, as its mean is off.

    It shows in how much an image's score rises when the fit loses one more object of its class.
    """
    is_small = (judged.nearest == known.labels[judged.rows]) & (judged.nearest_size < _SMALL_CLASS)
    products = squares = 0.0
    for pair in range(FOLDS):  # Half-folds that follow each other hold different objects of one class.
        is_left_out = known.folds // 2 == pair
        before = judged[is_small & is_left_out[judged.rows]]
        if len(before) and (rest := known.without(is_left_out)).object_counts.count_nonzero() > 1:
            after = judge(score, rest, before.rows)
            step = torch.where(after.nearest == before.nearest, 1 / after.nearest_size - 1 / before.nearest_size, 0)
            products += float((step * (after.novel - before.novel)).sum())
            squares += float(step.square().sum())
    return max(0.0, products / squares) if squares else 0.0


def without_size_effect(judged: Judged, effect: float) -> Judged:
    return replace(judged, novel=judged.novel - effect / judged.nearest_size.double())


def label_doubts(known: FitData) -> dict[str, Tensor]:
    """For each training image that can be judged: its `row`, its likeliest `rival` class, and the log-odds `doubt`."""
    temperature, parts = head_temperature(known), []
    for rest, rows in known.in_folds():
        head = discriminant_head(rest, temperature)
        for some in (rows[part] for part in chunks(len(rows), len(known.classes))):
            logits, labels = head_logits(known.outputs.features[some].double(), head), known.labels[some].unsqueeze(1)
            best = logits.scatter(1, labels, -math.inf).max(dim=1)
            parts.append({"row": some, "rival": best.indices, "doubt": best.values - logits.gather(1, labels)[:, 0]})
    nothing = dict.fromkeys(("row", "rival", "doubt"), known.labels[:0])
    found = joined(parts, sum(len(part["row"]) for part in parts)) or nothing
    return {name: column[found["row"].argsort()] for name, column in found.items()}
