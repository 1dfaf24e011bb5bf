"""`fit --effort thorough`: tuning the backbone, while some pictures and some classes stay unseen to judge it.

A fifth of the objects is never tuned on: those alone set the thresholds and the figures for known classes. A quarter
of the classes is kept out of the first stage, after which they play the unknown. If the tuned backbone then beats
the frozen one, a second stage takes those classes in.
"""

from dataclasses import dataclass, replace
from typing import Any

import pandas as pd
import torch

from finegrain.adaptation.merit import HideInTurn, by_class
from finegrain.adaptation.search import Choice, choose_score
from finegrain.adaptation.tuning import Tuning, as_trunk
from finegrain.detector.fitting.copies import object_numbers
from finegrain.detector.fitting.estimate import TrialReader
from finegrain.detector.fitting.hidden_classes import hide_together
from finegrain.detector.fitting.options import FitOptions
from finegrain.images.store import image_keys
from finegrain.inference.frozen import frozen_backbone, frozen_features
from finegrain.models.backbones.base import Backbone
from finegrain.models.backbones.blocks import blocks_of
from finegrain.models.backbones.settings import VIEW_COUNTS
from finegrain.models.backbones.side_by_side import SideBySide
from finegrain.runtime.hashing import shuffled
from finegrain.runtime.progress import duration, log
from finegrain.scores.base import Score
from finegrain.scores.fit_data import FitData
from finegrain.splits.labelled import LabelledPictures

_CPU_BUDGET, _BUDGET_PICTURES = 6000, 1500
"""The tuning may cost so much for so many pictures, and more for more: about 13 minutes on two cores."""
_MOST_EPOCHS, _ENOUGH_EPOCHS = 30, 8
_FEWEST_UNSEEN, _FEWEST_CLASSES = 40, 4
_TRIED_WITH_VIEWS = 1.0
"""Up to this cost, the two backbones are compared with all their views."""


@dataclass(frozen=True)
class Tuned:
    """`trunk` is None if the frozen backbone stays."""

    account: str
    trunk: Backbone | None = None
    learnt_from: frozenset[str] = frozenset()
    hidden: dict[str, Any] | None = None
    """The figures for unknown classes, from the first stage."""


def tune(pictures: LabelledPictures, choice: Choice, options: FitOptions, hide: HideInTurn) -> Tuned:
    table, candidates = pictures.known.reset_index(drop=True), options.candidates
    classes = sorted(set(table.lineage))
    if len(classes) < _FEWEST_CLASSES or len(table) < 5 * _FEWEST_UNSEEN:
        return Tuned(
            f"The backbone was not tuned: that takes {_FEWEST_CLASSES} classes and {5 * _FEWEST_UNSEEN} pictures."
        )
    with_views = max(map(candidates.cost, (choice.model, choice.single))) <= _TRIED_WITH_VIEWS
    rival, start = (m if with_views else m.model_copy(update={"views": "one"}) for m in (choice.model, choice.single))
    frozen = _fit_data(frozen_backbone(rival), table, pictures)
    objects = object_numbers(frozen, table.group.to_numpy(object), table.digest.to_numpy(object))
    is_unseen = _unseen(replace(frozen, groups=objects))
    judges = shuffled(set(classes) - set(choice.choosers), "unseen classes")[: max(2, len(classes) // 4)]
    is_hidden = torch.tensor(table.lineage.isin(judges).tolist())
    if (is_unseen & ~is_hidden).sum() < _FEWEST_UNSEEN / 2 or is_unseen.sum() > len(table) / 2:
        return Tuned("The backbone was not tuned: the pictures show too few different objects to keep a fifth unseen.")

    member = frozen_backbone(start).members[0]
    tuning = _tuning(member, candidates.cost(start) / VIEW_COUNTS[start.views], len(table), choice, options)
    later = max(1, tuning.epochs // 3)
    first = max(1, tuning.epochs - later)
    steps = first * int((~is_unseen & ~is_hidden).sum()) + later * int((~is_unseen).sum())
    passes = len(table) * (VIEW_COUNTS[start.views] + VIEW_COUNTS[choice.single.views])
    seconds = tuning.seconds_per_picture(member) * (steps + passes / _step_cost(member, tuning.frozen_blocks))
    log.info("Tuning for %d epochs on %s. From here it takes %s.", first + later, member.device.type, duration(seconds))
    member = tuning.tuned(member, table[(~is_unseen & ~is_hidden).tolist()], pictures.sources, first)

    def reader_of(known: FitData, score: Score, shrinkage: float) -> TrialReader:
        known = replace(known, groups=objects, is_learnt=~is_unseen, shrinkage=shrinkage)
        return TrialReader(known, options.recipe.detector.model_copy(update={"novel": score}))

    # The frozen backbone competes with the score that it would get if it stayed.
    frozen_score, frozen_shrinkage, _ = choose_score(
        replace(frozen, groups=objects), choice.choosers, options.given_score, options.given_shrinkage, hide
    )
    readers = [
        reader_of(frozen, frozen_score, frozen_shrinkage),
        reader_of(_fit_data(as_trunk(member), table, pictures), options.recipe.detector.novel, choice.single.shrinkage),
    ]
    before, after = (reader.table(hide_together(reader.known, reader.settings.novel, is_hidden)) for reader in readers)
    (accuracy, auroc), (new_accuracy, new_auroc) = (by_class(t, range(len(classes))).mean() for t in (before, after))
    account = (
        f"On pictures and classes that it had not seen, tuning took the accuracy from {accuracy:.0%} to "
        f"{new_accuracy:.0%} and the AUROC from {auroc:.2f} to {new_auroc:.2f}"
    )
    if new_accuracy + new_auroc <= accuracy + auroc:
        return Tuned(f"{account}, so the frozen backbone stays.")
    learnt = table[(~is_unseen).tolist()]
    member = tuning.tuned(member, learnt, pictures.sources, later)
    hidden = readers[1].figures(after, range(len(classes))) | {"accept": options.recipe.detector.accept}
    trunk = as_trunk(Backbone(member.net, member.normalise, choice.single).eval())
    learnt_from = frozenset(image_keys(learnt, pictures.sources))
    return Tuned(f"{account}, so the tuned backbone is kept.", trunk, learnt_from, hidden)


def _fit_data(trunk: Backbone, table: pd.DataFrame, pictures: LabelledPictures) -> FitData:
    labels, classes = pd.factorize(table.lineage, sort=True)
    features = frozen_features(trunk, table, pictures.sources, [True] * len(table))
    return FitData.of(features, torch.tensor(labels), list(classes), is_balanced=isinstance(trunk, SideBySide))


def _unseen(known: FitData) -> torch.Tensor:
    """About a fifth of each class's objects. Every class keeps one to learn from."""
    is_unseen = known.folds % 5 == 4
    for label in (known.without(is_unseen).object_counts == 0).nonzero()[:, 0]:
        is_unseen &= known.objects != known.objects[known.labels == label][0]
    return is_unseen


def _step_cost(member: Backbone, frozen_blocks: int) -> float:
    """Of a training step, in forward passes."""
    return 3 - 2 * frozen_blocks / max(1, len(blocks_of(member.net)))


def _tuning(member: Backbone, cost: float, pictures: int, choice: Choice, options: FitOptions) -> Tuning:
    """A CPU tunes fewer blocks where the whole network would get too few epochs."""
    given, blocks = options.recipe.train, len(blocks_of(member.net))
    if member.device.type != "cpu" or "epochs" in given:
        return Tuning(int(given.get("epochs", _MOST_EPOCHS)), 0, choice.symmetry, given)
    per_picture = _CPU_BUDGET / min(pictures, _BUDGET_PICTURES) / 0.7  # The share that an epoch sees.
    for frozen in (0, blocks // 2, 2 * blocks // 3):
        if (epochs := int(per_picture / (cost * _step_cost(member, frozen)))) >= _ENOUGH_EPOCHS:
            break
    return Tuning(max(2, min(_MOST_EPOCHS, epochs)), frozen, choice.symmetry, given)
