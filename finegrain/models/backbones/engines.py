"""Running a frozen backbone in cheaper arithmetic. No image's features depend on the others in its batch."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from finegrain._util.devices import batch_size_for

Engine = Callable[[Tensor], Tensor]


def has_bf16(device: torch.device) -> bool:
    """In hardware. Emulated, it is slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported() and torch.backends.mkldnn.is_available()


def arithmetic(asked: str, device: torch.device) -> str:
    """What `model.inference` comes to here. bf16 only rounds fp32, which therefore stands in for it."""
    return asked if asked in ("fp32", "int8") else "bf16" if has_bf16(device) else "fp32"


def fixed_copy(net: nn.Module) -> nn.Module:
    """A copy for one size of image, which shares the weights until they are replaced."""
    twin = copy.deepcopy(net, {id(weight): nn.Parameter(weight.data, False) for weight in net.parameters()}).eval()
    for module in twin.modules():
        if callable(resample := getattr(module, "interpolate_pos_encoding", None)):
            vars(module)["interpolate_pos_encoding"] = _once(resample)
    return twin


def _once(resample: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """transformers resamples its position embeddings on every call."""
    kept: list[Tensor] = []

    def remembered(*arguments: Any) -> Tensor:
        if not kept and torch.compiler.is_compiling():
            return resample(*arguments)
        if not kept:
            kept.append(resample(*arguments))
        return kept[0]

    return remembered


def bf16_engine(net: nn.Module) -> Engine:
    """Products are in bf16. Sums along the residual path and normalisation stay in fp32."""
    twin = fixed_copy(net)
    for layer in twin.modules():
        if isinstance(layer, nn.Linear | nn.Conv2d) and not getattr(layer, "eps", None):
            layer.bfloat16()

    def run(images: Tensor) -> Tensor:
        with torch.autocast(images.device.type, torch.bfloat16):
            return twin(images).float()

    return in_even_batches(run)


def in_even_batches(work: Engine) -> Engine:
    """Kernels round differently at another batch size, and coarse arithmetic magnifies that. So there is one size."""

    def run(images: Tensor) -> Tensor:
        count = 1 if images.is_cpu else batch_size_for(images.shape[2:], images.device)
        filled = torch.cat([images, images.new_zeros(-len(images) % count, *images.shape[1:])])
        return torch.cat([work(part) for part in filled.split(count)])[: len(images)]

    return run
