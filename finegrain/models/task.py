"""What a model's logits mean: one class among many, or several attributes that each hold or not."""

import math
from collections.abc import Sequence

import torch
from scipy.optimize import minimize_scalar
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from finegrain.config.lineage import Lineage
from finegrain.models.outputs import Average, averaged
from finegrain.splits.manifest import Split


class Softmax:
    """Labels are positions among the classes, and -1 for an image that has none."""

    is_multi_label = False

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        return cross_entropy(logits, targets)

    def targets(self, labels: Tensor, classes: int) -> Tensor:
        return (labels.unsqueeze(1) == torch.arange(classes, device=labels.device)).float()

    def decisions(self, logits: Tensor, labels: Tensor) -> dict[str, Tensor]:
        """`confidence`, `correct`, `nll` and `brier`, with one entry per decision: here per image."""
        log_p, is_unknown = logits.log_softmax(dim=1), labels < 0
        targets = self.targets(labels, logits.shape[1])
        return {
            "confidence": log_p.amax(dim=1).exp(),
            "correct": logits.argmax(dim=1) == labels,
            "nll": (-log_p * targets).sum(dim=1).masked_fill(is_unknown, torch.nan),
            "brier": (log_p.exp() - targets).square().sum(dim=1).masked_fill(is_unknown, torch.nan),
        }

    def predicted(self, logits: Tensor, classes: Sequence[Lineage]) -> list[Lineage]:
        return [classes[index] for index in logits.argmax(dim=1).tolist()]

    def mean_of(self, members: Tensor, average: Average) -> Tensor:
        return averaged(members, average)

    def hessian_product(self, logits: Tensor, change: Tensor) -> Tensor:
        """With the loss's Hessian in the logits."""
        probabilities = logits.softmax(dim=1)
        return probabilities * (change - (probabilities * change).sum(dim=1, keepdim=True))

    def hessian_root(self, logits: Tensor) -> Tensor:
        """For each image a matrix R with Rᵀ R that Hessian."""
        probabilities, identity = logits.softmax(dim=1), torch.eye(logits.shape[1], device=logits.device)
        return probabilities.sqrt().unsqueeze(2) * (identity - probabilities.unsqueeze(1))


class MultiLabel(Softmax):
    """Labels are rows of 0 and 1. It decides once per attribute, and predicts no class."""

    is_multi_label = True

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        return binary_cross_entropy_with_logits(logits, targets)

    def targets(self, labels: Tensor, classes: int) -> Tensor:
        return labels.float()

    def decisions(self, logits: Tensor, labels: Tensor) -> dict[str, Tensor]:
        logits, targets = logits.flatten(), labels.flatten().to(logits)
        return {
            "confidence": logits.abs().sigmoid(),
            "correct": (logits > 0) == targets.bool(),
            "nll": binary_cross_entropy_with_logits(logits, targets, reduction="none"),
            "brier": (logits.sigmoid() - targets).square(),
        }

    def predicted(self, logits: Tensor, classes: Sequence[Lineage]) -> list[Lineage]:
        return [()] * len(logits)

    def mean_of(self, members: Tensor, average: Average) -> Tensor:
        return averaged(members, "logits")

    def hessian_product(self, logits: Tensor, change: Tensor) -> Tensor:
        return change

    def hessian_root(self, logits: Tensor) -> Tensor:
        return torch.eye(logits.shape[1], device=logits.device).expand(len(logits), -1, -1)


def task_of(is_multi_label: bool) -> Softmax:
    return MultiLabel() if is_multi_label else Softmax()


def labels_of(split: Split) -> Tensor:
    """One label per manifest row."""
    return torch.from_numpy(split.targets()).float() if split.is_multi_label else torch.tensor(split.labels())


def best_temperature(logits: Tensor, labels: Tensor, lowest: float, highest: float) -> float:
    """The one with the least loss. With no mistake the loss falls all the way to 0 degrees, hence the bounds."""

    def loss(log_temperature: float) -> float:
        return cross_entropy(logits / math.exp(log_temperature), labels).item()

    return math.exp(minimize_scalar(loss, bounds=(math.log(lowest), math.log(highest)), method="bounded").x)
