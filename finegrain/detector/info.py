"""A detector's settings, and what it knows of itself."""

from datetime import date
from typing import Any, Literal

from pydantic import Field, field_validator, model_validator

from finegrain._util.config import Fraction, Settings
from finegrain.scores import SCORES, AnyScore
from finegrain.scores.base import Score


class DetectorSettings(Settings):
    novel: AnyScore = SCORES.parse("discriminant")
    """Tells an unknown class from the known ones."""
    foreign: AnyScore = SCORES.parse("knn")
    """Tells an irrelevant picture from both."""
    accept: Fraction = 0.95
    """The share of known images that both tests together accept."""
    sure: Fraction = 0.9
    """An ancestor is named when the model is surer of it than it is of this share of simulated wrong claims."""
    calibration: Fraction = 0.5
    """The share of the validation images that is kept for the thresholds, when the rest chooses something."""

    thresholds: Literal["validation", "out_of_fold"] = "validation"
    precision: Fraction = 0.8
    """With out-of-fold thresholds, the share of the named ancestors that must be right."""
    by_class: bool | None = None
    """Whether each class has a threshold of its own. By default it has after `fit` and `add`, and not in a run."""
    prohoc: bool = False
    """Whether ProHOC answers too, for the report to compare with."""

    @model_validator(mode="before")
    @classmethod
    def _precision_needs_folds(cls, data: Any) -> Any:
        return {"thresholds": "out_of_fold", **data} if isinstance(data, dict) and "precision" in data else data

    @field_validator("foreign")
    @classmethod
    def _is_a_distance(cls, score: Score) -> Score:
        if score.reads != ("features",) or score.tune or score.parts() != [score]:
            distances = [name for name in SCORES if SCORES[name].reads == ("features",)]
            raise ValueError(f"name a feature distance with fixed settings: one of {', '.join(distances)}.")
        return score

    @property
    def fits_on_val(self) -> bool:
        return any(score.fits_on_val or score.tune for score in (self.novel, self.foreign))

    @property
    def uses_folds(self) -> bool:
        return self.thresholds == "out_of_fold"


class Event(Settings):
    """One step in the making of a detector."""

    action: Literal["fit", "export", "add", "edit", "calibrate"]
    summary: str
    day: str = Field(default_factory=lambda: date.today().isoformat())


class DetectorInfo(Settings):
    key: str = ""
    """Equal for detectors that were made from the same pictures in the same way."""
    name: str = "fitted"
    levels: list[str]
    settings: DetectorSettings
    trained_on_boxes: bool = False
    group_pattern: str | None = None
    """What the names of one object's pictures shared in training."""
    group_column: str | None = None
    """The column that named the objects in training."""
    feature_names: list[str] | None = None
    """The columns of the table that it was fitted on, if they had names."""
    transformers: str | None = None
    plugins: dict[str, str] = {}
    warnings: list[str] = []
    history: list[Event] = []
    adaptation: dict[str, Any] | None = None
    """What `fit` tried and chose, as `adaptation.Record` has it."""

    def after(self, event: Event, **changes: Any) -> "DetectorInfo":
        return self.model_copy(update={"history": [*self.history, event], **changes})
