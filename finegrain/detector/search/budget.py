"""Which copy of the backbone is tuned, and for how long. A CPU has a budget, counted in the costs of `candidates`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from finegrain.detector.search.candidates import Candidates
from finegrain.detector.search.search import Choice
from finegrain.models.backbones.base import Backbone
from finegrain.models.backbones.readouts import blocks_of
from finegrain.models.backbones.settings import VIEW_COUNTS, Views
from finegrain.models.features import frozen_backbone
from finegrain.models.settings import ModelSettings
from finegrain.training.tune import Tuning

_CPU_BUDGET, _MOST_FOR_TUNING, _BUDGET_PICTURES = 11_500, 10_000, 1500
"""All that follows the search may cost so much for so many pictures, and more for more: half an hour on slow cores."""
_MOST_EPOCHS, _ENOUGH_EPOCHS = 30, 8
_SEEN_PER_EPOCH, _SEEN_ON_GPU, _LEARNT = 0.7, 350 * 64, 0.8
_TRIAL_COST, _COPY_COST = 0.7, 2.1
"""What the views of the tuned copy may cost for a picture: while it is judged, and in use."""


@dataclass(frozen=True)
class Plan:
    model: ModelSettings
    """The copy, before it is tuned."""
    member: Backbone
    """Its network, which takes the winner's inputs."""
    tuning: Tuning
    trial_views: Views
    views: Views

    @property
    def starts_anew(self) -> bool:
        """A GPU has time to tune on all the classes from the start. A CPU goes on from the trial."""
        return self.member.device.type != "cpu"

    @property
    def stages(self) -> tuple[int, int]:
        """The epochs of the trial, and those on all the classes."""
        epochs, later = self.tuning.epochs, max(1, self.tuning.epochs // 3)
        return (epochs, epochs) if self.starts_anew else (max(1, epochs - later), later)

    @property
    def passes_as_steps(self) -> float:
        """The copy's passes over one picture, to judge it and to use it, counted in training steps."""
        passes = VIEW_COUNTS[self.trial_views] + VIEW_COUNTS[self.views]
        return passes / _step_cost(self.member, self.tuning.frozen_blocks)


def plan_tuning(candidates: Candidates, choice: Choice, pictures: int, given: Mapping[str, Any]) -> Plan:
    """On a CPU, a light copy that is tuned throughout serves as well as a costly one, and takes less time."""
    like_winner = candidates.to_tune(choice.model)
    plan = _plan(like_winner, candidates, choice, pictures, given)
    if plan.tuning.frozen_blocks:
        return _plan(candidates.lightened(like_winner), candidates, choice, pictures, given)
    return plan


def _plan(
    model: ModelSettings, candidates: Candidates, choice: Choice, pictures: int, given: Mapping[str, Any]
) -> Plan:
    member, cost = frozen_backbone(model).members[0].taking(choice.model.image_size), candidates.cost(model)
    trial_views, views = (_most_views(choice.symmetry, cost, limit) for limit in (_TRIAL_COST, _COPY_COST))
    passes = candidates.cost(choice.model) + (VIEW_COUNTS[trial_views] + VIEW_COUNTS[views]) * cost
    counted = min(pictures, _BUDGET_PICTURES)
    budget = min(_MOST_FOR_TUNING / counted, _CPU_BUDGET / counted - passes)
    return Plan(model, member, _tuning(member, budget / cost, pictures, choice.symmetry, given), trial_views, views)


def _most_views(views: Views, cost: float, limit: float) -> Views:
    """Up to these, at this cost for each."""
    fitting = (name for name, count in VIEW_COUNTS.items() if count <= VIEW_COUNTS[views] and count * cost <= limit)
    return max(fitting, key=VIEW_COUNTS.__getitem__, default="one")


def _step_cost(member: Backbone, frozen_blocks: int) -> float:
    """Of a training step, in forward passes."""
    return 3 - 2 * frozen_blocks / max(1, len(blocks_of(member.net)))


def _tuning(member: Backbone, passes: float, pictures: int, symmetry: Views, given: Mapping[str, Any]) -> Tuning:
    """A CPU has time for so many forward `passes` of each picture. It tunes fewer blocks to get enough epochs."""
    blocks = len(blocks_of(member.net))
    if member.device.type != "cpu" or "epochs" in given:
        epochs = round(_SEEN_ON_GPU / (_LEARNT * pictures))
        return Tuning(int(given.get("epochs", max(3, min(_MOST_EPOCHS, epochs)))), 0, symmetry, given)
    for frozen in (0, blocks // 2, 2 * blocks // 3):
        if (epochs := int(passes / _SEEN_PER_EPOCH / _step_cost(member, frozen))) >= _ENOUGH_EPOCHS:
            break
    return Tuning(max(2, min(_MOST_EPOCHS, epochs)), frozen, symmetry, given)
