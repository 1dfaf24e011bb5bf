"""The recipe's `model.head`."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, NonNegativeFloat, PlainSerializer, PositiveFloat, PositiveInt, model_validator

from finegrain.files.settings import Fraction, Registry, Settings

_PAPER = {
    "orthogonal": False,
    "length_scale": 2.0,
    "scale_features": True,
    "projection": 128,
    "layer_norm": True,
    "precision": "per_class",
    "discount": 0.999,
    "ridge": 0.001,
    "prediction": "monte_carlo",
}


class HeadSettings(Settings):
    name: str = "linear"

    @property
    def default_scores(self) -> tuple[str, ...]:
        return ()

    @property
    def fits_on_val(self) -> bool:
        return False


class Sngp(HeadSettings):
    """Liu et al., 2020, arXiv:2006.10108. The defaults are those of the authors' code."""

    name: str = "sngp"
    preset: Literal["code", "paper"] = "code"
    spectral_bound: PositiveFloat | None = 6.0
    gaussian_process: bool = True
    random_features: PositiveInt = 1024
    orthogonal: bool = True
    length_scale: PositiveFloat = 20.0
    scale_features: bool = False
    projection: PositiveInt | None = None
    layer_norm: bool = False
    precision: Literal["shared", "per_class"] = "shared"
    discount: Fraction | None = None
    ridge: PositiveFloat = 1.0
    prediction: Literal["mean_field", "monte_carlo"] = "mean_field"
    mean_field_factor: NonNegativeFloat | None = None
    """By default the one with the least validation loss."""
    samples: PositiveInt = 10

    @model_validator(mode="before")
    @classmethod
    def _preset(cls, data: Any) -> Any:
        return _PAPER | data if isinstance(data, dict) and data.get("preset") == "paper" else data

    @property
    def default_scores(self) -> tuple[str, ...]:
        return ("dempster_shafer", "gp_variance") if self.gaussian_process else ("dempster_shafer",)

    @property
    def fits_on_val(self) -> bool:
        return self.gaussian_process and self.prediction == "mean_field" and self.mean_field_factor is None


class Duq(HeadSettings):
    """van Amersfoort et al., 2020, arXiv:2003.02037."""

    name: str = "duq"
    embedding: PositiveInt = 512
    length_scale: PositiveFloat = 0.1
    penalty: NonNegativeFloat = 0.5
    momentum: Fraction = 0.999

    @property
    def default_scores(self) -> tuple[str, ...]:
        return ("kernel_distance",)


HEADS = Registry[HeadSettings]("head", "name", HeadSettings, Sngp, Duq)

AnyHead = Annotated[
    HeadSettings,
    BeforeValidator(HEADS.parse),
    PlainSerializer(lambda head: head.name if type(head) is HeadSettings else head.dump()),
]
