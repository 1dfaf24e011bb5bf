"""What a detector knows of itself."""

from datetime import date
from typing import Any, Literal

from pydantic import Field

from finegrain.config.settings import Settings
from finegrain.detector.settings import DetectorSettings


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
