"""Which run a folder holds, and where the run that another starts from lies."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from finegrain._util import distributed
from finegrain._util.errors import InputError, running_short
from finegrain._util.io import sweep, write_text
from finegrain._util.locks import locked, using_cache
from finegrain._util.outputs import WEIGHTS, check_output, check_writable, read_info
from finegrain._util.paths import cache_folder
from finegrain._util.plugins import plugins_of
from finegrain._util.tensors import read_tensor_info
from finegrain._util.version import __version__
from finegrain._util.yaml import write_document
from finegrain.study.plan.plan import Plan
from finegrain.study.results.run import RECIPE, Run

CHECKPOINT = "checkpoint.safetensors"


@contextmanager
def working_on(plan: Plan, folder: Path) -> Iterator[Run]:
    """The plan's run, started if need be. No other command works on it meanwhile."""
    with running_short(), using_cache(), distributed.working_together(), ExitStack() as stack:
        distributed.on_main_process(lambda: stack.enter_context(locked(folder)))
        distributed.on_main_process(lambda: _start(plan, folder))
        if not holds_run_of(plan, folder):
            raise InputError(
                f"{folder}: the processes see different folders or different images. Put the data, --out and "
                "FINEGRAIN_CACHE on a file system that all of them share."
            )
        run = Run.read(folder)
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
    return info.get("training") == plan.training_key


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
        "name": recipe.name,
        "method": recipe.method.name,
        "backbone": " + ".join(recipe.model.names),
        "pretrained": recipe.model.pretrained,
        "seed": recipe.seed,
        "point": plan.point,
        "init": plan.init and plan.init.family,
        "report": recipe.report.model_dump(mode="json", exclude_defaults=True),
        "plugins": plugins_of(
            [recipe.method, recipe.detector.novel, recipe.detector.foreign, *plan.split.sources.values()]
        ),
        "saw_unlabelled": plan.saw_unlabelled,
        "chose_on_val": plan.chooses_on_val,
        "outliers": plan.pool and {"images": len(plan.pool.images), "dropped": plan.pool.dropped},
    }
    run = Run.start(folder, plan.split, {"key": _info_in(folder).get("key", plan.training_key)} | about)
    if not (folder / RECIPE).is_file() and not run.info["finished"]:
        write_document(folder / RECIPE, plan.resolved())


def has_weights(plan: Plan, folder: Path) -> bool:
    """Whole ones, and not those of another run."""
    return Run(folder, {}).is_whole(WEIGHTS) and training_of(folder).get("key", plan.training_key) == plan.training_key


def _shelf(plan: Plan) -> Path:
    return cache_folder("inits") / __version__ / plan.training_key


def remember(plan: Plan, folder: Path) -> None:
    write_text(_shelf(plan).with_suffix(".path"), str(folder.resolve()))


def init_folder(plan: Plan) -> Path:
    """The run that trained it, if that is still there and whole. Otherwise its place in the cache."""
    with suppress(OSError, InputError):
        earlier = Path(_shelf(plan).with_suffix(".path").read_text(encoding="utf-8"))
        if holds_run_of(plan, earlier) and has_weights(plan, earlier):
            return earlier
    return _shelf(plan)


def needs_init(plan: Plan, folder: Path) -> bool:
    return bool(plan.init) and not has_weights(plan, folder) and not Run(folder, {}).is_whole(CHECKPOINT)
