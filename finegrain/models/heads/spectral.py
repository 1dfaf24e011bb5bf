"""A bound on the spectral norm of every trained linear layer and convolution."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, normalize

from finegrain.models.patching import watching

_FIRST_ITERATIONS = 30


class OperatorNorm(nn.Module):
    """Estimates a layer's norm by power iteration.

    A convolution's is that of the whole operator at its input's size, which the reshaped kernel's understates.
    """

    direction: Tensor

    def __init__(self, input_shape: tuple[int, ...]) -> None:
        super().__init__()
        self.register_buffer("direction", torch.randn(1, *input_shape))

    @torch.no_grad()
    def forward(self, layer: Any, iterations: int = 1) -> Tensor:
        weight = layer.weight.detach()
        for _ in range(iterations):
            with torch.enable_grad():
                unit = normalize(self.direction.flatten(), dim=0).view_as(self.direction).requires_grad_()
                if isinstance(layer, nn.Linear):
                    image = unit @ weight.T
                else:
                    image = conv2d(unit, weight, None, layer.stride, layer.padding, layer.dilation, layer.groups)
                (back,) = torch.autograd.grad(image, unit, image.detach())
            self.direction.copy_(torch.where(back.any(), back, self.direction))  # A layer may start at zero.
        return torch.linalg.vector_norm(image)


class SpectralBound(nn.Module):
    """Rescales weights after each step, so a prediction costs nothing more."""

    def __init__(self, backbone: nn.Module, size: tuple[int, int], bound: float) -> None:
        super().__init__()
        shapes: dict[nn.Module, tuple[int, ...]] = {}
        trained = [m for m in backbone.modules() if isinstance(m, nn.Linear | nn.Conv2d) and m.weight.requires_grad]

        outputs: dict[nn.Module, Tensor] = {}
        self.batch_norms: dict[nn.Module, Any] = {}

        def record(layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
            if isinstance(layer, nn.BatchNorm2d):
                self.batch_norms |= {before: layer for before, given in outputs.items() if given is inputs[0]}
            else:
                shapes[layer], outputs[layer] = (
                    tuple(inputs[0].shape[-1 if isinstance(layer, nn.Linear) else -3 :]),
                    output,
                )

        watched = trained + [layer for layer in backbone.modules() if isinstance(layer, nn.BatchNorm2d)]
        with watching(watched, record), torch.no_grad():
            backbone.eval()(torch.zeros(1, 3, *size))
        self.bound, self.layers = bound, list(shapes)
        self.norms = nn.ModuleList(map(OperatorNorm, shapes.values()))

    @torch.no_grad()
    def enforce(self, is_first: bool = False) -> None:
        layer: Any
        for layer, norm in zip(self.layers, self.norms, strict=True):
            factor = (self.bound / norm(layer, _FIRST_ITERATIONS if is_first else 1)).clamp_max(1)
            layer.weight.mul_(factor)
            # Pretrained weights can shrink so far that running statistics would take epochs to catch up.
            if after := self.batch_norms.get(layer):
                bias = 0 if layer.bias is None else layer.bias
                after.running_mean.sub_(bias).mul_(factor).add_(bias)
                after.running_var.mul_(factor**2)
