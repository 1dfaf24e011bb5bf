"""Carrying out one plan: train, then evaluate whatever an earlier attempt has not."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from finegrain.evaluation.saved import SavedOutputs
from finegrain.evaluation.scorer import Scorer
from finegrain.evaluation.shifted import Copies
from finegrain.files.digests import digest
from finegrain.files.documents import write_document
from finegrain.files.progress import log
from finegrain.files.stored import holds, read_info
from finegrain.measures.results import Run
from finegrain.models import team
from finegrain.models.cost import measure_cost
from finegrain.models.network import Network, Outputs
from finegrain.pipeline.evaluating import (
    OUTPUTS,
    add_scores,
    record_predictions,
    record_verdicts,
    request_of,
    settings_in,
)
from finegrain.pipeline.fitting import remember, trained, working_on
from finegrain.pipeline.plan import Plan
from finegrain.scores import SCORES
from finegrain.scores.base import Score
from finegrain.training.trackers import Record, tracking


def execute(plan: Plan, folder: Path) -> Run:
    with working_on(plan, folder) as run:
        if not team.on_first(lambda: skip_finished(plan, folder)):
            with tracking(plan.recipe.train.trackers, folder, plan.resolved()) as record:
                network = trained(plan, run, record)
                scorer, is_new = _scorer(plan, run, network)
                team.on_first(lambda: _evaluate(plan, run, network, scorer, is_new, record))
        return Run.open(folder) if team.rank() else run


def skip_finished(plan: Plan, folder: Path) -> bool:
    """Whether the folder holds all that the plan asks for."""
    info = read_info(folder, "run") if holds(folder, "run") else {}
    if not info.get("finished") or info.get("asked") != _asked(plan) or _changed(plan, info):
        return False
    log.info("%s is finished already", folder)
    remember(plan, folder)
    return True


def _context(plan: Plan) -> str:
    """What every score's values depend on, beside the model and the score's own settings."""
    return digest(plan.recipe.shift and plan.recipe.shift.dump(), plan.roles[0].tolist())


def _asked(plan: Plan) -> str:
    detector = plan.recipe.detector
    return digest(_context(plan), plan.resolved(), request_of(detector.novel), request_of(detector.foreign))


def _changed(plan: Plan, info: dict[str, Any]) -> list[Score]:
    stored = info.get("scores", {})
    return [score for score in plan.recipe.scores if stored.get(score.name, {}).get("asked") != request_of(score)]


def _scorer(plan: Plan, run: Run, network: Network) -> tuple[Scorer, bool]:
    """The scorer, and whether the model had to run."""
    recipe, path = plan.recipe, run.folder / OUTPUTS
    stored = SavedOutputs.load(path) if path.is_file() else None
    saved = stored or SavedOutputs.compute(network, plan.split, recipe.model)
    copies = Copies(plan.split, recipe.shift, recipe.model) if recipe.shift else None
    if saved.shift != (shift := recipe.shift.dump() if recipe.shift else None):
        saved = replace(saved, shifted=copies.outputs(network) if copies else Outputs(), shift=shift)
    twice = recipe.detector.novel, recipe.detector.foreign
    return Scorer(plan.split, saved, plan.roles[0], (lambda: network, recipe.model), copies, twice), saved is not stored


def _evaluate(plan: Plan, run: Run, network: Network, scorer: Scorer, is_new: bool, record: Record) -> None:
    recipe, changed = plan.recipe, _changed(plan, run.info)
    cost = run.info.get("cost") or measure_cost(network, recipe.model.image_size)
    run.update(finished=False, name=recipe.name, family=plan.family, warnings=plan.warnings(), cost=cost)
    write_document(run.folder / "recipe.yaml", plan.resolved())
    if is_new:
        scorer.saved.save(run.folder / OUTPUTS)
    table, names = record_predictions(run, scorer), [score.name for score in recipe.scores]
    stored = {name: about["asked"] for name, about in run.info.get("scores", {}).items()}
    if stored and run.info.get("context") == _context(plan):  # Scores that `evaluate` added may have taken hours.
        table = table.assign(**{name: run.scores.get(name, np.nan) for name in [*names, *stored]})
    else:
        added = [about for name, about in stored.items() if name not in names and name in SCORES]
        changed = [*recipe.scores, *(SCORES.parse(settings_in(about)) for about in added)]
        run.update(scores={})
    add_scores(run, scorer, table, changed)
    run.update(context=_context(plan))
    record_verdicts(run, scorer, recipe.detector, plan.roles[1])
    run.update(finished=True, asked=_asked(plan))
    shown = run.metrics[run.metrics.metric.isin(["accuracy", "auroc"])]
    labels = ("/".join(filter(None, row)) for row in shown[["metric", "score", "known", "unknown"]].to_numpy())
    record(dict(zip(labels, shown.value, strict=True)), recipe.train.epochs)
