"""Networks that give several predictions for each image."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from finegrain.models.build import Blueprint
from finegrain.models.heads.linear import Classifier, LinearHead
from finegrain.models.network import Network
from finegrain.models.outputs import MAX_WIDTH, Average, side_by_side
from finegrain.models.standardise import Standardise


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
        members = torch.stack([output["logits"] for output in outputs], dim=1)
        features = side_by_side([output["features"] for output in outputs])
        return {
            "logits": self.task.mean_of(members, self.average),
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
