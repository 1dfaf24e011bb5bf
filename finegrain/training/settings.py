"""The recipe's `train` block."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from finegrain._util.config import Fraction, Settings, as_list
from finegrain.data.augment import Step, default_steps
from finegrain.methods.base import Method
from finegrain.models.settings import ModelSettings
from finegrain.training.trackers import Tracker

_OPTIMIZER_DEFAULTS: dict[str, dict[str, Any]] = {
    "sgd": {"lr": 0.01, "weight_decay": 5e-4},
    "adam": {"weight_decay": 0.0},
    "lbfgs": {"lr": 1.0, "weight_decay": 1e-3, "epochs": 1, "schedule": "constant", "checkpoint": "last"},
    "lda": {"epochs": 1, "schedule": "constant", "checkpoint": "last"},
}


class TrainSettings(Settings):
    epochs: PositiveInt = 12
    batch_size: Annotated[int, Field(ge=2)] = 32
    optimizer: Literal["adamw", "adam", "sgd", "lbfgs", "lda"] = "adamw"
    lr: PositiveFloat = 1e-3
    weight_decay: NonNegativeFloat = 0.01
    layer_decay: Annotated[float, Field(gt=0, le=1)] = 1.0
    """Each block of the backbone learns at this share of the rate of the next."""
    momentum: Annotated[float, Field(ge=0, lt=1)] = 0.9
    schedule: Literal["cosine", "step", "constant"] = "cosine"
    warmup: Annotated[float, Field(ge=0, lt=1)] = 0.0
    min_lr: NonNegativeFloat = 0.0
    milestones: list[Fraction] = [0.6, 0.85]
    clip_norm: PositiveFloat | None = None
    augment: list[Step] = []
    checkpoint: Literal["best", "last"] = "best"
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    workers: NonNegativeInt | None = None
    compile: bool = False
    trackers: Annotated[list[Tracker], BeforeValidator(as_list)] = []

    @property
    def fits_at_once(self) -> bool:
        """Whether the head is fitted on all the features together, and not in batches."""
        return self.optimizer in ("lbfgs", "lda")

    def resolved(self, model: ModelSettings, method: Method, has_init: bool) -> Self:
        """With the defaults that depend on the rest of the recipe."""
        given = {key: getattr(self, key) for key in self.model_fields_set}
        defaults: dict[str, Any] = {"augment": default_steps(model.stored_size, model.image_size)}
        if model.freeze == "all":
            defaults = {"augment": [], "epochs": 30}
            if (
                method.is_convex_on_features
                and model.head.name == "linear"
                and not (self.augment or given.keys() & {"lr", "batch_size"})
            ):
                defaults["optimizer"] = "lbfgs"
        elif has_init:
            defaults |= {"epochs": 4, "lr": 3e-4}
        elif not model.pretrained:
            defaults["warmup"] = 0.1
        elif not model.names[0].removeprefix("timm/").startswith("resnet"):
            defaults |= {"lr": 1e-4, "warmup": 0.1}  # A ResNet's rate would wipe out a pretrained transformer.
        defaults |= method.train_defaults
        defaults |= _OPTIMIZER_DEFAULTS.get((defaults | given).get("optimizer", ""), {})
        return self.model_copy(update=defaults | given)
