"""A plan's folder and its trained network: found there, or trained from where an earlier attempt stopped."""

import json
import os
import platform
import sys
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, cast

import pandas as pd
import torch

from finegrain.files.atomic import sweep, write_text
from finegrain.files.documents import write_document
from finegrain.files.errors import InputError, running_short
from finegrain.files.locations import cache_folder
from finegrain.files.locks import locked, using_cache
from finegrain.files.progress import log
from finegrain.files.stored import check_output, check_writable, read_info
from finegrain.files.tables import write_csv
from finegrain.files.version import __version__
from finegrain.measures.info import RunInfo
from finegrain.measures.results import HISTORY, RECIPE, WEIGHTS, Run
from finegrain.models import team
from finegrain.models.network import Classifier, Network
from finegrain.models.weights import read_tensor_info
from finegrain.pipeline.plan import Plan
from finegrain.splits.manifest import Split
from finegrain.training.checkpoints import Checkpoint
from finegrain.training.loop import train_network
from finegrain.training.saving import load_network, save_network
from finegrain.training.steps import precision_of
from finegrain.training.trackers import Record

CHECKPOINT = "checkpoint.safetensors"
_LIBRARIES = ("torch", "torchvision", "timm", "accelerate", "albumentations", "numpy", "pillow")


@contextmanager
def working_on(plan: Plan, folder: Path) -> Iterator[Run]:
    """The plan's run, started if need be. No other command works on it meanwhile."""
    with running_short(), using_cache(), team.working_together(), ExitStack() as stack:
        team.on_first(lambda: stack.enter_context(locked(folder)))
        team.on_first(lambda: _start(plan, folder))
        if not holds_run_of(plan, folder):
            raise InputError(
                f"{folder}: the processes see different folders or different images. Put the data, --out and "
                "FINEGRAIN_CACHE on a file system that all of them share."
            )
        run = Run(folder, cast(RunInfo, read_info(folder, "run")))
        run.split = plan.split
        yield run


def training_of(folder: Path) -> dict[str, Any]:
    """What the weights say of their training. Empty for format 1, and for a damaged file."""
    return (read_tensor_info(folder / WEIGHTS) or {}).get("training") or {}


def _info_in(folder: Path) -> dict[str, Any]:
    """`run.json`; or, if that is lost or cut, the key that the weights carry."""
    with suppress(OSError, ValueError):
        if isinstance(json.loads((folder / "run.json").read_bytes()), dict):
            return read_info(folder, "run")
    return {"training": key} if (key := training_of(folder).get("key")) else {}


def holds_run_of(plan: Plan, folder: Path) -> bool:
    info = _info_in(folder)
    if plan.recipe.train.precision == "fp32" and info.get("precision") == "bf16":
        return False
    if "training" in info or "fingerprint" not in info:
        return info.get("training") == plan.training_key
    if info["fingerprint"] != plan.split.fingerprint:
        with suppress(InputError):
            is_alike = Split.load(folder / "split").training_fingerprint == plan.split.training_fingerprint
            return is_alike and info["key"] == plan.released_key(info["fingerprint"])
    return bool(info["key"] == plan.released_key(plan.split.fingerprint))


def check_folder(plan: Plan | None, folder: Path) -> None:
    """Refuse a folder that holds anything but this plan's run."""
    check_writable(folder)
    if not _info_in(folder):
        check_output(folder, "run", "")
    elif plan and not holds_run_of(plan, folder):
        raise InputError(
            f"{folder}: this folder holds another run, made from other settings or images. "
            "Choose another --out, or delete the folder."
        )


def _start(plan: Plan, folder: Path) -> None:
    check_folder(plan, folder)
    sweep(folder)
    recipe = plan.recipe
    about = {
        "training": plan.training_key,
        "family": plan.family,
        "released_family": plan.released_family,
        "name": recipe.name,
        "method": recipe.method.name,
        "backbone": recipe.model.backbone,
        "pretrained": recipe.model.pretrained,
        "seed": recipe.seed,
        "chose_on_val": plan.chooses_on_val,
        "outliers": plan.pool and {"images": len(plan.pool.images), "dropped": plan.pool.dropped},
    }
    run = Run.start(folder, plan.split, {"key": _info_in(folder).get("key", plan.training_key)} | about)
    if not (folder / RECIPE).is_file() and not run.info["finished"]:
        write_document(folder / RECIPE, plan.resolved())


def has_weights(plan: Plan, folder: Path) -> bool:
    """Whole ones, and not those of another run."""
    return Run(folder, {}).is_whole(WEIGHTS) and training_of(folder).get("key", plan.training_key) == plan.training_key


def needs_init(plan: Plan, folder: Path) -> bool:
    return bool(plan.init) and not has_weights(plan, folder) and not Run(folder, {}).is_whole(CHECKPOINT)


def _load(plan: Plan, folder: Path) -> Network:
    return load_network(folder, plan.recipe.model, plan.recipe.method, plan.split.classes, plan.split.is_multi_label)


def trained(plan: Plan, run: Run, record: Record | None = None) -> Callable[[], Network]:
    """What gives the network. Weights that are there already are loaded only if they are needed."""
    load: Callable[[], Network] = cache(lambda: _load(plan, run.folder))
    if not team.on_first(lambda: has_weights(plan, run.folder)):
        team.on_first(lambda: _make_way(run))
        init = init_network(plan.init) if plan.init and needs_init(plan, run.folder) else None
        log.info("Training %s into %s", plan.recipe.name, run.folder)
        network, state = train_network(plan.job(), init, run.folder / CHECKPOINT, record)
        team.on_first(lambda: _store(plan, run, network, state))
        load = cache(lambda: network)
    team.on_first(lambda: _describe_training(plan, run))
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
    }
    training = {
        "key": plan.training_key,
        "id": uuid.uuid4().hex,
        "history": state.history,
        "run": about | environment(),
    }
    save_network(run.folder, network, training)


def _describe_training(plan: Plan, run: Run) -> None:
    (run.folder / CHECKPOINT).unlink(missing_ok=True)
    if training := training_of(run.folder):
        write_csv(run.folder / HISTORY, pd.DataFrame(training["history"]))
        run.update(**training["run"])
        run.note_text(HISTORY)
    elif HISTORY in run.damaged():
        log.warning("%s is lost, and only training again would bring it back.", run.folder / HISTORY)
        (run.folder / HISTORY).unlink(missing_ok=True)
        del run.info["chosen_epoch"]
    remember(plan, run.folder)


def _shelf(plan: Plan) -> Path:
    return cache_folder("inits") / __version__ / plan.training_key


def remember(plan: Plan, folder: Path) -> None:
    write_text(_shelf(plan).with_suffix(".path"), str(folder.resolve()))


def init_folder(plan: Plan) -> Path:
    """The run that trained it, if that is still there and whole. Otherwise its place in the cache."""
    for shelf in (_shelf(plan), cache_folder("inits") / "0.1.0" / plan.released_key(plan.split.fingerprint)):
        with suppress(OSError, InputError):
            earlier = Path(shelf.with_suffix(".path").read_text(encoding="utf-8"))
            if holds_run_of(plan, earlier) and has_weights(plan, earlier):
                return earlier
    return _shelf(plan)


def init_network(plan: Plan) -> Classifier:
    with team.working_together():
        folder = Path(team.on_first(lambda: str(init_folder(plan))))
    if has_weights(plan, folder):
        log.info("Starting from %s", folder)
        network = _load(plan, folder)
    else:
        with working_on(plan, folder) as run:
            network = trained(plan, run)()
    assert isinstance(network, Classifier)
    return network


def environment() -> dict[str, Any]:
    device, processor = team.device(), platform.processor() or platform.machine()
    with suppress(OSError, StopIteration):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        processor = next(line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    hardware = {
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
        "processor": processor,
        "cores": os.cpu_count(),
        "threads": torch.get_num_threads(),
        "processes": team.launched(),
    }
    libraries = [*_LIBRARIES, *["transformers"] * ("transformers" in sys.modules)]
    return {
        "versions": {"python": platform.python_version()} | {name: version(name) for name in libraries},
        "hardware": hardware,
    }
