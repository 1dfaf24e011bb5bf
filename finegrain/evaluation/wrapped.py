"""A user's own module, as a network."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from finegrain.compute.patching import watching
from finegrain.files.pictures import Size
from finegrain.models.backbones.base import Normalise
from finegrain.models.network import Network
from finegrain.runtime.errors import InputError


class Wrapped(Network):
    """The features are the input of the linear layer that gives the logits, if there is such a layer."""

    def __init__(self, module: nn.Module, normalise: Normalise, order: Sequence[int], size: Size) -> None:
        super().__init__()
        self.module, self.order, self.num_classes = module, list(order), len(order)
        self.normalise = normalise.to(self.device)
        self._heads: list[Any] = [layer for layer in module.modules() if isinstance(layer, nn.Linear)]
        images = torch.rand(2, 3, *size, generator=torch.Generator().manual_seed(0)).to(self.device)
        try:
            with torch.no_grad():
                logits, calls = self.eval()._run(images)
        except (RuntimeError, AssertionError, TypeError) as error:
            raise InputError(f"model: it fails on images of {size} ({error}). Check `image_size`.") from error
        if not isinstance(logits, Tensor) or logits.shape != (2, len(order)):
            shape = tuple(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
            raise InputError(
                f"model: for 2 images it returns {shape}, not logits for the split's {len(order)} known classes. "
                "Train it on this split: a model that knows a held-out class cannot be tested on it."
            )
        if logits.min() >= 0 and torch.allclose(logits.sum(dim=1).float().cpu(), torch.ones(2)):
            raise InputError("model: it returns probabilities. Leave out its last softmax, so that it returns logits.")
        self._heads = [layer for layer, _, output in calls if torch.equal(output, logits)][-1:]

    def _run(self, images: Tensor) -> tuple[Any, list[tuple[nn.Module, Tensor, Tensor]]]:
        calls = []

        def record(layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
            calls.append((layer, inputs[0], output.clone()))

        with watching(self._heads, record):
            result = self.module(self.normalise(images).contiguous())
        return getattr(result, "logits", result), calls

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        logits, calls = self._run(images)
        return {"logits": logits[:, self.order]} | ({"features": calls[-1][1]} if calls else {})

    def linear_map(self) -> tuple[Tensor, Tensor] | None:
        if not self._heads:
            return None
        weight, bias = self._heads[0].weight.detach().double(), self._heads[0].bias
        return weight[self.order], weight.new_zeros(len(weight)) if bias is None else bias.detach().double()[self.order]
