"""What a run is to be evaluated with."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from finegrain._util.hashing import digest
from finegrain._util.plugins import code_digest
from finegrain.data.corruptions import Shift
from finegrain.detector.info import DetectorSettings
from finegrain.scores import SCORES
from finegrain.scores.base import Score
from finegrain.study.results.run import Run, ScoreInfo

Asked = dict[str, Any]
"""A score's settings as a recipe writes them, and under `code` what else its values depend on."""


def asked_of(score: Score) -> Asked:
    return score.dump() | ({"code": code} if (code := code_digest(score) or score.revision()) else {})


def settings_in(asked: Asked) -> dict[str, Any]:
    return {key: value for key, value in asked.items() if key != "code"}


def score_of(asked: Asked) -> Score | None:
    """None for a user's own score that this process has not registered."""
    with suppress(ValueError):
        return SCORES.parse(settings_in(asked))
    return None


@dataclass(frozen=True)
class Request:
    scores: dict[str, ScoreInfo]
    """Each column's `asked`, and whether it was `added` after training."""
    detector: DetectorSettings | None = None
    shift: Shift | None = None
    recipe: dict[str, Any] | None = None
    """What `recipe.yaml` holds beside the scores and the detector."""
    warnings: list[str] = field(default_factory=list)

    def digest(self, weights: str, split: str) -> str:
        tests = self.detector and [asked_of(self.detector.novel), asked_of(self.detector.foreign)]
        return digest(weights, split, list(self.scores.items()), tests, self.stored_recipe(), self.warnings)

    def known_scores(self) -> list[Score]:
        """Those that this process has registered."""
        return [score for about in self.scores.values() if (score := score_of(about["asked"]))]

    def stored_recipe(self, failed: Sequence[str] = ()) -> dict[str, Any] | None:
        if not (self.recipe and self.detector):
            return None
        kept = [about for name, about in self.scores.items() if not (about["added"] and name in failed)]
        return self.recipe | {
            "scores": [settings_in(about["asked"]) for about in kept],
            "detector": self.detector.dump(),
        }


def columns(scores: Sequence[Score], added: bool = False) -> dict[str, ScoreInfo]:
    return {score.name: {"asked": asked_of(score), "added": added} for score in scores}


def stored_columns(run: Run, in_recipe: Sequence[str]) -> dict[str, ScoreInfo]:
    """The run's scores, as today's code would be asked for them. Format 1 tells added ones only by `in_recipe`."""
    found: dict[str, ScoreInfo] = {}
    for name, about in run.info.get("scores", {}).items():
        score = score_of(about["asked"])
        found[name] = {
            "asked": asked_of(score) if score else about["asked"],
            "added": about.get("added", name not in in_recipe),
        }
    return found


def with_added(run: Run, scores: Sequence[Score], in_recipe: Sequence[str] = ()) -> dict[str, ScoreInfo]:
    """These scores, and then those that `evaluate` added to the run."""
    listed = columns(scores)
    return listed | {
        n: about for n, about in stored_columns(run, in_recipe).items() if about["added"] and n not in listed
    }
