"""A backbone whose later layers branch into a tree, with one small classifier per group of classes.

The branches travel through the backbone's own `forward` stacked along the batch, so any backbone can branch.
"""

import copy
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from timm.models.resnet import BasicBlock, Bottleneck, ResNet
from torch import Tensor, nn
from torch.nn.functional import linear, pad

from finegrain._util.errors import InputError
from finegrain.methods.split_ensemble.pruning import Site, sites_of
from finegrain.models.backbones.base import Backbone, walk_to
from finegrain.models.heads.linear import LinearHead
from finegrain.models.network import Network
from finegrain.models.outputs import MAX_WIDTH, side_by_side

ABSENT = -1e9
"""The logit in the unused places of a small group."""


class Stage(nn.Module):
    """One layer of the backbone, with a copy for each set of subtasks that share it."""

    def __init__(self, layer: nn.Module, subtasks: int) -> None:
        super().__init__()
        self.copies = nn.ModuleList([layer])
        self.owners = [list(range(subtasks))]
        self.sources, self.inputs = [0], 1
        self.full_width = sum(site.width for site in sites_of(layer))

    def copy_of(self, subtask: int) -> int:
        return next(index for index, owners in enumerate(self.owners) if subtask in owners)

    def divide(self, leaving: Sequence[int]) -> None:
        index = self.copy_of(leaving[0])
        if staying := [subtask for subtask in self.owners[index] if subtask not in leaving]:
            self.copies.append(copy.deepcopy(self.copies[index]))
            self.owners.append([subtask for subtask in self.owners[index] if subtask in leaving])
            self.owners[index] = staying

    def forward(self, stacked: Tensor, *arguments: Any, **options: Any) -> Any:
        parts = stacked.unflatten(0, (self.inputs, -1)).unbind() if self.inputs > 1 else [stacked]
        outputs = [
            layer(parts[source], *arguments, **options) for layer, source in zip(self.copies, self.sources, strict=True)
        ]
        if len(outputs) == 1:
            return outputs[0]
        if isinstance(outputs[0], tuple):  # As some layers of transformers return.
            return (torch.cat([output[0] for output in outputs]), *outputs[0][1:])
        return torch.cat(outputs)


def residual_blocks(backbone: Backbone) -> list[str]:
    """The trained blocks of a ResNet that can be pruned. Other backbones have none."""
    if not isinstance(backbone.net, ResNet):
        return []
    blocks = {name: block for name, block in backbone.net.named_modules() if isinstance(block, BasicBlock | Bottleneck)}
    if not all(map(sites_of, blocks.values())):
        return []
    return [name for name, block in blocks.items() if all(p.requires_grad for p in block.parameters())]


def layers_from(backbone: Backbone, block: str) -> list[str]:
    """The named block, and every layer with weights that is declared after it."""

    def callable_parts(name: str, module: nn.Module) -> Iterator[str]:
        if isinstance(module, nn.ModuleList | nn.Sequential):
            for child, part in module.named_children():
                yield from callable_parts(f"{name}.{child}", part)
        elif next(module.parameters(), None) is not None:
            yield name

    _, named, after = walk_to(backbone.root, block, "branch at", ["heads"])
    if not all(parameter.requires_grad for parameter in named.parameters()):
        raise InputError(f"'{block}' is frozen, so its branches would stay alike. Branch later, or freeze less.")
    return [part for name, module in [(block, named), *after] for part in callable_parts(name, module)]


class BranchedNetwork(Network):
    """Its `subtasks` output is images x groups x places: a group's classes, and last its logit for all others."""

    def __init__(self, backbone: Backbone, groups: list[list[int]], layers: Sequence[str]) -> None:
        super().__init__()
        self.backbone, self.groups = backbone, groups
        self.num_classes = sum(map(len, groups))
        self.head = LinearHead(backbone.width, self.num_classes + len(groups))
        self.stages = {name: Stage(backbone.root.get_submodule(name), len(groups)) for name in layers}
        for name, stage in self.stages.items():
            backbone.root.set_submodule(name, stage)
        self.class_sizes = [1] * self.num_classes
        self.class_names = list(map(str, range(self.num_classes)))
        self.plain_flops = 0
        self.takes_features = not layers

    def split(self, at: str, leaving: Sequence[int]) -> None:
        """Give the subtasks in `leaving` exact copies of this stage and of every later one."""
        stages = list(self.stages.values())
        for stage in stages[list(self.stages).index(at) :]:
            stage.divide(leaving)
        self._connect()

    def _connect(self) -> None:
        stages = list(self.stages.values())
        for before, stage in zip([None, *stages], stages, strict=False):
            stage.inputs = len(before.owners) if before else 1
            stage.sources = [before.copy_of(owners[0]) if before else 0 for owners in stage.owners]

    def sites(self) -> list[tuple[Site, list[int]]]:
        """Each place that can be pruned, with the subtasks that use it."""
        copies = (pair for stage in self.stages.values() for pair in zip(stage.copies, stage.owners, strict=True))
        return [(site, owners) for layer, owners in copies for site in sites_of(layer)]

    def _branches(self) -> list[int]:
        last = next(reversed(self.stages.values()), None)
        return [last.copy_of(subtask) if last else 0 for subtask in range(len(self.groups))]

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        branches = self._branches()
        features = self.backbone(images).unflatten(0, (max(branches) + 1, -1)).unbind()
        known, subtasks, places = [], [], max(map(len, self.groups))
        for number, (group, branch) in enumerate(zip(self.groups, branches, strict=True)):
            rows = [*group, self.num_classes + number]
            subtask = linear(
                self.head.standardise(features[branch]), self.head.linear.weight[rows], self.head.linear.bias[rows]
            )
            known.append(subtask[:, :-1])
            subtasks.append(
                torch.cat([pad(subtask[:, :-1], (0, places - len(group)), value=ABSENT), subtask[:, -1:]], dim=1)
            )
        order = [label for group in self.groups for label in group]
        logits = torch.cat(known, dim=1)[:, sorted(range(len(order)), key=order.__getitem__)]
        return {"logits": logits, "features": side_by_side(features), "subtasks": torch.stack(subtasks, dim=1)}

    def linear_map(self) -> tuple[Tensor, Tensor] | None:
        (weight, bias), branches = self.head.linear_map(), self._branches()
        spread = weight.new_zeros(self.num_classes, max(branches) + 1, weight.shape[1])
        for group, branch in zip(self.groups, branches, strict=True):
            spread[group, branch] = weight[group]
        return (spread.flatten(1), bias[: self.num_classes]) if spread[0].numel() <= MAX_WIDTH else None

    def architecture(self) -> dict[str, Any]:
        owners = {name: stage.owners for name, stage in self.stages.items()}
        widths = [site.width for site, _ in self.sites()]
        return super().architecture() | {
            "groups": self.groups,
            "class_sizes": self.class_sizes,
            "owners": owners,
            "widths": widths,
        }

    def reshape(self, architecture: dict[str, Any]) -> None:
        """Take the stored shape, ready for the stored weights."""
        self.groups, self.class_sizes = architecture["groups"], architecture["class_sizes"]
        for name, stage in self.stages.items():
            stage.owners = architecture["owners"][name]
            stage.copies.extend([copy.deepcopy(stage.copies[0]) for _ in stage.owners[1:]])
        self._connect()
        for (site, _), width in zip(self.sites(), architecture["widths"], strict=True):
            site.keep(list(range(width)))

    def describe(self) -> dict[str, Any]:
        def branches(stage: Stage) -> Iterator[dict[str, Any]]:
            for layer, owners in zip(stage.copies, stage.owners, strict=True):
                kept = sum(site.width for site in sites_of(layer)) / stage.full_width if stage.full_width else 1.0
                yield {"groups": owners, "kept": kept}

        stages = [{"name": name, "branches": list(branches(stage))} for name, stage in self.stages.items()]
        trunk = {"name": "shared layers", "branches": [{"groups": list(range(len(self.groups))), "kept": 1.0}]}
        groups = [[self.class_names[label] for label in group] for group in self.groups]
        return {"groups": groups, "stages": [trunk, *stages], "plain_flops": self.plain_flops}
