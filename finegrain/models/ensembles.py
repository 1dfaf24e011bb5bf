"""Networks that give several predictions for each image."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import dropout

from finegrain.models.backbones import Backbone
from finegrain.models.blueprint import Blueprint
from finegrain.models.heads import LinearHead, Standardise
from finegrain.models.network import MAX_WIDTH, Average, Classifier, Network, averaged


def side_by_side(features: Sequence[Tensor]) -> Tensor:
    """The features of as many members as a covariance can hold."""
    return torch.cat(list(features[: max(1, MAX_WIDTH // features[0].shape[1])]), dim=1)


class ShallowMember(nn.Module):
    """One residual MLP block and a head, on a frozen trunk's features."""

    def __init__(self, width: int, hidden: int, classes: int) -> None:
        super().__init__()
        self.block = nn.Sequential(nn.Linear(width, hidden), nn.GELU(), nn.Linear(hidden, width))
        self.head = LinearHead(width, classes)
        self.head.standardise.is_fixed = True

    def forward(self, features: Tensor) -> dict[str, Tensor]:
        features = features + self.block(features)
        return {"logits": self.head(features), "features": features}


class Ensemble(Network):
    """Whole classifiers; or, when the backbone is frozen, shallow members that share it."""

    def __init__(self, blueprint: Blueprint, count: int, hidden: int, average: Average) -> None:
        super().__init__()
        self.num_classes, self.average = len(blueprint.classes), average
        self.is_shallow = blueprint.settings.freeze == "all"
        members: list[nn.Module]
        if self.is_shallow:
            self.backbone = blueprint.backbone()
            self.standardise = Standardise(self.backbone.width)
            members = [ShallowMember(self.backbone.width, hidden, self.num_classes) for _ in range(count)]
        else:
            # Also after an init, each member draws its own head.
            members = [Classifier(blueprint.backbone(), self.num_classes) for _ in range(count)]
        self.members: Any = nn.ModuleList(members)

    def shared(self, images: Tensor) -> Tensor:
        """What the members take in."""
        return self.standardise(self.backbone(images)) if self.is_shallow else images

    def logits_of(self, chosen: Sequence[int], images: Tensor) -> Tensor:
        """Images x chosen members x classes. The other members do not run."""
        shared = self.shared(images)
        return torch.stack([self.members[index](shared)["logits"] for index in chosen], dim=1)

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        shared = self.shared(images)
        outputs = [member(shared) for member in self.members]
        members = torch.stack([own["logits"] for own in outputs], dim=1)
        features = side_by_side([own["features"] for own in outputs])
        return {
            "logits": averaged(members, "logits" if self.is_multi_label else self.average),
            "features": features,
            "members": members,
        }

    def describe(self) -> dict[str, Any]:
        return {} if self.is_shallow else {"member_parameters": sum(self.members[0].parameter_sizes().values())}

    def linear_map(self) -> tuple[Tensor, Tensor] | None:
        """Of the members' mean logits."""
        weights, biases = zip(*(member.head.linear_map() for member in self.members), strict=True)
        weight = torch.cat(weights, dim=1) / len(weights)
        return (weight, torch.stack(biases).mean(dim=0)) if weight.shape[1] <= MAX_WIDTH else None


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
    """Dropout after each trained stage of the backbone, and before the head."""

    def __init__(self, classifier: Classifier, rate: float, passes: int) -> None:
        super().__init__()
        self.num_classes, self.passes = classifier.num_classes, passes
        self.backbone, self.head = classifier.backbone, classifier.head
        self.last = ChannelDropout(self.backbone.width, rate, passes)
        self.inner = nn.ModuleList()
        for stage, channels in _trained_stages(self.backbone)[:-1]:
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
            "logits": averaged(members, "logits" if self.is_multi_label else "probabilities"),
            "features": torch.stack(features).mean(dim=0),
            "members": members,
        }

    def linear_map(self) -> tuple[Tensor, Tensor]:
        """Of the logits with the last dropout off."""
        return self.head.linear_map()


def _trained_stages(backbone: Backbone) -> list[tuple[nn.Module, int]]:
    """Those that timm lists. Other backbones get dropout before the head alone."""
    listed, modules = getattr(backbone.net, "feature_info", []), dict(backbone.net.named_modules())
    stages = [(modules[info["module"]], info["num_chs"]) for info in listed if info["module"] in modules]
    return [(stage, width) for stage, width in stages if any(p.requires_grad for p in stage.parameters())]
