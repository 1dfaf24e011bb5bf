"""What a training method is, with plain training and the base of those that use outliers."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn.functional import cross_entropy

from finegrain._util.config import Settings
from finegrain.data.lineage import Lineage
from finegrain.data.loader import Batch
from finegrain.models.build import Blueprint
from finegrain.models.features import Inputs
from finegrain.models.network import Network
from finegrain.models.settings import ModelSettings


@dataclass(frozen=True)
class Session:
    """The training that a hook is called from. It holds no image that is evaluated."""

    classes: Sequence[Lineage]
    train: Inputs
    train_labels: Tensor
    val: Inputs
    val_labels: Tensor
    """Positions in `classes`; in a multi-label task, rows of 0 and 1."""
    batches: Callable[[int], Iterator[Batch]]
    """The training batches of an epoch."""
    epochs: int
    seed: int
    outliers: Callable[[], Inputs] | None = None
    """The whole pool, unaugmented."""


class Method(Settings):
    """A way to train. Its fields are its settings in a recipe; `name` needs a default."""

    name: str

    default_scores: ClassVar[tuple[str, ...]] = ("msp", "max_logit", "energy")
    heads: ClassVar[tuple[str, ...]] = ("linear", "sngp")
    suits_multi_label: ClassVar[bool] = False
    train_defaults: ClassVar[dict[str, Any]] = {}
    """Other defaults for the recipe's `train` block."""
    needs_pixels: ClassVar[bool] = False
    """Whether a frozen trunk's cached features cannot stand in for the images."""
    can_compile: ClassVar[bool] = True
    is_convex_on_features: ClassVar[bool] = False
    """Whether the loss is free of randomness, so that L-BFGS can fit a head to convergence."""

    @property
    def fits_on_val(self) -> bool:
        """Whether a hook chooses anything on the validation images."""
        return False

    @property
    def outlier_ratio(self) -> float:
        """How many outliers a batch holds per known image."""
        return 0

    @property
    def streams(self) -> int:
        """How many independently shuffled batches are joined into each one."""
        return 1

    def model_defaults(self, has_weights: bool) -> dict[str, Any]:
        """Other defaults for the recipe's `model` block. `has_weights`: the backbone is pretrained or an init's."""
        return {}

    def idle_settings(self, model: ModelSettings) -> tuple[str, ...]:
        """The settings that change nothing beside the others, and so do not make another run."""
        return ()

    def fault(self, model: ModelSettings, classes: Sequence[Lineage]) -> str | None:
        """Why the method cannot train this model on these classes, and the fix."""
        return None

    def build(self, blueprint: Blueprint) -> Network:
        return blueprint.classifier()

    def network(self, blueprint: Blueprint) -> Network:
        """What `build` makes, told of its task."""
        network = self.build(blueprint)
        network.classes, network.is_multi_label = blueprint.classes, blueprint.is_multi_label
        return network

    def start(self, model: Any, session: Session) -> None:
        """Called once before the first step, and not again on resuming."""

    def before_epoch(self, model: Any, epoch: int, session: Session) -> None:
        """Called at the start of each epoch, also the first after resuming."""

    @abstractmethod
    def losses(self, model: Any, batch: Batch, rng: Generator) -> dict[str, Tensor]:
        """Named terms, whose sum is minimised. Each goes into the training history."""

    def after_step(self, model: Any, batch: Batch) -> None:
        """Called after each update of the weights."""

    def after_epoch(self, model: Any, epoch: int, session: Session) -> bool:
        """Returns whether parameters were replaced, which restarts the optimiser and the choice of checkpoint."""
        return False

    def finish(self, model: Any, session: Session) -> None:
        """Called once, with the chosen checkpoint loaded."""


class Baseline(Method):
    """Cross-entropy on the known classes."""

    name: str = "baseline"

    heads: ClassVar[tuple[str, ...]] = ("linear", "sngp", "duq")
    suits_multi_label = True
    is_convex_on_features = True

    def losses(self, model: Network, batch: Batch, rng: Generator) -> dict[str, Tensor]:
        return model.known_losses(batch.images, batch.targets)


Term = tuple[float, Tensor, Tensor]
"""A weight, images and their targets."""


class Exposure(Method):
    passes: Literal["joint", "separate"] = "joint"

    @property
    def outlier_ratio(self) -> float:
        return 1

    def weighted_losses(self, model: Network, terms: dict[str, Term]) -> dict[str, Tensor]:
        batches = [images for _, images, _ in terms.values()]
        if self.passes == "joint":
            # Given a batch of outliers alone, batch norm would tell them apart for free.
            logits = list(model(torch.cat(batches)).logits.split([len(images) for images in batches]))
        else:
            logits = [model(images).logits for images in batches]
        return {
            name: weight * cross_entropy(part, targets)
            for (name, (weight, _, targets)), part in zip(terms.items(), logits, strict=True)
        }
