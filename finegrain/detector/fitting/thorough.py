"""`fit --effort thorough`: tuning a copy of the backbone, while some pictures and some classes stay unseen to judge it.

A fifth of the objects is never tuned on: those alone set the thresholds and the figures for known classes. A quarter
of the classes is kept out of the first stage, after which they play the unknown. If the two backbones side by
side then beat the frozen one, a second stage takes those classes in.
"""

from dataclasses import dataclass, replace
from typing import Any

import torch

from finegrain.adaptation.budget import plan_tuning
from finegrain.adaptation.merit import by_class
from finegrain.adaptation.search import Choice
from finegrain.adaptation.tuning import beside
from finegrain.detector.fitting.estimate import TrialReader
from finegrain.detector.fitting.hidden_classes import hide_together
from finegrain.detector.fitting.options import FitOptions
from finegrain.detector.fitting.unseen import unseen_fifth
from finegrain.images.store import image_keys
from finegrain.inference.frozen import frozen_features
from finegrain.models.backbones.base import Backbone
from finegrain.models.backbones.side_by_side import SideBySide
from finegrain.models.outputs import MAX_WIDTH, Outputs
from finegrain.runtime.hashing import shuffled
from finegrain.runtime.progress import duration, log
from finegrain.splits.labelled import LabelledPictures

_FEWEST_UNSEEN, _FEWEST_CLASSES = 40, 4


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
    table, classes = pictures.known.reset_index(drop=True), rival.known.classes
    if len(classes) < _FEWEST_CLASSES or len(table) < 5 * _FEWEST_UNSEEN:
        return _not_tuned(f"that takes {_FEWEST_CLASSES} classes and {5 * _FEWEST_UNSEEN} pictures")
    is_unseen = unseen_fifth(rival.known, options.recipe.detector.novel)
    judges = shuffled(set(classes) - set(choice.choosers), "unseen classes")[: max(2, len(classes) // 4)]
    is_hidden = torch.tensor(table.lineage.isin(judges).tolist())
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
    member = tuning.tuned(member, table[(~is_unseen & ~is_hidden).tolist()], pictures.sources, first)

    trunk, alone = beside(frozen, member, plan.trial_views), replace(rival.known, is_learnt=~is_unseen)
    features = frozen_features(trunk, table, pictures.sources, [True] * len(table))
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
    learnt = table[(~is_unseen).tolist()]
    trunk = beside(frozen, tuning.tuned(member, learnt, pictures.sources, later), plan.views)
    hidden = readers[1].figures(after, range(len(classes))) | {"accept": options.recipe.detector.accept}
    learnt_from = frozenset(image_keys(learnt, pictures.sources))
    return Tuned(f"{account}, so the tuned backbone is kept.", trunk, learnt_from, hidden)


def _not_tuned(reason: str) -> Tuned:
    return Tuned(f"The backbone was not tuned: {reason}.")
