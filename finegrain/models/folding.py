"""Folding each batch norm into the convolution before it, for inference."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d
from torch.nn.utils import fuse_conv_bn_weights

from finegrain.models.patching import agree, replaced, watching


@contextmanager
def batch_norm_folded(module: nn.Module, sample: Tensor) -> Iterator[None]:
    """The module must be in eval mode. If the folded one answers otherwise on `sample`, it stays as it is."""
    with replaced(_folded_forwards(module, sample)):
        yield


@torch.no_grad()
def _folded_forwards(module: nn.Module, sample: Tensor) -> dict[nn.Module, Callable[..., Any]]:
    # Subclasses are left alone, as they compute something else.
    norms = [layer for layer in module.modules() if type(layer) is nn.BatchNorm2d and layer.track_running_stats]
    convs = [layer for layer in module.modules() if type(layer) is nn.Conv2d and layer.padding_mode == "zeros"]
    if not norms or sample.ndim != 4:
        return {}
    last: list[Any] = [None, None]
    forwards: dict[nn.Module, Callable[..., Any]] = {}

    def record(layer: Any, inputs: Any, output: Tensor) -> None:
        if isinstance(layer, nn.Conv2d):
            last[:] = layer, output
        elif inputs and inputs[0] is last[1] and layer not in forwards:
            forwards.update({last[0]: _fused(last[0], layer), layer: lambda values: values})

    with watching([*convs, *norms], record):
        expected = _tensors(module(sample))
    with replaced(forwards):
        return forwards if all(map(agree, _tensors(module(sample)), expected)) else {}


def _fused(conv: nn.Conv2d, norm: Any) -> Callable[[Tensor], Tensor]:
    statistics = norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
    weight, bias = fuse_conv_bn_weights(conv.weight, conv.bias, *statistics)
    geometry: dict[str, Any] = {name: getattr(conv, name) for name in ("stride", "padding", "dilation", "groups")}
    return partial(conv2d, weight=weight, bias=bias, **geometry)


def _tensors(outputs: Tensor | dict[str, Tensor]) -> list[Tensor]:
    return list(outputs.values()) if isinstance(outputs, dict) else [outputs]
