"""`fit --effort thorough`: tuning a copy of the backbone, while some pictures and classes are held out to test it.

A fifth of the objects is never tuned on: those alone set the thresholds and the figures for known classes. A quarter
of the classes is kept out of the first stage, after which they play the unknown. If the copy then beats the
frozen backbone, alone or beside it, a second stage takes those classes in.
"""

from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from finegrain._util.hashing import shuffled
from finegrain._util.progress import duration, log
from finegrain.data.imageset import ImageSet
from finegrain.detector.folds import CALIBRATION_IMAGES, judge_in_folds
from finegrain.detector.hidden_classes import hide_together
from finegrain.detector.info import DetectorSettings
from finegrain.detector.options import FitOptions
from finegrain.detector.search.budget import Plan, plan_tuning
from finegrain.detector.search.merit import Result, by_class, usual_unless_beaten
from finegrain.detector.search.search import Choice
from finegrain.detector.trials import TrialReader
from finegrain.models.backbones.base import Backbone
from finegrain.models.backbones.side_by_side import SideBySide
from finegrain.models.features import frozen_features
from finegrain.models.outputs import MAX_WIDTH, Outputs
from finegrain.scores.base import Score
from finegrain.scores.fit_data import FitData
from finegrain.scores.gaussian import AngularDiscriminant
from finegrain.scores.pool.space import evenly_by_class
from finegrain.scores.pool.walk import NO_LABEL
from finegrain.training.tune import trunk_with

_PARTS, _TRIES = 5, 100
_TAILS = np.array([1, 0.5, 0.2, 0.1, 0.05])


def unseen_fifth(frozen: FitData, score: Score) -> Tensor:
    """Of many random fifths, the one with its fair share of the pictures that the frozen backbone finds unusual.

    A few cases or bursts may hold most of those, and a fifth that had none of them would set too low a threshold.
    """
    judged = judge_in_folds(score, frozen, _PARTS, CALIBRATION_IMAGES)
    from_top = pd.Series(judged.novel.numpy()).rank(ascending=False, pct=True).to_numpy()
    is_in_tail = from_top[:, None] <= _TAILS
    fair = is_in_tail.sum(axis=0) / _PARTS

    def unfairness(is_unseen: Tensor) -> float:
        counts = is_in_tail[is_unseen[judged.rows].numpy()].sum(axis=0)
        return float(((counts - fair) ** 2 / fair.clip(1)).sum())

    return min((random_fifth(frozen, seed) for seed in range(_TRIES)), key=unfairness)


def random_fifth(known: FitData, seed: int) -> Tensor:
    """About a fifth of each class's objects. Every class keeps one to learn from."""
    objects, firsts = np.unique(known.folds.objects.numpy(), return_index=True)
    order = np.lexsort((np.random.default_rng(seed).random(len(objects)), known.labels.numpy()[firsts]))
    is_unseen = torch.isin(known.folds.objects, torch.tensor(objects[order[seed % _PARTS :: _PARTS]]))
    for label in (known.without(is_unseen).folds.object_counts == 0).nonzero()[:, 0]:
        is_unseen &= known.folds.objects != known.folds.objects[known.labels == label][0]
    return is_unseen


_FEWEST_UNSEEN, _FEWEST_CLASSES = 40, 4
_MOST_LEARNT = 20_000
"""The tuning stores its pictures' pixels, and has too few steps to gain from more."""


@dataclass(frozen=True)
class Tuned:
    """`trunk` holds the tuned copy, or is None if the frozen backbone stays alone."""

    account: str
    trunk: SideBySide | None = None
    learnt_from: frozenset[str] = frozenset()
    hidden: dict[str, Any] | None = None
    """The figures for unknown classes, from the first stage."""
    settings: DetectorSettings | None = None
    """With the score that gave those figures."""


@dataclass(frozen=True)
class _Trial:
    """How some features do on the pictures and classes that the first stage has not seen."""

    reader: TrialReader
    table: pd.DataFrame
    by_class: pd.DataFrame

    @staticmethod
    def of(reader: TrialReader, is_hidden: Tensor) -> "_Trial":
        table = reader.table(hide_together(reader.known, reader.settings.novel, is_hidden))
        return _Trial(reader, table, by_class(table, range(len(reader.known.classes))))

    @property
    def merit(self) -> float:
        return float(self.by_class.mean().sum())

    def with_best_score(self, is_hidden: Tensor) -> "_Trial":
        """The tuning teaches angles, so a score that counts them may do better. The hidden classes must show it."""
        settings = self.reader.settings.model_copy(update={"novel": AngularDiscriminant()})
        trials = self, _Trial.of(replace(self.reader, settings=settings), is_hidden)
        results = [Result("score", "", trial, 0.0, trial.by_class[["auroc"]]) for trial in trials]
        return cast(_Trial, usual_unless_beaten(results).candidate)


def _to_learn(pictures: ImageSet, is_left_out: Tensor) -> ImageSet:
    return pictures[evenly_by_class(pictures.labels.masked_fill(is_left_out, NO_LABEL), _MOST_LEARNT).numpy()]


def _read_by(trunk: SideBySide, pictures: ImageSet, known: FitData, plan: Plan) -> FitData:
    outputs = Outputs(features=frozen_features(trunk, pictures))
    return replace(known, outputs=outputs, is_balanced=True, parts=trunk.parts, shrinkage=plan.model.shrinkage)


def tune(pictures: ImageSet, frozen: Backbone, rival: TrialReader, choice: Choice, options: FitOptions) -> Tuned:
    """The `rival` is the frozen backbone's features of the known pictures, with the best score for them."""
    table, classes = pictures.table, rival.known.classes
    if len(classes) < _FEWEST_CLASSES or len(table) < 5 * _FEWEST_UNSEEN:
        return _not_tuned(f"that takes {_FEWEST_CLASSES} classes and {5 * _FEWEST_UNSEEN} pictures")
    is_unseen = unseen_fifth(rival.known, options.recipe.detector.novel)
    evaluated = shuffled(set(classes) - set(choice.selection_classes), "unseen classes")[: max(2, len(classes) // 4)]
    is_hidden = torch.tensor(table.lineage.isin(evaluated).tolist())
    if (is_unseen & ~is_hidden).sum() < _FEWEST_UNSEEN / 2 or is_unseen.sum() > len(table) / 2:
        return _not_tuned("the pictures show too few different objects to keep a fifth unseen")
    plan = plan_tuning(options.candidates, choice, len(table), options.recipe.train)
    member, tuning = plan.member, plan.tuning
    if frozen.width + member.width > MAX_WIDTH:
        return _not_tuned(f"with its tuned copy, it would give over {MAX_WIDTH:,} features")

    first, later = plan.stages
    first_learnt, learnt = (_to_learn(pictures, is_out) for is_out in (is_unseen | is_hidden, is_unseen))
    steps = first * len(first_learnt) + later * len(learnt)
    seconds = tuning.seconds_per_picture(member) * (steps + plan.passes_as_steps * len(table))
    log.info("The copy to tune is %s.", plan.model.in_words())
    log.info("Tuning for %d epochs on %s. From here it takes %s.", first + later, member.device.type, duration(seconds))
    tried = tuning.tuned(member, first_learnt, first)

    known, settings = rival.known.with_folds(is_learnt=~is_unseen), options.recipe.detector
    before = _Trial.of(replace(rival, known=known), is_hidden)
    beside, alone = (
        _Trial.of(TrialReader(_read_by(trunk, pictures, known, plan), settings), is_hidden)
        for trunk in (trunk_with(tried, plan.trial_views, other) for other in (frozen, None))
    )
    is_alone = alone.merit > beside.merit
    after = alone if is_alone else beside
    after = after if options.given_score else after.with_best_score(is_hidden)
    (accuracy, auroc), (new_accuracy, new_auroc) = before.by_class.mean(), after.by_class.mean()
    account = (
        f"On pictures and classes that it had not seen, a tuned copy {'in place of' if is_alone else 'beside'} the "
        f"frozen backbone took the accuracy from {accuracy:.0%} to {new_accuracy:.0%} and the AUROC from {auroc:.2f} "
        f"to {new_auroc:.2f}"
    )
    if after.merit <= before.merit:
        return Tuned(f"{account}, so the frozen backbone stays alone.")
    final = tuning.tuned(member if plan.starts_anew else tried, learnt, later)
    trunk = trunk_with(final, plan.views, None if is_alone else frozen)
    hidden = after.reader.figures(after.table, range(len(classes))).to_json() | {"accept": settings.accept}
    learnt_from = frozenset(learnt.table.hash)
    return Tuned(f"{account}, so the tuned backbone is kept.", trunk, learnt_from, hidden, after.reader.settings)


def _not_tuned(reason: str) -> Tuned:
    return Tuned(f"The backbone was not tuned: {reason}.")
