"""A plan's folder and its trained network: found there, or trained from where an earlier attempt stopped."""

import os
import platform
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from finegrain.files.atomic import sweep, write_text
from finegrain.files.documents import write_document
from finegrain.files.errors import InputError, running_short
from finegrain.files.locations import cache_folder
from finegrain.files.locks import locked
from finegrain.files.progress import log
from finegrain.files.stored import check_output, holds, read_info
from finegrain.files.tables import write_csv
from finegrain.files.version import __version__
from finegrain.measures.results import Run
from finegrain.models import team
from finegrain.models.network import Classifier, Network
from finegrain.pipeline.plan import Plan
from finegrain.training.checkpoints import Checkpoint
from finegrain.training.loop import train_network
from finegrain.training.saving import WEIGHTS, load_network, save_network
from finegrain.training.trackers import Record

CHECKPOINT = "checkpoint.safetensors"
_LIBRARIES = ("torch", "torchvision", "timm", "accelerate", "albumentations", "numpy", "pillow")


@contextmanager
def working_on(plan: Plan, folder: Path) -> Iterator[Run]:
    """The plan's run, started if need be. No other command works on it meanwhile."""
    with running_short(), team.working_together(), ExitStack() as stack:
        team.on_first(lambda: stack.enter_context(locked(folder)))
        team.on_first(lambda: _start(plan, folder))
        if not holds(folder, "run") or (info := read_info(folder, "run"))["key"] != plan.training_key:
            raise InputError(
                f"{folder}: the processes see different folders or different images. Put the data, --out and "
                "FINEGRAIN_CACHE on a file system that all of them share."
            )
        yield Run(folder, info)


def _start(plan: Plan, folder: Path) -> None:
    check_output(folder, "run", plan.training_key)
    sweep(folder)
    if holds(folder, "run") and holds(folder / "split", "split"):
        return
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
    Run.start(folder, plan.split, about | environment())
    write_document(folder / "recipe.yaml", plan.resolved())


def needs_init(plan: Plan, folder: Path) -> bool:
    return bool(plan.init) and not any((folder / name).is_file() for name in (WEIGHTS, CHECKPOINT))


def _load(plan: Plan, folder: Path) -> Network:
    return load_network(folder, plan.recipe.model, plan.recipe.method, plan.split.classes, plan.split.is_multi_label)


def trained(plan: Plan, run: Run, record: Record | None = None) -> Network:
    def store(state: Checkpoint) -> None:
        write_csv(run.folder / "history.csv", pd.DataFrame(state.history))
        seconds = round(sum(epoch["seconds"] for epoch in state.history), 1)
        run.update(chosen_epoch=state.chosen_epoch, seconds=seconds, network=network.describe())
        save_network(run.folder, network)

    if (run.folder / WEIGHTS).is_file():
        network = _load(plan, run.folder)
    else:
        init = init_network(plan.init) if plan.init and needs_init(plan, run.folder) else None
        log.info("Training %s into %s", plan.recipe.name, run.folder)
        network, state = train_network(plan.job(), init, run.folder / CHECKPOINT, record)
        team.on_first(lambda: store(state))
    team.on_first(lambda: (run.folder / CHECKPOINT).unlink(missing_ok=True))
    team.on_first(lambda: remember(plan, run.folder))
    return network


def _shelf(plan: Plan) -> Path:
    return cache_folder("inits") / __version__ / plan.training_key


def remember(plan: Plan, folder: Path) -> None:
    write_text(_shelf(plan).with_suffix(".path"), str(folder.resolve()))


def init_folder(plan: Plan) -> Path:
    """The run that trained it, if that is still there. Otherwise its place in the cache."""
    with suppress(OSError, InputError):
        earlier = Path(_shelf(plan).with_suffix(".path").read_text(encoding="utf-8"))
        if read_info(earlier, "run").get("key") == plan.training_key and (earlier / WEIGHTS).is_file():
            return earlier
    return _shelf(plan)


def init_network(plan: Plan) -> Classifier:
    with team.working_together():
        folder = Path(team.on_first(lambda: str(init_folder(plan))))
    if (folder / WEIGHTS).is_file():
        log.info("Starting from %s", folder)
        network = _load(plan, folder)
    else:
        with working_on(plan, folder) as run:
            network = trained(plan, run)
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
    return {
        "versions": {"python": platform.python_version()} | {name: version(name) for name in _LIBRARIES},
        "hardware": hardware,
    }
