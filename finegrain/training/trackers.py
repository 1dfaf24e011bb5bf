"""TensorBoard and its kin, through accelerate's trackers."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import pandas as pd
from accelerate import Accelerator
from accelerate.tracking import LOGGER_TYPE_TO_CLASS, get_available_trackers
from pydantic import AfterValidator

from finegrain.runtime.errors import suggest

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
    accelerator = Accelerator(log_with=list(names), project_dir=folder / "trackers")
    flat = {key: str(value) for key, value in pd.json_normalize(recipe).iloc[0].items()}
    labels = {"wandb": {"name": folder.name}, "mlflow": {"run_name": folder.name}}
    accelerator.init_trackers("finegrain", flat, labels)
    try:
        yield lambda values, epoch: accelerator.log(dict(values), step=epoch)
    finally:
        for tracker in accelerator.trackers:  # `end_training` would disband the processes too.
            tracker.finish()
