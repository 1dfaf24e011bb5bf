"""The interface of every network, and the tasks that it may be trained for."""

import math
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

import torch
from scipy.optimize import minimize_scalar
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from finegrain.data.lineage import Lineage
from finegrain.models.backbones.base import Backbone
from finegrain.models.outputs import Average, Outputs, averaged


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


def best_temperature(logits: Tensor, labels: Tensor, lowest: float, highest: float) -> float:
    """The one with the least loss. With no mistake the loss falls all the way to 0 degrees, hence the bounds."""

    def loss(log_temperature: float) -> float:
        return cross_entropy(logits / math.exp(log_temperature), labels).item()

    return math.exp(minimize_scalar(loss, bounds=(math.log(lowest), math.log(highest)), method="bounded").x)


class Network(nn.Module):
    """Images from 0 to 1 in, `Outputs` out."""

    num_classes: int
    classes: Sequence[Lineage] = ()
    is_multi_label = False
    takes_features = True
    """Whether `backbone`'s output may be passed in place of the images."""

    def __call__(self, *arguments: Any, **options: Any) -> Outputs:
        return Outputs(super().__call__(*arguments, **options))

    @property
    def device(self) -> torch.device:
        return next(chain(self.parameters(), self.buffers()), torch.empty(0)).device

    @property
    def task(self) -> Softmax:
        return task_of(self.is_multi_label)

    def parameter_sizes(self) -> dict[str, int]:
        return {name: parameter.numel() for name, parameter in self.named_parameters()}

    def criterion(self, logits: Tensor, targets: Tensor) -> Tensor:
        return self.task.loss(logits, targets)

    def known_losses(self, images: Tensor, targets: Tensor) -> dict[str, Tensor]:
        return {"known": self.criterion(self(images).logits, targets)}

    def start(self, train: Callable[[], Outputs], labels: Tensor) -> None:
        """Called before training. `train` runs the network over the training images."""

    def constrain(self, is_first: bool) -> None:
        """Called before the first step, and after each one."""

    def finish(self, train: Callable[[], Outputs], val: Callable[[], Outputs], val_labels: Tensor) -> None:
        """Called after training. `train` and `val` run the network over those images."""

    def frozen_trunk(self) -> Backbone | None:
        """The frozen backbone that every output goes through, if any. Its features can stand in for images."""
        backbone = getattr(self, "backbone", None)
        return backbone if isinstance(backbone, Backbone) and backbone.is_frozen else None

    def infer(self, inputs: Tensor) -> Outputs:
        """The outputs with no gradient, and with a frozen backbone in the arithmetic of `model.inference`."""
        with torch.no_grad():
            trunk = self.frozen_trunk()
            return self(trunk.frozen_part(inputs) if trunk and inputs.ndim == 4 else inputs)

    def linear_map(self) -> tuple[Tensor, Tensor] | None:
        """W and b, on the CPU, if logits = W features + b."""
        return None

    def architecture(self) -> dict[str, Any]:
        """What `Method.build` needs, beside the recipe, to make this network again."""
        backbone = next((module for module in self.modules() if isinstance(module, Backbone)), None)
        if backbone is None:
            return {"backbone": {}}
        return {"backbone": backbone.architecture(), "inference": backbone.arithmetic}

    def describe(self) -> dict[str, Any]:
        """What the report shows of the structure that training arrived at."""
        return {}
