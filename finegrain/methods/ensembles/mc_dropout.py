import sys
from typing import Annotated, Any

import torch
from pydantic import Field, NonNegativeInt
from torch import Tensor, nn
from torch.nn.functional import dropout

from finegrain.methods.base import Baseline
from finegrain.models.backbones.base import Backbone
from finegrain.models.build import Blueprint
from finegrain.models.heads.linear import Classifier
from finegrain.models.network import Network


class ChannelDropout(nn.Module):
    """Outside training each pass has its own fixed mask, so an image's answer does not depend on its batch."""

    masks: Tensor

    def __init__(self, channels: int, rate: float, passes: int) -> None:
        super().__init__()
        self.rate, self.current = rate, 0
        self.register_buffer("masks", dropout(torch.ones(passes, channels), rate))

    def forward(self, values: Tensor) -> Tensor:
        channels = self.masks.shape[1]
        mask = (
            dropout(values.new_ones(len(values), channels), self.rate)
            if self.training
            else self.masks[self.current, None]
        )
        if values.ndim == 4 and values.shape[1] == channels:
            return values * mask[:, :, None, None]
        return values * mask.reshape(-1, *[1] * (values.ndim - 2), channels)

    def after(self, module: nn.Module, inputs: Any, output: Tensor) -> Tensor:
        return self.forward(output)


class DropoutClassifier(Network):
    """Dropout before the head, and before so many of the backbone's last stages."""

    def __init__(self, classifier: Classifier, rate: float, passes: int, stages: int) -> None:
        super().__init__()
        self.num_classes, self.passes = classifier.num_classes, passes
        self.backbone, self.head = classifier.backbone, classifier.head
        self.last = ChannelDropout(self.backbone.width, rate, passes)
        self.inner = nn.ModuleList()
        for stage, channels in _trained_stages(self.backbone)[-stages - 1 : -1]:
            self.inner.append(layer := ChannelDropout(channels, rate, passes))
            stage.register_forward_hook(layer.after)
        self.takes_features = not self.inner

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        shared = None if self.inner else self.backbone(images)
        logits, features = [], []
        for current in range(1 if self.training else self.passes):
            for layer in (*self.inner, self.last):
                layer.current = current
            features.append(self.backbone(images) if shared is None else shared)
            logits.append(self.head.linear(self.last(self.head.standardise(features[-1]))))
        members = torch.stack(logits, dim=1)
        return {
            "logits": self.task.mean_of(members, "probabilities"),
            "features": torch.stack(features).mean(dim=0),
            "members": members,
        }

    def architecture(self) -> dict[str, Any]:
        return super().architecture() | {"dropout_stages": len(self.inner)}

    def linear_map(self) -> tuple[Tensor, Tensor]:
        """Of the logits with the last dropout off."""
        return self.head.linear_map()


def _trained_stages(backbone: Backbone) -> list[tuple[nn.Module, int]]:
    """Those that timm lists. Other backbones get dropout before the head alone."""
    listed, modules = getattr(backbone.net, "feature_info", []), dict(backbone.net.named_modules())
    stages = [(modules[info["module"]], info["num_chs"]) for info in listed if info["module"] in modules]
    return [(stage, width) for stage, width in stages if any(p.requires_grad for p in stage.parameters())]


class MonteCarloDropout(Baseline):
    """Train with dropout, and predict from several passes with it on.

    Gal and Ghahramani, 2016, arXiv:1506.02142.
    """

    name: str = "mc_dropout"
    rate: Annotated[float, Field(ge=0, lt=1)] = 0.1
    passes: Annotated[int, Field(ge=2)] = 10
    stages: NonNegativeInt = 0
    """How many of the backbone's last stages drop channels of their input too. Each slows the learning."""

    default_scores = ("msp", "entropy", "mutual_information")
    heads = ("linear",)
    is_convex_on_features = False

    def build(self, blueprint: Blueprint) -> DropoutClassifier:
        # Format 1 has dropout after every stage.
        stages = blueprint.stored.get("dropout_stages", sys.maxsize) if blueprint.stored else self.stages
        return DropoutClassifier(blueprint.classifier(), self.rate, self.passes, stages)
