"""What an OOD score is. Higher always means more unusual."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, ClassVar, Self

import torch
from pydantic import ValidationError, model_validator
from torch import Tensor

from finegrain.config.lineage import Lineage
from finegrain.config.settings import Settings
from finegrain.models.network import Network
from finegrain.models.outputs import Outputs
from finegrain.runtime.errors import suggest

State = dict[str, Tensor]
"""What a score has learnt. Tensors alone, so that any score can be saved and exported."""

NEEDS = {
    "logits": "logits",
    "features": "features",
    "linear": "logits that are a linear function of the features",
    "nonnegative": "features that are never negative, as a ResNet's are and a transformer's are not",
    "members": "an ensemble's members",
    "subtasks": "Split-Ensemble's subtasks",
    "variance": "the variance of an SNGP head",
    "kernels": "the kernels of a DUQ head",
    "model": "the model itself",
}


@dataclass(frozen=True)
class FitData:
    """What a score may learn from: known images alone, unaugmented, in float64."""

    train: Outputs
    train_labels: Tensor
    val: Outputs
    val_labels: Tensor
    classes: Sequence[Lineage]
    head: State
    """`weight` and `bias`, if the logits are linear in the features."""
    model: Callable[[int], tuple[Network, Iterator[Tensor]]] | None = None
    """The network, and batches of up to so many training images."""


@dataclass(frozen=True)
class ModelCapabilities:
    """What a model gives its scores, as far as that is known before training."""

    provides: frozenset[str]
    width: int
    train_images: int
    is_multi_label: bool
    parameters: Callable[[], dict[str, int]]
    """The size of each parameter."""


class Score(Settings):
    """An OOD score. Its fields are its settings in a recipe; `name` needs a default."""

    name: str
    tune: dict[str, list[Any]] = {}
    """Values of the settings to choose among, on the hierarchy's tuning hold-outs."""

    reads: ClassVar[tuple[str, ...]] = ("logits",)
    fits_on_val: ClassVar[bool] = False
    suits_multi_label: ClassVar[bool] = False

    @model_validator(mode="after")
    def _valid_grid(self) -> Self:
        settings = type(self).model_fields.keys() - {"name", "tune"}
        for key, values in self.tune.items():
            if key not in settings:
                raise ValueError(f"{self.name} has no setting '{key}' to tune. {suggest(key, settings)}")
            if not values:
                raise ValueError(f"list the values of '{key}' to try.")
        try:
            self.candidates()
        except ValidationError as error:
            raise ValueError(f"tune.{error.errors()[0]['loc'][0]}: {error.errors()[0]['msg']}.") from error
        return self

    def candidates(self) -> list[Self]:
        if not self.tune:
            return [self]
        grid = (dict(zip(self.tune, values, strict=True)) for values in product(*self.tune.values()))
        return [self.model_validate(self.dump("tune") | point) for point in grid]

    def refusal(self, capabilities: ModelCapabilities) -> str | None:
        """Why this score does not suit the model, if it does not."""
        if capabilities.is_multi_label and not self.suits_multi_label:
            return "it needs a softmax over classes, which a multi-label model does not have"
        lacking = [NEEDS.get(need, need) for need in self.reads if need not in capabilities.provides]
        return f"it needs {' and '.join(lacking)}" if lacking else None

    def revision(self) -> str | None:
        """Changes when something beside the settings makes stored values stale, such as a correction."""
        return None

    def fit(self, known: FitData) -> State:
        return {}

    def describe(self, state: State) -> dict[str, Any]:
        """What the report states of the fitted score."""
        return {}

    @abstractmethod
    def compute(self, outputs: Outputs, state: State) -> Tensor:
        """One value per image."""


class ModelScore(Score):
    """A score that has to run the model itself."""

    reads = ("model",)

    @abstractmethod
    def probe(self, network: Network, images: Tensor, state: State) -> Outputs:
        """What `compute` reads in place of the saved outputs."""


def unit_length(features: Tensor) -> Tensor:
    return features / features.square().sum(dim=1, keepdim=True).sqrt().clamp_min(1e-30)


def head_logits(features: Tensor, state: State) -> Tensor:
    return features @ state["weight"].T + state["bias"]


def is_largest(values: Tensor) -> Tensor:
    """True at one position per row, also where the largest value is tied."""
    return torch.arange(values.shape[-1], device=values.device) == values.argmax(dim=-1, keepdim=True)
