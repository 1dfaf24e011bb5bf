"""Scoring known images with fits that have not seen them, as new images will be scored.

A fit that lacks one of a class's four objects has a worse mean of that class than the finished detector has. Held-out
pictures therefore score higher than new ones will, and a threshold set on them would accept too much.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from typing import NamedTuple

import torch
from torch import Tensor

from finegrain._util.errors import InputError
from finegrain._util.tensors import chunks, joined
from finegrain.models.outputs import Outputs
from finegrain.scores.base import Fitted, Score, head_logits
from finegrain.scores.discriminant_head import discriminant_head, head_temperature
from finegrain.scores.fit_data import FitData
from finegrain.scores.folds import FOLDS
from finegrain.scores.gaussian import class_means, discriminant, within_whitening

_LARGEST_SHARE = 0.95


def as_for_whole_fit(features: Tensor, labels: Tensor, objects: Tensor, rest: FitData, counts: Tensor) -> Tensor:
    """Move held-out features to where they would lie if `rest` had `counts` objects of each class.

    In whitened features, the mean of m objects has a squared error of C / m. A part of that error lengthens the mean,
    so that new pictures fall short of it in a direction that the other means determine. The rest of it widens their
    scatter. Both parts are scaled from m objects to n. Features of a class that `rest` lacks stay as they are.
    """
    had, wanted = rest.folds.object_counts[labels].double(), counts[labels].double()
    if not (is_short := (had > 0) & (had < wanted)).any():
        return features
    moments, had, wanted = rest.moments, had[is_short].unsqueeze(1), wanted[is_short].unsqueeze(1)
    places = torch.searchsorted(moments.present, labels[is_short])
    residuals = features[is_short].double() - moments.mean - moments.class_means[places]

    whitened = residuals @ within_whitening(moments, rest.is_balanced, rest.shrinkage)
    error = _error_of_one_object(whitened / (1 + 1 / had).sqrt(), objects[is_short], labels[is_short]) / had
    own_scatter = (whitened.square().sum(dim=1, keepdim=True) - error).mean().clamp_min(1e-30)

    means = discriminant(moments, rest.is_balanced, rest.shrinkage)["means"]
    means = means - means.mean(dim=0)
    inverse = torch.linalg.pinv(means, rtol=1e-6)
    duals = inverse.T[places]
    shortfall = duals * error / (duals * means[places]).sum(dim=1, keepdim=True).clamp_min(1e-12)
    # Efron and Morris, 1972: the other means explain a part of the error by chance.
    shortfall = shortfall * (1 - min(len(means), whitened.shape[1]) / max(len(means), whitened.shape[1]))
    share = shortfall.square().sum(dim=1, keepdim=True) / error.clamp_min(1e-30)
    shortfall = shortfall * (_LARGEST_SHARE / share.clamp_min(_LARGEST_SHARE)).sqrt()
    share, ratio = share.clamp_max(_LARGEST_SHARE), had / wanted
    shortened = 1 - share * (1 - ratio)
    wanted_error = (1 - share * ratio / shortened) * ratio * error
    scatter = ((own_scatter + wanted_error) / (own_scatter + (1 - share) * error)).sqrt()

    shortfall = shortfall @ inverse @ (moments.class_means - moments.class_means.mean(dim=0))
    moved = features.clone()
    moved[is_short] += ((scatter - 1) * residuals + (scatter - ratio / shortened.sqrt()) * shortfall).to(features.dtype)
    return moved


def _error_of_one_object(residuals: Tensor, objects: Tensor, labels: Tensor) -> Tensor:
    """Estimate C. What one object does to all its classes alike, as a patient's stain does, moves no mean apart."""
    classes = int(labels.max()) + 1
    pairs = objects * classes + labels
    means, owners = class_means(residuals, pairs)[0], pairs.unique() // classes
    _, index, sizes = owners.unique(return_inverse=True, return_counts=True)
    sizes, centred = sizes[index], class_means(means, owners)[1]
    within_object = centred.square().sum(dim=1) * sizes / (sizes - 1).clamp_min(1)
    return torch.where(sizes > 1, within_object, means.square().sum(dim=1)).mean()


CALIBRATION_IMAGES = 10_000
"""Beyond so many, a threshold gets no steadier, and a sample of the training images sets it."""
_FEWEST_FOR_TREND = 20


@dataclass(frozen=True)
class Judged:
    """Images as a fit that lacks them sees them. Each field has one entry per image."""

    rows: Tensor
    """Their positions among the examples."""
    novel: Tensor
    nearest: Tensor
    size_drop: Tensor
    """How much the score fell when it was corrected for the objects of its class that the fit lacked."""
    size_step: Tensor
    """1 / m - 1 / n, if the fit had m of the n objects of the image's class, and that is the nearest. Otherwise 0."""

    @staticmethod
    def of(rows: Tensor, novel: Tensor, nearest: Tensor) -> "Judged":
        """For scores that need no correction."""
        return Judged(rows, novel, nearest, torch.zeros_like(novel), torch.zeros_like(novel))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Tensor) -> "Judged":
        return Judged(*(getattr(self, field.name)[index] for field in fields(self)))

    @staticmethod
    def join(parts: Iterable["Judged"]) -> "Judged":
        no_numbers = torch.zeros(0, dtype=torch.long)
        every = [Judged.of(no_numbers, no_numbers.double(), no_numbers), *parts]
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
    rest = rest.with_head(discriminant_head(rest, head_temperature(rest.whole)))
    return Fitted(score, score.fit(rest)), rest.outputs.rows(rows)


def judge(score: Score, rest: FitData, rows: Tensor) -> Judged:
    return _judged(*refit(score, rest, rows), rest, rows)


def judge_for_whole_fit(score: Score, rest: FitData, rows: Tensor) -> Judged:
    """Score held-out images as new ones will be scored, by a fit that has all the objects of their classes."""
    fitted, outputs = refit(score, rest, rows)
    return corrected_scores(fitted, outputs, rest.labels[rows], rest.folds.objects[rows], rest, rows)


def corrected_scores(
    fitted: Fitted, outputs: Outputs, labels: Tensor, objects: Tensor, rest: FitData, rows: Tensor
) -> Judged:
    counts = rest.whole.folds.object_counts
    moved = as_for_whole_fit(outputs.features, labels, objects, rest, counts)
    judged = _judged(fitted, Outputs(head=outputs.head, features=moved), rest, rows)
    step = torch.where(judged.nearest == labels, 1 / rest.folds.object_counts[labels].double() - 1 / counts[labels], 0)
    return replace(judged, size_drop=fitted(outputs) - judged.novel, size_step=step)


def judge_in_folds(score: Score, known: FitData, folds: int, limit: int | None = None) -> Judged:
    return Judged.join(judge(score, rest, rows) for rest, rows in known.in_folds(folds, limit))


def _judged(fitted: Fitted, outputs: Outputs, rest: FitData, rows: Tensor) -> Judged:
    parts = Outputs(head=discriminant_head(rest), features=outputs.features).parts()
    return Judged.of(rows, fitted(outputs), torch.cat([part.logits.argmax(dim=1) for part in parts]))


def held_out_folds(known: FitData, novel: Score, foreign: Score, corrects: bool = True) -> list[HeldOut]:
    """Score each fold of the images with fits on the other folds. If it `corrects`, as the whole fit would score."""
    parts, all_judged = [], None
    if len(known.labels) <= CALIBRATION_IMAGES:
        all_judged = _extrapolated(novel, known) if corrects else judge_in_folds(novel, known, 2 * FOLDS)
    for rest, rows in known.in_folds(limit=CALIBRATION_IMAGES):
        fitted, outputs = refit(novel, rest, rows)
        if all_judged is not None:
            judged = all_judged[torch.isin(all_judged.rows, rows)]
            judged = judged[judged.rows.argsort()]
            outputs, rows = outputs.rows(torch.isin(rows, judged.rows)), judged.rows
        else:
            judged = (judge_for_whole_fit if corrects else judge)(novel, rest, rows)
        distances = Fitted(foreign, foreign.fit(rest))(outputs)
        parts.append(HeldOut(fitted, outputs, known.labels[rows], known.folds.objects[rows], judged, distances))
    if not parts:
        raise InputError("No class has two pictures of different objects, so no threshold can be set. Add pictures.")
    return parts


def _extrapolated(score: Score, known: FitData) -> Judged:
    """Score every image out of fold, and remove the rise that comes from the fold's poorer covariance.

    Leaving out two half-folds in place of one shows how the scores grow with the stretch of the whitening. Their mean
    and spread are carried back along that line, to the stretch of the whole fit.
    """
    halves = known.folds.halves[known.folds.fresh].unique()
    pairs = -(-len(halves) // 2)
    (one, stretch), (two, more_stretch) = (
        _judged_without(score, known, folds) for folds in (halves.split(1), [halves[n::pairs] for n in range(pairs)])
    )
    before = one.novel[is_in_both := torch.isin(one.rows, two.rows)]
    if len(two) < _FEWEST_FOR_TREND or not before.std() > 0 or not two.novel.std() > 0:
        return one
    back = (stretch[is_in_both].mean() - _stretch(known)) / (more_stretch.mean() - stretch[is_in_both].mean())
    back, centre = back.nan_to_num(0).clamp(0, 1), one.novel.mean()
    spread, shift = (before.std() / two.novel.std()) ** back, back * (before.mean() - two.novel.mean())
    return replace(one, novel=(one.novel - centre) * spread + centre + shift)


def _judged_without(score: Score, known: FitData, folds: Iterable[Tensor]) -> tuple[Judged, Tensor]:
    """Leave out each set of half-folds in turn. Returns the images in order, and the stretch of the fit of each."""
    parts, stretches = [], torch.zeros(len(known.labels), dtype=torch.float64)
    for is_left_out in (torch.isin(known.folds.halves, halves) for halves in folds):
        rest = known.without(is_left_out)
        rows = (is_left_out & known.folds.fresh & (rest.folds.object_counts[known.labels] > 0)).nonzero()[:, 0]
        if len(rows) and rest.folds.object_counts.count_nonzero() > 1:
            parts.append(judge_for_whole_fit(score, rest, rows))
            stretches[rows] = _stretch(rest)
    judged = Judged.join(parts)
    judged = judged[judged.rows.argsort()]
    return judged, stretches[judged.rows]


def _stretch(part: FitData) -> float:
    """Measure how far this part's whitening sets the class means apart. With fewer images, it stretches more."""
    whitening = within_whitening(part.moments, part.is_balanced, part.shrinkage)
    return float((part.whole.moments.class_means @ whitening).square().sum())


def size_offsets(known: FitData, judged: Judged) -> Tensor:
    """Estimate how much higher each class's images score because its mean comes from few objects: b / n for n."""
    squares = judged.size_step.square().sum().clamp_min(1e-30)
    return ((judged.size_step * judged.size_drop).sum() / squares).clamp_min(0) / known.folds.object_counts.clamp_min(1)


def less_offsets(judged: Judged, offsets: Tensor) -> Judged:
    return replace(judged, novel=judged.novel - offsets[judged.nearest])


def label_doubts(known: FitData) -> dict[str, Tensor]:
    """For each training image that can be judged: its `row`, its likeliest `rival` class, and the log-odds `doubt`."""
    temperature, parts = head_temperature(known), []
    for rest, rows in known.with_folds(is_picked=None).in_folds():
        head = discriminant_head(rest, temperature)
        for some in (rows[part] for part in chunks(len(rows), len(known.classes))):
            logits, labels = head_logits(known.outputs.features[some].double(), head), known.labels[some].unsqueeze(1)
            best = logits.scatter(1, labels, -math.inf).max(dim=1)
            parts.append({"row": some, "rival": best.indices, "doubt": best.values - logits.gather(1, labels)[:, 0]})
    nothing = dict.fromkeys(("row", "rival", "doubt"), known.labels[:0])
    found = joined(parts, sum(len(part["row"]) for part in parts)) or nothing
    return {name: column[found["row"].argsort()] for name, column in found.items()}
