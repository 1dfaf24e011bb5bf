"""A user's own module, as a network."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from finegrain._util.errors import InputError
from finegrain.data.decode import Size
from finegrain.models.backbones.base import Normalise
from finegrain.models.network import Network
from finegrain.models.patching import watching
from finegrain.study.evaluate.scorer import (
    affine_match,
    as_vectors,
    layer_map,
    named_module,
    outputs_of_layer,
    squashed_kind,
    tensors_in,
)

Features = str | Callable[[Tensor], Tensor] | None
"""The name of the module whose output they are, or what makes them of the model's input."""

_PROBES = 8
_NO_CALL: tuple[Any, Any, Any] = (None, None, None)
_USUAL_SIZES = (224, 256, 299, 384, 448, 512, 518, 28, 32, 64, 96, 128)
_LUMA = (0.299, 0.587, 0.114)


class Wrapped(Network):
    """Unless told otherwise, the features are the input of the last layer that has one output per class."""

    def __init__(
        self,
        module: nn.Module,
        mean: Sequence[float],
        std: Sequence[float],
        order: Sequence[int],
        size: Size,
        features: Features = None,
    ) -> None:
        super().__init__()
        self.module, self.order, self.num_classes = module, list(order), len(order)
        first = next((layer for layer in module.modules() if isinstance(layer, nn.Conv2d)), None)
        self.is_grey = first.in_channels == 1 if first else np.size(mean) == 1
        self.dtype = next((weight.dtype for weight in module.parameters() if weight.is_floating_point()), torch.float32)
        self.normalise = Normalise(
            *(np.mean(statistic).item() if self.is_grey else statistic for statistic in (mean, std))
        ).to(self.device)
        self._features = [features] if callable(features) else []  # In a list, a module is not taken for a part.
        self._named = [named_module(module, features)] if isinstance(features, str) else []
        self._heads: list[Any] = [layer for layer in module.modules() if outputs_of_layer(layer) == len(order)]
        self._place = 0
        self._linear: tuple[Tensor, Tensor] | None = None
        self.eval()._probe(size)

    def _input(self, images: Tensor) -> Tensor:
        if not self.is_grey:
            return self.normalise(images).to(self.dtype).contiguous()
        grey = (images * images.new_tensor(_LUMA).view(1, 3, 1, 1)).sum(dim=1, keepdim=True)
        return self.normalise(grey.expand_as(images))[:, :1].to(self.dtype).contiguous()

    def _run(self, images: Tensor) -> tuple[list[Tensor], list[tuple[nn.Module, Any, Any]]]:
        """The tensors that the model returns, and each watched layer with its input and its output."""
        calls = []

        def record(layer: nn.Module, inputs: tuple[Any, ...], output: Any) -> None:
            calls.append((layer, next(iter(inputs), None), tensors_in(output)[0].clone()))

        # Compiled code passes hooks by.
        with watching([*self._heads, *self._named], record), torch.compiler.set_stance("force_eager"):
            return tensors_in(self.module(self._input(images))), calls

    @torch.no_grad()
    def _probe(self, size: Size) -> None:
        images = self._noise(size)
        try:
            results, calls = self._run(images)
        except Exception as error:  # A user's model may raise anything.
            raise InputError(self._failure(size, error)) from error
        fitting = [
            place
            for place, candidate in enumerate(results)
            if candidate.flatten().shape == (_PROBES * self.num_classes,) and len(candidate) == _PROBES
        ]
        if not fitting:
            shapes = [tuple(candidate.shape) for candidate in results]
            is_other_task = any(len(shape) == 2 for shape in shapes)
            fix = "Train it on this split: a model that knows a held-out class cannot be tested on it."
            raise InputError(
                f"model: for {_PROBES} images it returns {shapes[0] if len(shapes) == 1 else shapes or 'no tensor'}, "
                f"not logits for the split's {self.num_classes} known classes. "
                f"{fix if is_other_task else 'Wrap it so that it does.'}"
            )
        layer, given, made = next((call for call in reversed(calls) if call[0] in self._heads), _NO_CALL)
        self._heads = [layer] if layer else []
        matches = {place: affine_match(as_vectors(made), results[place]) if layer else None for place in fitting}
        kinds = {
            place: None if matches[place] else squashed_kind(results[place].flatten(1).float(), made)
            for place in fitting
        }
        self._place = min(fitting, key=lambda place: kinds[place] is not None)
        if kind := kinds[self._place]:
            raise InputError(f"model: it returns {kind[0]}. Leave out its last {kind[1]}, so that it returns logits.")
        if self._named and not any(call[0] in self._named for call in calls):
            raise InputError("features: the model never runs that module. Name one that it does.")
        try:
            features = self(images).get("features")
        except Exception as error:  # So may a user's function.
            raise InputError(f"features: it fails on a batch of the model's inputs ({error!r}). Correct it.") from error
        if features is not None and (features.ndim != 2 or len(features) != _PROBES):
            raise InputError(f"features: for {_PROBES} images it gives {tuple(features.shape)}. Give one vector each.")
        match = matches[self._place]
        if (
            match
            and features is not None
            and isinstance(getattr(layer, "weight", None), Tensor)
            and torch.equal(features, as_vectors(given))
        ):
            self._linear = layer_map(layer, *match)

    def _noise(self, size: Size) -> Tensor:
        """Blotches of unlike colours, since a model answers all fine noise alike."""
        coarse = torch.rand(_PROBES, 3, 2, 2, generator=torch.Generator().manual_seed(0))
        return interpolate(coarse, size).to(self.device)

    def _failure(self, size: Size, error: Exception) -> str:
        reason = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:200]}"
        for side in _USUAL_SIZES:
            with suppress(Exception):
                self._run(self._noise((side, side))[:2])
                return f"model: it fails on {size} ({reason}), and takes {side} x {side}. Pass that `image_size`."
        shape = f"N x {1 if self.is_grey else 3} x {size[0]} x {size[1]}"
        return f"model: it fails on a batch of {shape} in {self.dtype} ({reason}). Wrap it so that it takes one."

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        results, calls = self._run(images)
        outputs = {"logits": results[self._place].flatten(1).float()[:, self.order]}
        if self._features:
            return outputs | {"features": as_vectors(tensors_in(self._features[0](self._input(images)))[0])}
        found = [
            made if self._named else given for layer, given, made in calls if layer in (self._named or self._heads)
        ]
        return outputs | ({"features": as_vectors(found[-1])} if found else {})

    def linear_map(self) -> tuple[Tensor, Tensor] | None:
        return self._linear and (self._linear[0][self.order], self._linear[1][self.order])
