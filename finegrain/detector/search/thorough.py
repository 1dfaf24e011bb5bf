"""`fit --effort thorough`: tuning a copy of the backbone, while some pictures and classes are held out to test it.

A fifth of the objects is never tuned on: those alone set the thresholds and the figures for known classes. A quarter
of the classes is kept out of the first stage, after which they play the unknown. If the two backbones side by
side then beat the frozen one, a second stage takes those classes in.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from finegrain._util.hashing import shuffled
from finegrain._util.progress import duration, log
from finegrain.data.imageset import ImageSet
from finegrain.detector.folds import CALIBRATION_IMAGES, judge_in_folds
from finegrain.detector.hidden_classes import hide_together
from finegrain.detector.options import FitOptions
from finegrain.detector.search.budget import plan_tuning
from finegrain.detector.search.merit import by_class
from finegrain.detector.search.search import Choice
from finegrain.detector.trials import TrialReader
from finegrain.models.backbones.base import Backbone
from finegrain.models.backbones.side_by_side import SideBySide
from finegrain.models.features import frozen_features
from finegrain.models.outputs import MAX_WIDTH, Outputs
from finegrain.scores.base import Score
from finegrain.scores.fit_data import FitData
from finegrain.training.tune import beside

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


@dataclass(frozen=True)
class Tuned:
    """`trunk` is the frozen backbone beside its tuned copy, or None if the frozen one stays alone."""

    account: str
    trunk: SideBySide | None = None
    learnt_from: frozenset[str] = frozenset()
    hidden: dict[str, Any] | None = None
    """The figures for unknown classes, from the first stage."""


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

    later = max(1, tuning.epochs // 3)
    first = max(1, tuning.epochs - later)
    steps = first * int((~is_unseen & ~is_hidden).sum()) + later * int((~is_unseen).sum())
    seconds = tuning.seconds_per_picture(member) * (steps + plan.passes_as_steps * len(table))
    log.info("The copy to tune is %s.", plan.model.in_words())
    log.info("Tuning for %d epochs on %s. From here it takes %s.", first + later, member.device.type, duration(seconds))
    member = tuning.tuned(member, pictures[(~is_unseen & ~is_hidden).numpy()], first)

    trunk, alone = beside(frozen, member, plan.trial_views), rival.known.with_folds(is_learnt=~is_unseen)
    features = frozen_features(trunk, pictures)
    both = replace(
        alone, outputs=Outputs(features=features), is_balanced=True, parts=trunk.parts, shrinkage=plan.model.shrinkage
    )
    readers = [replace(rival, known=alone), TrialReader(both, options.recipe.detector)]
    before, after = (reader.table(hide_together(reader.known, reader.settings.novel, is_hidden)) for reader in readers)
    (accuracy, auroc), (new_accuracy, new_auroc) = (by_class(t, range(len(classes))).mean() for t in (before, after))
    account = (
        f"On pictures and classes that it had not seen, a tuned copy beside the frozen backbone took the accuracy "
        f"from {accuracy:.0%} to {new_accuracy:.0%} and the AUROC from {auroc:.2f} to {new_auroc:.2f}"
    )
    if new_accuracy + new_auroc <= accuracy + auroc:
        return Tuned(f"{account}, so the frozen backbone stays alone.")
    learnt = pictures[(~is_unseen).numpy()]
    trunk = beside(frozen, tuning.tuned(member, learnt, later), plan.views)
    hidden = readers[1].figures(after, range(len(classes))).to_json() | {"accept": options.recipe.detector.accept}
    learnt_from = frozenset(learnt.table.hash)
    return Tuned(f"{account}, so the tuned backbone is kept.", trunk, learnt_from, hidden)


def _not_tuned(reason: str) -> Tuned:
    return Tuned(f"The backbone was not tuned: {reason}.")
