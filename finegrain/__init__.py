"""Fine-grained out-of-distribution detection for images.

The names in `__all__` are the public interface. Each is imported when it is first used.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from finegrain._util.errors import InputError, RunError
from finegrain._util.version import __version__

if TYPE_CHECKING:
    from finegrain.api.cache import cache
    from finegrain.api.check import check
    from finegrain.api.count import count
    from finegrain.api.discover import discover
    from finegrain.api.evaluate import evaluate
    from finegrain.api.evaluate_model import evaluate_model
    from finegrain.api.export import export
    from finegrain.api.fit import fit
    from finegrain.api.init import init
    from finegrain.api.list import list as list
    from finegrain.api.metrics import metrics
    from finegrain.api.predict import predict
    from finegrain.api.report import report
    from finegrain.api.run import run
    from finegrain.api.schema import schema
    from finegrain.api.serve import serve
    from finegrain.api.sort import sort
    from finegrain.api.split import load_dataset, load_split, split
    from finegrain.api.suggest import suggest
    from finegrain.api.train import train
    from finegrain.api.upkeep import add, calibrate, edit
    from finegrain.data.sources import register_source
    from finegrain.data.sources.base import FileSource, Record
    from finegrain.detector.detector import Detector
    from finegrain.methods import register_method
    from finegrain.methods.base import Method
    from finegrain.scores import register_score
    from finegrain.scores.base import Score

_HOMES = {
    "methods": ["register_method"],
    "methods.base": ["Method"],
    "scores": ["register_score"],
    "scores.base": ["Score"],
    "detector.detector": ["Detector"],
    "data.sources": ["register_source"],
    "data.sources.base": ["FileSource", "Record"],
    "api.upkeep": ["add", "calibrate", "edit"],
    "api.split": ["load_dataset", "load_split"],
}
"""Any other function is in the file of `api` that has its name."""

# `list` is public too, but a star import would hide Python's own.
__all__ = [
    "Detector", "FileSource", "InputError", "Method", "Record", "RunError", "Score", "__version__", "add", "cache",
    "calibrate", "check", "count", "discover", "edit", "evaluate", "evaluate_model", "export", "fit", "init",
    "load_dataset", "load_split", "metrics", "predict", "register_method", "register_score", "register_source",
    "report", "run", "schema", "serve", "sort", "split", "suggest", "train",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    if name not in __dir__():
        raise AttributeError(f"module 'finegrain' has no attribute '{name}'")
    home = next((home for home, names in _HOMES.items() if name in names), f"api.{name}")
    return getattr(import_module(f"finegrain.{home}"), name)


def __dir__() -> Any:
    return [*__all__, "list"]
