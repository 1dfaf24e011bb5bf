"""Carrying out one plan: train, evaluate, and go on where an earlier attempt stopped."""

import os
import platform
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from finegrain.evaluation.saved import SavedOutputs
from finegrain.evaluation.scorer import Scorer
from finegrain.evaluation.shifted import Copies
from finegrain.files.atomic import write_text
from finegrain.files.digests import digest
from finegrain.files.documents import write_document
from finegrain.files.errors import InputError
from finegrain.files.locations import cache_folder
from finegrain.files.progress import log
from finegrain.files.stored import holds, read_info
from finegrain.files.tables import write_csv
from finegrain.files.version import __version__
from finegrain.measures.results import Run
from finegrain.models.cost import measure_cost
from finegrain.models.network import Classifier, Network, Outputs
from finegrain.pipeline.evaluating import (
    OUTPUTS,
    add_scores,
    record_predictions,
    record_verdicts,
    request_of,
    settings_in,
)
from finegrain.pipeline.plan import Plan
from finegrain.scores import SCORES
from finegrain.training.loop import get_accelerator, train_network
from finegrain.training.saving import WEIGHTS, load_network, save_network

_LIBRARIES = ("torch", "torchvision", "timm", "accelerate", "albumentations", "numpy", "pillow")


def execute(plan: Plan, folder: Path) -> Run:
    recipe, run = plan.recipe, _open(plan, folder)
    # What every score's values depend on, beside the model and the score's own settings.
    context = digest(recipe.shift and recipe.shift.dump(), plan.roles[0].tolist())
    asked = digest(context, plan.resolved(), request_of(recipe.detector.novel), request_of(recipe.detector.foreign))
    stored = {name: about["asked"] for name, about in run.info.get("scores", {}).items()}
    changed = [score for score in recipe.scores if stored.get(score.name) != request_of(score)]
    if run.info["finished"] and run.info.get("asked") == asked and not changed:
        log.info("%s is finished already", folder)
        _remember(plan, folder)
        return run

    network = _trained(plan, run)
    run.update(finished=False, name=recipe.name, family=plan.family, warnings=plan.warnings())
    write_document(folder / "recipe.yaml", plan.resolved())
    scorer = _scorer(plan, run, network)
    table, names = record_predictions(run, scorer), [score.name for score in recipe.scores]
    if stored and run.info.get("context") == context:  # Scores that `evaluate` added may have taken hours.
        table = table.assign(**{name: run.scores.get(name, np.nan) for name in [*names, *stored]})
    else:
        added = [about for name, about in stored.items() if name not in names and name in SCORES]
        changed = [*recipe.scores, *(SCORES.parse(settings_in(about)) for about in added)]
        run.update(scores={})
    add_scores(run, scorer, table, changed)
    run.update(context=context)
    record_verdicts(run, scorer, recipe.detector, plan.roles[1])
    run.update(finished=True, asked=asked)
    return run


def _scorer(plan: Plan, run: Run, network: Network) -> Scorer:
    recipe, path = plan.recipe, run.folder / OUTPUTS
    if path.is_file():
        saved = SavedOutputs.load(path)
    else:
        saved = SavedOutputs.compute(network, plan.split, recipe.model)
        run.update(cost=measure_cost(network, recipe.model.image_size))
    copies = Copies(plan.split, recipe.shift, recipe.model) if recipe.shift else None
    saved = replace(saved, shifted=copies.outputs(network) if copies else Outputs())
    saved.save(path)
    return Scorer(plan.split, saved, plan.roles[0], (lambda: network, recipe.model), copies)


def _open(plan: Plan, folder: Path) -> Run:
    if holds(folder, "run") and holds(folder / "split", "split"):
        return Run(folder, read_info(folder, "run"))
    recipe = plan.recipe
    about = {
        "key": plan.training_key,
        "family": plan.family,
        "name": recipe.name,
        "method": recipe.method.name,
        "backbone": recipe.model.backbone,
        "pretrained": recipe.model.pretrained,
        "seed": recipe.seed,
        "chose_on_val": plan.chooses_on_val,
        "outliers": plan.pool and {"images": len(plan.pool.images), "dropped": plan.pool.dropped},
    }
    run = Run.start(folder, plan.split, about | environment())
    write_document(folder / "recipe.yaml", plan.resolved())
    return run


def _trained(plan: Plan, run: Run) -> Network:
    recipe, checkpoint = plan.recipe, run.folder / "checkpoint.safetensors"
    if (run.folder / WEIGHTS).is_file():
        network = load_network(run.folder, recipe.model, recipe.method, plan.split.classes, plan.split.is_multi_label)
    else:
        init = _init_network(plan.init) if plan.init and not checkpoint.exists() else None
        log.info("Training %s into %s", recipe.name, run.folder)
        network, state = train_network(plan.job(), init, checkpoint)
        write_csv(run.folder / "history.csv", pd.DataFrame(state.history))
        run.update(
            chosen_epoch=state.chosen_epoch,
            seconds=round(sum(epoch["seconds"] for epoch in state.history), 1),
            network=network.describe(),
        )
        save_network(run.folder, network)
    checkpoint.unlink(missing_ok=True)
    _remember(plan, run.folder)
    return network


def _shelf(plan: Plan) -> Path:
    return cache_folder() / "inits" / __version__ / plan.training_key


def _remember(plan: Plan, folder: Path) -> None:
    write_text(_shelf(plan).with_suffix(".path"), str(folder.resolve()))


def _init_network(plan: Plan) -> Classifier:
    """From the run that trained it, if that is still there. Otherwise it is trained in the cache."""
    folder = _shelf(plan)
    with suppress(OSError, InputError):
        earlier = Path(folder.with_suffix(".path").read_text(encoding="utf-8"))
        if read_info(earlier, "run").get("key") == plan.training_key and (earlier / WEIGHTS).is_file():
            log.info("Starting from %s", earlier)
            folder = earlier
    network = _trained(plan, _open(plan, folder))
    assert isinstance(network, Classifier)
    return network


def environment() -> dict[str, Any]:
    device, processor = get_accelerator().device, platform.processor() or platform.machine()
    with suppress(OSError, StopIteration):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        processor = next(line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    hardware = {
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
        "processor": processor,
        "cores": os.cpu_count(),
        "threads": torch.get_num_threads(),
    }
    return {
        "versions": {"python": platform.python_version()} | {name: version(name) for name in _LIBRARIES},
        "hardware": hardware,
    }
