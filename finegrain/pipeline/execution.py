"""Carrying out one plan: train, then evaluate whatever an earlier attempt has not."""

from contextlib import suppress
from pathlib import Path

from finegrain.files.errors import InputError
from finegrain.files.progress import log
from finegrain.measures.results import Run
from finegrain.models import team
from finegrain.models.cost import measure_cost
from finegrain.pipeline.evaluate_run import Model, evaluate_run, is_evaluated
from finegrain.pipeline.evaluating import recipe_scores
from finegrain.pipeline.fitting import has_weights, remember, trained, working_on
from finegrain.pipeline.plan import Plan
from finegrain.pipeline.request import Request, columns, with_added
from finegrain.training.trackers import Record, tracking


def execute(plan: Plan, folder: Path) -> Run:
    with working_on(plan, folder) as run:
        if not team.on_first(lambda: skip_finished(plan, folder)):
            request = _request(plan, run)
            with tracking(plan.recipe.train.trackers, folder, plan.resolved()) as record:
                model = Model(trained(plan, run, record), plan.recipe.model)
                team.on_first(lambda: _measure_cost(run, model))
                evaluate_run(run, request, model)
                team.on_first(lambda: _record_results(run, record, plan.recipe.train.epochs))
        return Run.open(folder) if team.rank() else run


def skip_finished(plan: Plan, folder: Path) -> bool:
    """Whether the folder holds all that the plan asks for, whole."""
    with suppress(InputError):
        run = Run.open(folder)
        is_trained = run.info.get("training") == plan.training_key and has_weights(plan, folder)
        if is_trained and plan.split.is_saved_in(folder / "split") and is_evaluated(run, _request(plan, run)):
            log.info("%s is finished already", folder)
            remember(plan, folder)
            return True
    return False


def _request(plan: Plan, run: Run) -> Request:
    recipe = plan.recipe
    scores = with_added(run, recipe.scores, [score["name"] for score in recipe_scores(run)])
    # The recipe has the last word on its detector, and a column that `evaluate` added follows it.
    tests = [
        test for test in (recipe.detector.foreign, recipe.detector.novel) if scores.get(test.name, {}).get("added")
    ]
    return Request(scores | columns(tests, added=True), recipe.detector, recipe.shift, plan.resolved(), plan.warnings())


def _measure_cost(run: Run, model: Model) -> None:
    if not run.info.get("cost"):
        run.update(cost=measure_cost(model.load(), model.settings.image_size))


def _record_results(run: Run, record: Record, epoch: int) -> None:
    shown = run.metrics[run.metrics.metric.isin(["accuracy", "auroc"])]
    labels = ("/".join(filter(None, row)) for row in shown[["metric", "score", "known", "unknown"]].to_numpy())
    record(dict(zip(labels, shown.value, strict=True)), epoch)
