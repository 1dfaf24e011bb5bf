"""What an OOD score is. Higher always means more unusual."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, product
from typing import Any, ClassVar, Self

import numpy as np
import torch
from pydantic import ValidationError, model_validator
from torch import Tensor

from finegrain._util.config import Settings
from finegrain._util.errors import suggest
from finegrain.data.lineage import Lineage
from finegrain.measures.detection import detection_metrics
from finegrain.measures.intervals import Floats
from finegrain.models.network import Network
from finegrain.models.outputs import Outputs
from finegrain.scores.fit_data import FitData

State = dict[str, Tensor]
"""What a score has learnt. Tensors alone, so that any score can be saved and exported."""

NEEDS = {
    "logits": "logits",
    "features": "features, which evaluate_model takes as features=NAME_OF_MODULE",
    "linear": "logits that are a linear function of the features",
    "nonnegative": "features that are never negative, as a ResNet's are and a transformer's are not",
    "members": "an ensemble's members",
    "subtasks": "Split-Ensemble's subtasks",
    "variance": "the variance of an SNGP head",
    "kernels": "the kernels of a DUQ head",
    "model": "the model itself, and pictures to run it on",
    "unlabelled": "unlabelled pictures, which the hierarchy sets aside with unlabelled_fraction",
    "text": "a frozen backbone with a text tower, such as SigLIP or CLIP, and the read-out `class`",
}


@dataclass(frozen=True)
class ModelCapabilities:
    """What a model gives its scores, as far as that is known before training."""

    provides: frozenset[str]
    width: int
    train_images: int
    is_multi_label: bool
    parameters: Callable[[], dict[str, int]]
    """The size of each parameter."""
    classes: Sequence[Lineage] = ()
    levels: Sequence[str] = ()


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

    def parts(self) -> list["Score"]:
        """The scores that this one consists of."""
        return [self]

    def linked(self, others: Mapping[str, "Score"]) -> "Score":
        """With the settings of the `others` that it only names."""
        return self

    def located(self, find: Callable[[str], str]) -> "Score":
        """With each file that it names put through `find`."""
        return self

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


@dataclass(frozen=True)
class Fitted:
    score: Score
    state: State

    def __call__(self, outputs: Outputs) -> Tensor:
        with torch.no_grad():
            # As Python's numbers, since small tensors among the large ones would stop the heap from shrinking.
            parts = [self.score.compute(part, self.state).tolist() for part in outputs.parts()]
        return torch.tensor(list(chain.from_iterable(parts)), dtype=torch.float64)

    def inputs(self, network: Network, images: Tensor) -> Outputs | None:
        """What a score that runs the model reads in place of the model's outputs."""
        if not isinstance(self.score, ModelScore):
            return None
        return Outputs({name: part.cpu() for name, part in self.score.probe(network, images, self.state).items()})


def tuned(score: Score, known: FitData, sides: Callable[[Fitted], list[Floats]]) -> Fitted:
    """Of the settings under `tune`, those that best tell apart the known and unknown scores that `sides` gives."""

    def auroc(fitted: Fitted) -> float:
        values = sides(fitted)
        return detection_metrics(*values)["auroc"] if np.isfinite(np.concatenate(values)).all() else 0.0

    fits = (Fitted(candidate, candidate.fit(known)) for candidate in score.candidates())
    return max(fits, key=auroc) if score.tune else next(fits)
