"""What `fit` is asked for."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from finegrain._util import distributed
from finegrain._util.config import Overrides, Settings, override_layers, validate
from finegrain._util.errors import Faults, InputError, suggest
from finegrain._util.paths import shipped
from finegrain._util.yaml import Document, Place, nested, read_document
from finegrain.detector.folds import refusal_of_folds
from finegrain.detector.info import DetectorSettings
from finegrain.detector.search.candidates import Candidates
from finegrain.models.settings import ModelSettings
from finegrain.scores.base import Score

EFFORTS = ("quick", "standard", "thorough")


class FitRecipe(Settings):
    """The keys of a recipe that `fit` has a use for."""

    model: ModelSettings
    detector: DetectorSettings
    train: dict[str, Any] = {}
    """For the tuning of `thorough`."""


@dataclass(frozen=True)
class FitOptions:
    effort: str
    recipe: FitRecipe
    """`bases/fast`, with the user's settings."""
    given: dict[str, Any]
    """Those settings alone. The search leaves them as they are."""
    thumbnails: bool = True

    @cached_property
    def candidates(self) -> Candidates:
        return Candidates(self.recipe.model, self.given.get("model", {}))

    @property
    def given_score(self) -> Score | None:
        return self.recipe.detector.novel if "novel" in self.given.get("detector", {}) else None

    @property
    def given_shrinkage(self) -> float | None:
        return self.recipe.model.shrinkage if "shrinkage" in self.given.get("model", {}) else None

    @property
    def fixed_keys(self) -> list[str]:
        """Those that the search would otherwise choose."""
        return sorted({*self.given.get("model", {}), *self.given.get("detector", {}).keys() & {"novel"}})


def fit_options(
    effort: str | None, overrides: Overrides, thumbnails: bool = True, at: str = "fit", **detector: float | None
) -> FitOptions:
    """`detector` holds the settings that have arguments of their own. By default it tunes where that costs seconds."""
    effort = effort or ("thorough" if distributed.device().type == "cuda" else "standard")
    if effort not in EFFORTS:
        raise InputError(f"{at}: there is no effort '{effort}'. {suggest(str(effort), EFFORTS)}")
    faults, given = Faults(), Document({}, {(): Place(at)})
    arguments = [nested(("detector", key), value, Place(at)) for key, value in detector.items() if value is not None]
    for layer in [*arguments, *override_layers(overrides, faults)]:
        given = given.overlaid(layer)
    best, fast = (read_document(shipped("recipes")[name]) for name in ("bases/best", "bases/fast"))
    base = best.overlaid(fast).overlaid(Document({"detector": {"by_class": True}}))
    if distributed.device().type != "cpu":  # There, int8 is slower than the plain network.
        base = base.overlaid(Document({"model": {"inference": "auto"}}))
    recipe = validate(FitRecipe, base.without("version", "extends", "scores", "train").overlaid(given), faults)
    model, settings = recipe.model, recipe.detector
    if model.freeze != "all" or model.head.name != "linear" or not settings.uses_folds:
        faults.add(
            f"{at}: it takes a frozen backbone, a linear head and out-of-fold thresholds. To tune the backbone, pass "
            "--effort thorough. For anything else, train a recipe and export its run."
        )
    if refusal_of_folds(score := settings.novel, True) or score.tune or score.name == "temperature":
        faults.add(
            f"{given.at('detector', 'novel')}: `fit` cannot fit '{score.name}' again in each fold. Name a score of "
            "features or logits with fixed settings, such as relative_discriminant."
        )
    faults.raise_any()
    return FitOptions(effort, recipe, given.data, thumbnails)
