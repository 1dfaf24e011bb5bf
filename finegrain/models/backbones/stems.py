"""The frozen part of a partly frozen backbone. Without augmentation, it need see each image only once."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from finegrain.models.patching import agree, replaced, watching

_MAX_VALUES_PER_PIXEL = 3
"""Beyond this, the output takes over four times the disk space of its image."""

Forward = Callable[[Tensor], Tensor]


class _ReachedError(Exception):
    """Carries the stem's output out of a forward pass."""


@dataclass
class Stem:
    last: nn.Module
    blanks: dict[nn.Module, Tensor]
    """For each frozen module, zeros in the shape of its output for one image."""
    image: Tensor

    @staticmethod
    @torch.no_grad()
    def of(forward: Forward, frozen: Sequence[nn.Module], sample: Tensor) -> "Stem | None":
        """None unless all that follows depends on the last frozen module's output alone, and that is small."""
        outputs: dict[nn.Module, Any] = {}
        with watching(frozen, lambda layer, _, output: outputs.update({layer: output})):
            expected = forward(sample)
        if frozen[-1] not in outputs or not all(isinstance(output, Tensor) for output in outputs.values()):
            return None
        blanks = {layer: torch.zeros_like(output[:1]) for layer, output in outputs.items()}
        stem = Stem(frozen[-1], blanks, torch.zeros_like(sample[:1]))
        with suppress(RuntimeError):
            is_small = stem.width <= _MAX_VALUES_PER_PIXEL * sample[0, 0].numel()
            if is_small and agree(stem.resume(forward, stem.run(forward, sample)), expected):
                return stem
        return None

    @property
    def width(self) -> int:
        return self.blanks[self.last].numel()

    def run(self, forward: Forward, images: Tensor) -> Tensor:
        """One flat row per image, with the channels last."""

        def stop(layer: nn.Module, inputs: Any, output: Tensor) -> None:
            raise _ReachedError(output)

        try:
            with watching([self.last], stop):
                forward(images)
        except _ReachedError as reached:
            return reached.args[0].movedim(1, -1).flatten(1)
        raise AssertionError

    def resume(self, forward: Forward, rows: Tensor) -> Tensor:
        def giving(output: Tensor) -> Callable[..., Tensor]:
            return lambda *_, **__: output

        def repeated(blank: Tensor) -> Tensor:
            return blank.expand(len(rows), *blank.shape[1:])

        stored = rows.unflatten(1, self.blanks[self.last].movedim(1, -1).shape[1:]).movedim(-1, 1).clone()
        outputs = {layer: repeated(blank) for layer, blank in self.blanks.items()} | {self.last: stored}
        with replaced({layer: giving(output) for layer, output in outputs.items()}):
            return forward(repeated(self.image))
