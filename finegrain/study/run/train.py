"""Carrying out one plan: train, then evaluate whatever an earlier attempt has not."""

import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

import pandas as pd

from finegrain._util import distributed
from finegrain._util.devices import environment
from finegrain._util.errors import InputError
from finegrain._util.progress import log
from finegrain._util.tables import write_csv
from finegrain.methods.saving import load_network, save_network
from finegrain.models.cost import measure_cost
from finegrain.models.heads.linear import Classifier
from finegrain.models.network import Network
from finegrain.study.evaluate.evaluate import evaluate_run, is_evaluated
from finegrain.study.evaluate.request import Request, columns, with_added
from finegrain.study.evaluate.scorer import Model
from finegrain.study.plan.plan import Plan
from finegrain.study.results.run import HISTORY, Run
from finegrain.study.run.folder import (
    CHECKPOINT,
    has_weights,
    init_folder,
    needs_init,
    remember,
    training_of,
    working_on,
)
from finegrain.study.run.reopen import recipe_scores
from finegrain.training.checkpoints import Checkpoint
from finegrain.training.loop import train_network
from finegrain.training.steps import precision_of
from finegrain.training.trackers import Record, tracking


def execute(plan: Plan, folder: Path) -> Run:
    with working_on(plan, folder) as run:
        if not distributed.on_main_process(lambda: skip_finished(plan, folder)):
            request = _request(plan, run)
            with tracking(plan.recipe.train.trackers, folder, plan.resolved()) as record:
                model = Model(trained(plan, run, record), plan.recipe.model)
                distributed.on_main_process(lambda: _measure_cost(run, model))
                evaluate_run(run, request, model)
                distributed.on_main_process(lambda: _record_results(run, record, plan.recipe.train.epochs))
        return Run.open(folder) if distributed.rank() else run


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
        run.update(cost=measure_cost(model.load(), model.settings))


def _record_results(run: Run, record: Record, epoch: int) -> None:
    shown = run.metrics[run.metrics.metric.isin(["accuracy", "auroc"])]
    labels = ("/".join(filter(None, row)) for row in shown[["metric", "score", "known", "unknown"]].to_numpy())
    record(dict(zip(labels, shown.value, strict=True)), epoch)


def _load(plan: Plan, folder: Path) -> Network:
    return load_network(folder, plan.recipe.model, plan.recipe.method, plan.split.classes, plan.split.is_multi_label)


def trained(plan: Plan, run: Run, record: Record | None = None) -> Callable[[], Network]:
    """What gives the network. Weights that are there already are loaded only if they are needed."""
    load: Callable[[], Network] = cache(lambda: _load(plan, run.folder))
    if not distributed.on_main_process(lambda: has_weights(plan, run.folder)):
        distributed.on_main_process(lambda: _make_way(run))
        init = init_network(plan.init) if plan.init and needs_init(plan, run.folder) else None
        log.info("Training %s into %s", plan.recipe.name, run.folder)
        network, state = train_network(plan.job(), init, run.folder / CHECKPOINT, record)
        distributed.on_main_process(lambda: _store(plan, run, network, state))
        load = cache(lambda: network)
    distributed.on_main_process(lambda: _describe_training(plan, run))
    return load


def _make_way(run: Run) -> None:
    run.discard_evaluation()
    run.update(cost=None)
    if (run.folder / CHECKPOINT).exists() and not run.is_whole(CHECKPOINT):
        log.warning("%s is damaged, so the training starts again.", run.folder / CHECKPOINT)
        (run.folder / CHECKPOINT).unlink()


def _store(plan: Plan, run: Run, network: Network, state: Checkpoint) -> None:
    about = {
        "chosen_epoch": state.chosen_epoch,
        "seconds": round(sum(epoch["seconds"] for epoch in state.history), 1),
        "network": network.describe(),
        "precision": precision_of(plan.recipe.train, network),
        "inference": network.architecture().get("inference", "fp32"),
    }
    training = {
        "key": plan.training_key,
        "id": uuid.uuid4().hex,
        "history": state.history,
        "run": about | environment(),
    }
    save_network(run.folder, network, training, without_published=plan.recipe.model.pretrained and not plan.init)


def _describe_training(plan: Plan, run: Run) -> None:
    (run.folder / CHECKPOINT).unlink(missing_ok=True)
    if training := training_of(run.folder):
        write_csv(run.folder / HISTORY, pd.DataFrame(training["history"]))
        run.update(**training["run"], weights=training["id"])
        run.note_text(HISTORY)
    elif HISTORY in run.damaged():
        log.warning("%s is lost, and only training again would bring it back.", run.folder / HISTORY)
        (run.folder / HISTORY).unlink(missing_ok=True)
        del run.info["chosen_epoch"]
    remember(plan, run.folder)


def init_network(plan: Plan) -> Classifier:
    with distributed.working_together():
        folder = Path(distributed.on_main_process(lambda: str(init_folder(plan))))
    if has_weights(plan, folder):
        log.info("Starting from %s", folder)
        network = _load(plan, folder)
    else:
        with working_on(plan, folder) as run:
            network = trained(plan, run)()
    assert isinstance(network, Classifier)
    return network
