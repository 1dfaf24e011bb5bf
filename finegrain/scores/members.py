"""Scores from an ensemble's members, or from Split-Ensemble's submodels."""

import math

from torch import Tensor

from finegrain.models.outputs import Outputs
from finegrain.scores.base import Score, State, is_largest
from finegrain.scores.softmax import entropy, log_probabilities


class _Members(Score):
    reads = ("members",)


class MutualInformation(_Members):
    """The entropy of the mean prediction, less the members' mean entropy."""

    name: str = "mutual_information"

    def compute(self, outputs: Outputs, state: State) -> Tensor:
        members = outputs["members"]
        return entropy(log_probabilities(members).logsumexp(dim=1)) - entropy(members).mean(dim=1)


class LogitVariance(_Members):
    name: str = "logit_variance"

    suits_multi_label = True

    def compute(self, outputs: Outputs, state: State) -> Tensor:
        members = outputs["members"]
        return (members - members.mean(dim=1, keepdim=True)).square().mean(dim=1).sum(dim=1)


class PredictiveDiversity(_Members):
    """The sum over classes of the highest probability that any member gives. Rubinstein et al., 2024."""

    name: str = "pds"

    def compute(self, outputs: Outputs, state: State) -> Tensor:
        return outputs["members"].softmax(dim=2).amax(dim=1).sum(dim=1)


class SubtaskConfidence(Score):
    """The odds against the predicted class, within the submodel that owns it."""

    name: str = "subtask_confidence"

    reads = ("subtasks",)

    def compute(self, outputs: Outputs, state: State) -> Tensor:
        subtasks = outputs["subtasks"]
        owner = (subtasks * is_largest(subtasks[:, :, :-1].amax(dim=2)).unsqueeze(2)).sum(dim=1)
        inside, others = owner[:, :-1], owner[:, -1]
        rest = inside.masked_fill(is_largest(inside), -math.inf).logsumexp(dim=1)
        return rest.logaddexp(others) - inside.amax(dim=1)


class Discrepancy(_Members):
    """How far the first two members' probabilities lie apart. It is MCD's own."""

    name: str = "discrepancy"

    def compute(self, outputs: Outputs, state: State) -> Tensor:
        probabilities = outputs["members"].softmax(dim=2)
        return (probabilities[:, 0] - probabilities[:, 1]).abs().sum(dim=1)
