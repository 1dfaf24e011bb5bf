"""What every model can do."""

from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from finegrain.config.lineage import Lineage
from finegrain.models.backbones.base import Backbone
from finegrain.models.outputs import Outputs
from finegrain.models.task import Softmax, task_of


class Network(nn.Module):
    """Images from 0 to 1 in, `Outputs` out."""

    num_classes: int
    classes: Sequence[Lineage] = ()
    is_multi_label = False
    takes_features = True
    """Whether `backbone`'s output may be passed in place of the images."""

    def __call__(self, *arguments: Any, **options: Any) -> Outputs:
        return Outputs(super().__call__(*arguments, **options))

    @property
    def device(self) -> torch.device:
        return next(chain(self.parameters(), self.buffers()), torch.empty(0)).device

    @property
    def task(self) -> Softmax:
        return task_of(self.is_multi_label)

    def parameter_sizes(self) -> dict[str, int]:
        return {name: parameter.numel() for name, parameter in self.named_parameters()}

    def criterion(self, logits: Tensor, targets: Tensor) -> Tensor:
        return self.task.loss(logits, targets)

    def known_losses(self, images: Tensor, targets: Tensor) -> dict[str, Tensor]:
        return {"known": self.criterion(self(images).logits, targets)}

    def start(self, train: Callable[[], Outputs], labels: Tensor) -> None:
        """Called before training. `train` runs the network over the training images."""

    def constrain(self, is_first: bool) -> None:
        """Called before the first step, and after each one."""

    def finish(self, train: Callable[[], Outputs], val: Callable[[], Outputs], val_labels: Tensor) -> None:
        """Called after training. `train` and `val` run the network over those images."""

    def frozen_trunk(self) -> Backbone | None:
        """The frozen backbone that every output goes through, if any. Its features can stand in for images."""
        backbone = getattr(self, "backbone", None)
        return backbone if isinstance(backbone, Backbone) and backbone.is_frozen else None

    def infer(self, inputs: Tensor) -> Outputs:
        """The outputs with no gradient, and with a frozen backbone in the arithmetic of `model.inference`."""
        with torch.no_grad():
            trunk = self.frozen_trunk()
            return self(trunk.frozen_part(inputs) if trunk and inputs.ndim == 4 else inputs)

    def linear_map(self) -> tuple[Tensor, Tensor] | None:
        """W and b, on the CPU, if logits = W features + b."""
        return None

    def architecture(self) -> dict[str, Any]:
        """What `Method.build` needs, beside the recipe, to make this network again."""
        backbone = next((module for module in self.modules() if isinstance(module, Backbone)), None)
        if backbone is None:
            return {"backbone": {}}
        return {"backbone": backbone.architecture(), "inference": backbone.arithmetic}

    def describe(self) -> dict[str, Any]:
        """What the report shows of the structure that training arrived at."""
        return {}
