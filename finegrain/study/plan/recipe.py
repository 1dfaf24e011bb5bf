"""The recipe's keys."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Discriminator, Field, NonNegativeInt, PositiveInt, Tag, field_validator

from finegrain._util.config import Settings, Version, split_commas
from finegrain.data.corruptions import Shift
from finegrain.detector.info import DetectorSettings
from finegrain.methods import METHODS, AnyMethod
from finegrain.models.settings import ModelSettings
from finegrain.scores import AnyScore
from finegrain.scores.base import Score
from finegrain.study.report.settings import ReportSettings
from finegrain.study.splits.outliers import Outliers
from finegrain.training.settings import TrainSettings

Repeats = Annotated[
    Annotated[PositiveInt, Tag("<count>")] | Annotated[list[NonNegativeInt], Field(min_length=1), Tag("<list>")],
    Discriminator(lambda value: "<list>" if isinstance(value, list | tuple) else "<count>"),
    BeforeValidator(lambda value: split_commas(value) if "," in str(value) else value),
]


class ScoreList(Settings):
    scores: Annotated[list[AnyScore], BeforeValidator(split_commas)] = []

    @field_validator("scores")
    @classmethod
    def _distinct(cls, scores: list[Score]) -> list[Score]:
        names = [score.name for score in scores]
        if repeated := next((name for name in names if names.count(name) > 1), None):
            raise ValueError(f"'{repeated}' is listed twice. Keep one; `tune` chooses among its settings.")
        return scores


class Recipe(ScoreList):
    version: Version = 1
    name: str = ""
    extends: None = None
    """Like `compare`, `grid` and `init`, it is followed while the file is read."""
    compare: None = None
    grid: None = None
    init: dict[str, Any] | None = None
    hierarchy: str = ""
    model: ModelSettings = ModelSettings()
    method: AnyMethod = METHODS.parse("baseline")
    outliers: Outliers | None = None
    unlabelled: bool = False
    """Whether it uses the hierarchy's unlabelled pool: as a method's outliers, or else through the score `walk`."""
    train: TrainSettings = TrainSettings()
    detector: DetectorSettings = DetectorSettings()
    shift: Annotated[Shift | None, BeforeValidator(lambda value: None if str(value).lower() == "false" else value)] = (
        None
    )
    report: ReportSettings = ReportSettings()
    seed: NonNegativeInt = 0
    draw: NonNegativeInt = 0
    seeds: Repeats = 1
    draws: Repeats = 1

    def repeats(self) -> list[tuple[int, int]]:
        """Each seed and draw. A count starts at the recipe's own."""
        seeds, draws = (
            range(first, first + wanted) if isinstance(wanted, int) else dict.fromkeys(wanted)
            for first, wanted in ((self.seed, self.seeds), (self.draw, self.draws))
        )
        return [(seed, draw) for draw in draws for seed in seeds]
