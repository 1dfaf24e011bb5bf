"""Whether a folder holds a plan's run, and taking it over."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from finegrain.compute import distributed
from finegrain.compute.tensor_files import read_tensor_info
from finegrain.files.folders import check_output, check_writable, read_info
from finegrain.files.yaml import write_document
from finegrain.planning.plan import Plan
from finegrain.runs.run import RECIPE, WEIGHTS, Run
from finegrain.runtime.atomic import sweep
from finegrain.runtime.errors import InputError, running_short
from finegrain.runtime.locks import locked, using_cache
from finegrain.runtime.plugins import plugins_of
from finegrain.splits.manifest import Split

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
        "backbone": " + ".join(recipe.model.names),
        "pretrained": recipe.model.pretrained,
        "seed": recipe.seed,
        "point": plan.point,
        "init": plan.init and plan.init.family,
        "report": recipe.report.model_dump(mode="json", exclude_defaults=True),
        "plugins": plugins_of(
            [recipe.method, recipe.detector.novel, recipe.detector.foreign, *plan.split.sources.values()]
        ),
        "chose_on_val": plan.chooses_on_val,
        "outliers": plan.pool and {"images": len(plan.pool.images), "dropped": plan.pool.dropped},
    }
    run = Run.start(folder, plan.split, {"key": _info_in(folder).get("key", plan.training_key)} | about)
    if not (folder / RECIPE).is_file() and not run.info["finished"]:
        write_document(folder / RECIPE, plan.resolved())


def has_weights(plan: Plan, folder: Path) -> bool:
    """Whole ones, and not those of another run."""
    return Run(folder, {}).is_whole(WEIGHTS) and training_of(folder).get("key", plan.training_key) == plan.training_key
