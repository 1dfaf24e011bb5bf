"""`fit --effort thorough`: tuning a copy of the backbone, while some pictures and some classes stay unseen to judge it.

A fifth of the objects is never tuned on: those alone set the thresholds and the figures for known classes. A quarter
of the classes is kept out of the first stage, after which they play the unknown. If the two backbones side by
side then beat the frozen one, a second stage takes those classes in.
"""

from dataclasses import dataclass, replace
from typing import Any

import torch

from finegrain.adaptation.merit import by_class
from finegrain.adaptation.search import Choice
from finegrain.adaptation.tuning import Tuning, beside
from finegrain.detector.fitting.estimate import TrialReader
from finegrain.detector.fitting.hidden_classes import hide_together
from finegrain.detector.fitting.options import FitOptions
from finegrain.images.store import image_keys
from finegrain.inference.frozen import frozen_backbone, frozen_features
from finegrain.models.backbones.base import Backbone
from finegrain.models.backbones.blocks import blocks_of
from finegrain.models.backbones.settings import VIEW_COUNTS
from finegrain.models.backbones.side_by_side import SideBySide
from finegrain.models.outputs import MAX_WIDTH, Outputs
from finegrain.runtime.hashing import shuffled
from finegrain.runtime.progress import duration, log
from finegrain.scores.fit_data import FitData
from finegrain.splits.labelled import LabelledPictures

_CPU_BUDGET, _BUDGET_PICTURES = 6000, 1500
"""The tuning may cost so much for so many pictures, and more for more: about 13 minutes on two cores."""
_MOST_EPOCHS, _ENOUGH_EPOCHS = 30, 8
_FEWEST_UNSEEN, _FEWEST_CLASSES = 40, 4
_TRIED_WITH_VIEWS = 1.0
"""Up to this cost, the tuned copy is judged with all its views."""


@dataclass(frozen=True)
class Tuned:
    """`trunk` is the frozen backbone beside its tuned copy, or None if the frozen one stays alone."""

    account: str
    trunk: SideBySide | None = None
    learnt_from: frozenset[str] = frozenset()
    hidden: dict[str, Any] | None = None
    """The figures for unknown classes, from the first stage."""


def tune(
    pictures: LabelledPictures, frozen: Backbone, rival: TrialReader, choice: Choice, options: FitOptions
) -> Tuned:
    """The `rival` is the frozen backbone's features of the known pictures, with the best score for them."""
    table, candidates, classes = pictures.known.reset_index(drop=True), options.candidates, rival.known.classes
    if len(classes) < _FEWEST_CLASSES or len(table) < 5 * _FEWEST_UNSEEN:
        return _not_tuned(f"that takes {_FEWEST_CLASSES} classes and {5 * _FEWEST_UNSEEN} pictures")
    is_unseen = _unseen(rival.known)
    judges = shuffled(set(classes) - set(choice.choosers), "unseen classes")[: max(2, len(classes) // 4)]
    is_hidden = torch.tensor(table.lineage.isin(judges).tolist())
    if (is_unseen & ~is_hidden).sum() < _FEWEST_UNSEEN / 2 or is_unseen.sum() > len(table) / 2:
        return _not_tuned("the pictures show too few different objects to keep a fifth unseen")
    start, views = candidates.to_tune(choice.model), choice.model.views
    member, cost = frozen_backbone(start).members[0], candidates.cost(start)
    if frozen.width + member.width > MAX_WIDTH:
        return _not_tuned(f"with its tuned copy, it would give over {MAX_WIDTH:,} features")

    tuning = _tuning(member, cost, len(table), choice, options)
    later = max(1, tuning.epochs // 3)
    first = max(1, tuning.epochs - later)
    trial_views = views if cost * VIEW_COUNTS[views] <= _TRIED_WITH_VIEWS else "one"
    steps = first * int((~is_unseen & ~is_hidden).sum()) + later * int((~is_unseen).sum())
    passes = len(table) * (VIEW_COUNTS[trial_views] + VIEW_COUNTS[views])
    seconds = tuning.seconds_per_picture(member) * (steps + passes / _step_cost(member, tuning.frozen_blocks))
    log.info("Tuning for %d epochs on %s. From here it takes %s.", first + later, member.device.type, duration(seconds))
    member = tuning.tuned(member, table[(~is_unseen & ~is_hidden).tolist()], pictures.sources, first)

    trunk, alone = beside(frozen, member, trial_views), replace(rival.known, is_learnt=~is_unseen)
    features = frozen_features(trunk, table, pictures.sources, [True] * len(table))
    both = replace(
        alone, outputs=Outputs(features=features), is_balanced=True, parts=trunk.parts, shrinkage=start.shrinkage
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
    learnt = table[(~is_unseen).tolist()]
    trunk = beside(frozen, tuning.tuned(member, learnt, pictures.sources, later), views)
    hidden = readers[1].figures(after, range(len(classes))) | {"accept": options.recipe.detector.accept}
    learnt_from = frozenset(image_keys(learnt, pictures.sources))
    return Tuned(f"{account}, so the tuned backbone is kept.", trunk, learnt_from, hidden)


def _not_tuned(reason: str) -> Tuned:
    return Tuned(f"The backbone was not tuned: {reason}.")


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
