"""TensorBoard and its kin, through accelerate's trackers."""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import pandas as pd
from accelerate.tracking import LOGGER_TYPE_TO_CLASS, get_available_trackers
from pydantic import AfterValidator

from finegrain._util import distributed
from finegrain._util.errors import suggest
from finegrain._util.io import write_json
from finegrain._util.parallel import is_main_process

Record = Callable[[Mapping[str, float], int], None]
"""Takes named values, and the epoch that they belong to."""


def _known(name: str) -> str:
    if name not in LOGGER_TYPE_TO_CLASS:
        raise ValueError(f"accelerate has no tracker '{name}'. {suggest(name, LOGGER_TYPE_TO_CLASS)}")
    return name


Tracker = Annotated[str, AfterValidator(_known)]


def missing_trackers(names: Sequence[str]) -> list[str]:
    """accelerate would pass over these in silence."""
    return [name for name in names if name not in map(str, get_available_trackers())]


@contextmanager
def tracking(names: Sequence[str], folder: Path, recipe: dict[str, Any]) -> Iterator[Record]:
    if not names:
        yield lambda values, epoch: None
        return
    accelerator = distributed.accelerator(log_with=list(names), project_dir=folder / "trackers")
    flat = {_label(key): str(value) for key, value in pd.json_normalize(recipe).iloc[0].items()}
    mark = folder / "trackers" / "ids.json"
    ids = json.loads(mark.read_text()) if mark.is_file() else {}
    labels = {
        "wandb": {"name": folder.name, "id": ids.get("wandb"), "resume": "allow"},
        "mlflow": {"run_name": folder.name, "run_id": ids.get("mlflow")},
    }
    # MLflow refuses a changed setting in a run that goes on.
    accelerator.init_trackers("finegrain", None if ids else flat, labels)
    for tracker in accelerator.trackers if is_main_process() else ():
        if tracker.name in labels:
            ids[tracker.name] = tracker.tracker.id if tracker.name == "wandb" else tracker.tracker.info.run_id
            write_json(mark, ids)
    try:
        yield lambda values, epoch: accelerator.log({_label(name): value for name, value in values.items()}, step=epoch)
    finally:
        for tracker in accelerator.trackers:  # `end_training` would disband the processes too.
            tracker.finish()


def _label(name: str) -> str:
    """MLflow takes few characters in a name, and no part of one that could pass for a path's `..`."""
    return re.sub(r"[^\w ./-]|(?<![^/])\.+(?![^/])", "_", name)[:240]
