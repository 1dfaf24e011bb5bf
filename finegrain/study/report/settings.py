"""The recipe's `report` block, which `report --set` sets too."""

from collections.abc import Sequence
from typing import Annotated, Self

from pydantic import BeforeValidator, Field

from finegrain._util.config import CommaList, Settings
from finegrain.study.results.run import Run

_WIDTHS = {"column": 3.5, "page": 7.0}


class ReportSettings(Settings):
    baseline: str | None = None
    """The method that all others are compared with."""
    methods: CommaList = []
    """Those to show, in their order. By default all."""
    scores: CommaList = []
    names: dict[str, str] = {}
    """What to call each method or score."""
    width: Annotated[
        Annotated[float, Field(ge=3, le=20)] | None, BeforeValidator(lambda width: _WIDTHS.get(str(width), width))
    ] = None
    """Of every figure: `column`, `page` or inches. By default each has the one that suits it."""
    choose: bool = False
    """Whether a recipe with a `grid` is shown once, at the settings that did best on the tuning hold-outs."""

    def shown(self, name: str) -> str:
        return self.names.get(name, name)

    def within(self, runs: Sequence[Run]) -> Self:
        """Without what it says of methods and scores that these runs lack."""
        present = {
            name
            for run in runs
            for name in (run.info["name"].removesuffix(run.info.get("point", "") if self.choose else ""), *run.scores)
        }
        kept = {key: [name for name in getattr(self, key) if name in present] for key in ("methods", "scores")}
        names = {name: shown for name, shown in self.names.items() if name in present}
        return self.model_copy(
            update=kept | {"names": names, "baseline": self.baseline if self.baseline in present else None}
        )
