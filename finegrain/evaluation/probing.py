"""Finding out what a user's own module returns, and where its head is."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid

from finegrain.runtime.errors import InputError, suggest
from finegrain.scores.base import unit_length


def named_module(model: nn.Module, name: str) -> nn.Module:
    modules = {path.replace("_orig_mod.", ""): module for path, module in model.named_modules() if path}
    if name.replace("_orig_mod.", "") not in modules:
        raise InputError(f"features: the model has no module '{name}'. {suggest(name, modules)}")
    return modules[name.replace("_orig_mod.", "")]


def outputs_of_layer(layer: Any) -> int | None:
    """Of a linear layer or a 1 x 1 convolution, also a quantised one."""
    if isinstance(layer, torch.jit.ScriptModule):
        return None
    return (
        layer.out_channels
        if getattr(layer, "kernel_size", None) == (1, 1) and hasattr(layer, "out_channels")
        else getattr(layer, "out_features", None)
    )


def tensors_in(result: Any) -> list[Tensor]:
    """Those that a model returned, with any that is called `logits` alone."""
    result = getattr(result, "logits", result)
    if isinstance(result, Mapping):
        result = result["logits"] if "logits" in result else list(result.values())
    if isinstance(result, Tensor):
        return [result.dequantize() if result.is_quantized else result]
    return [tensor for part in result for tensor in tensors_in(part)] if isinstance(result, list | tuple) else []


def as_vectors(values: Tensor) -> Tensor:
    """The mean of a map or of tokens."""
    values = (values.dequantize() if values.is_quantized else values).float()
    return values.mean(dim=(2, 3)) if values.ndim == 4 else values.mean(dim=1) if values.ndim == 3 else values


def affine_match(made: Tensor, result: Tensor) -> tuple[Tensor, Tensor, Tensor] | None:
    """Columns, one factor and offsets that turn a layer's output into the result, as a temperature does."""
    tolerance = max(1e-4, 8 * torch.finfo(result.dtype).eps) if result.is_floating_point() else 0
    made, result = made.cpu().double(), result.flatten(1).cpu().double()
    a, b = made - made.mean(dim=0), result - result.mean(dim=0)
    if made.shape != result.shape:
        return None
    for columns in (torch.arange(made.shape[1]), (unit_length(b.T) @ unit_length(a.T).T).argmax(dim=1)):
        factor = (a[:, columns] * b).sum() / a.square().sum() if a.any() else torch.tensor(1.0).double()
        offsets = (result - factor * made[:, columns]).mean(dim=0)
        is_squashed = (
            (result >= 0).all() and (result <= 1).all() and not torch.allclose(offsets, 0 * offsets, atol=tolerance)
        )
        if (
            (factor * a[:, columns] - b).abs().max() <= tolerance * result.abs().max()
            and not is_squashed
            and result.logsumexp(dim=1).abs().max() > 0.03
        ):
            return columns, factor, offsets * (offsets.abs() > tolerance * result.abs().max())
    return None


def layer_map(layer: Any, columns: Tensor, factor: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor]:
    weight = layer.weight.detach().cpu().double().flatten(1)
    bias = weight.new_zeros(len(weight)) if layer.bias is None else layer.bias.detach().cpu().double()
    return factor * weight[columns], factor * bias[columns] + offsets


def squashed_kind(values: Tensor, made: Tensor | None) -> tuple[str, str] | None:
    """What a model's outputs are if they are no logits, and the function that made them so."""
    is_share = bool(values.min() >= 0 and values.max() <= 1)
    if is_share and (values.sum(dim=1) - 1).abs().max() < 0.03:
        return "probabilities", "softmax"
    if values.max() <= 0 and values.logsumexp(dim=1).abs().max() < 0.03:
        return "log-probabilities", "log_softmax"
    if (
        made is not None
        and as_vectors(made).shape == values.shape
        and torch.allclose(logsigmoid(as_vectors(made)), values, atol=0.03)
    ):
        return "log-probabilities", "logsigmoid"
    return ("probabilities", "sigmoid") if is_share else None
