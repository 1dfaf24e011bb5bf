"""Fine-grained out-of-distribution detection for images.

The names in `__all__` are the public interface. Each is imported when it is first used.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from finegrain.files.errors import InputError, RunError
from finegrain.files.version import __version__

if TYPE_CHECKING:
    from finegrain.methods import register_method
    from finegrain.methods.base import Method
    from finegrain.pipeline.caching import cache
    from finegrain.pipeline.deploying import export, predict
    from finegrain.pipeline.evaluating import evaluate, evaluate_model
    from finegrain.pipeline.importing import metrics
    from finegrain.pipeline.reports import report
    from finegrain.pipeline.running import check, run, train
    from finegrain.pipeline.schemas import schema
    from finegrain.pipeline.shelves import list as list
    from finegrain.pipeline.splitting import load_dataset, load_split, split
    from finegrain.pipeline.starting import init
    from finegrain.scores import register_score
    from finegrain.scores.base import Score

_HOMES = {
    "methods": ["register_method"],
    "methods.base": ["Method"],
    "pipeline.caching": ["cache"],
    "pipeline.deploying": ["export", "predict"],
    "pipeline.evaluating": ["evaluate", "evaluate_model"],
    "pipeline.importing": ["metrics"],
    "pipeline.reports": ["report"],
    "pipeline.running": ["check", "run", "train"],
    "pipeline.schemas": ["schema"],
    "pipeline.shelves": ["list"],
    "pipeline.splitting": ["load_dataset", "load_split", "split"],
    "pipeline.starting": ["init"],
    "scores": ["register_score"],
    "scores.base": ["Score"],
}

# `list` is public too, but a star import would hide Python's own.
__all__ = [
    "InputError", "Method", "RunError", "Score", "__version__", "cache", "check", "evaluate", "evaluate_model",
    "export", "init", "load_dataset", "load_split", "metrics", "predict", "register_method", "register_score",
    "report", "run", "schema", "split", "train",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"finegrain.{home}"), name)
    raise AttributeError(f"module 'finegrain' has no attribute '{name}'")


def __dir__() -> Any:
    return [*__all__, "list"]
