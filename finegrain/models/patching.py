"""Watching a model's layers, and replacing what they compute, for a while."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

from torch import Tensor, nn


@contextmanager
def watching(layers: Iterable[nn.Module], record: Callable[[Any, Any, Any], None]) -> Iterator[None]:
    """`record` gets each layer that runs, with its inputs and its output."""
    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.register_forward_hook(record))
        yield


@contextmanager
def replaced(forwards: Mapping[nn.Module, Callable[..., Any]]) -> Iterator[None]:
    """The layers keep their weights, their names and their hooks."""
    earlier = {layer: vars(layer).get("forward") for layer in forwards}
    for layer, forward in forwards.items():
        vars(layer)["forward"] = forward
    try:
        yield
    finally:
        for layer, previous in earlier.items():
            del vars(layer)["forward"]
            vars(layer).update({"forward": previous} if previous else {})


def agree(found: Tensor, expected: Tensor) -> bool:
    """Whether a shortcut's result differs by no more than rounding."""
    return found.shape == expected.shape and bool(((found - expected).abs() <= 1e-4 * (expected.abs() + 1)).all())
