"""What a finished run was made with."""

from contextlib import suppress
from functools import cache
from typing import Any

from ruamel.yaml.error import YAMLError

from finegrain._util.config import validate
from finegrain._util.errors import Faults, InputError
from finegrain._util.outputs import WEIGHTS
from finegrain._util.plugins import require_plugins
from finegrain._util.yaml import read_back, read_document
from finegrain.data.sources import SOURCES
from finegrain.methods import METHODS
from finegrain.methods.saving import load_network
from finegrain.models.network import Network
from finegrain.scores import SCORES
from finegrain.study.evaluate.request import Request, columns, score_of, stored_columns
from finegrain.study.evaluate.scorer import Model
from finegrain.study.plan.recipe import Recipe
from finegrain.study.results.run import OUTPUTS, RECIPE, Run


def recipe_scores(run: Run) -> list[dict[str, Any]]:
    """Those of the stored recipe, which may name a user's own that is not registered now."""
    with suppress(YAMLError):
        scores = read_back(run.folder / RECIPE).get("scores", []) if run.is_whole(RECIPE) else []
        return [{"name": score} if isinstance(score, str) else score for score in scores]
    return []


def stored_recipe(run: Run) -> Recipe:
    run.require(RECIPE)
    plugins, faults = run.info.get("plugins", {}), Faults()
    require_plugins(plugins, plugins.keys() - {*METHODS, *SCORES, *SOURCES}, run.folder)
    recipe = validate(Recipe, read_document(run.folder / RECIPE).without("scores"), faults)
    faults.raise_any()
    return recipe


def reopen(run: Run) -> tuple[Request, Model | None]:
    """What a finished run was evaluated with, and its model if finegrain trained it."""
    if "scores" not in run.info:
        raise InputError(f"{run.folder}: this run holds scores alone, and no {OUTPUTS}. Name a run that has a model.")
    if "backbone" not in run.info:
        return Request(stored_columns(run, [])), None
    recipe, split, listed = stored_recipe(run), run.split, recipe_scores(run)
    scores = stored_columns(run, [score["name"] for score in listed])
    failed = [score for asked in listed if asked["name"] not in scores and (score := score_of(asked))]

    @cache
    def load() -> Network:
        run.require(WEIGHTS)
        return load_network(run.folder, recipe.model, recipe.method, split.classes, split.is_multi_label)

    warnings = run.info.get("planning_warnings", [])
    request = Request(scores | columns(failed), recipe.detector, recipe.shift, read_back(run.folder / RECIPE), warnings)
    return request, Model(load, recipe.model)
