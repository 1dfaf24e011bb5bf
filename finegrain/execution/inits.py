"""Finding the run that another starts from."""

from contextlib import suppress
from pathlib import Path

from finegrain.execution.run_folder import CHECKPOINT, has_weights, holds_run_of
from finegrain.planning.plan import Plan
from finegrain.runs.run import Run
from finegrain.runtime.atomic import write_text
from finegrain.runtime.errors import InputError
from finegrain.runtime.paths import cache_folder
from finegrain.runtime.version import __version__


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


def needs_init(plan: Plan, folder: Path) -> bool:
    return bool(plan.init) and not has_weights(plan, folder) and not Run(folder, {}).is_whole(CHECKPOINT)
