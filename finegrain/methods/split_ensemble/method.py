import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import islice
from typing import Annotated, Literal

import torch
from numpy.random import Generator
from pydantic import Discriminator, Field, NonNegativeFloat, PositiveFloat, PositiveInt, Tag
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from finegrain._util import distributed
from finegrain._util.config import Fraction, Names
from finegrain._util.errors import InputError, RunError
from finegrain.data.hierarchy import Tree
from finegrain.data.lineage import Lineage
from finegrain.data.loader import Batch
from finegrain.methods.base import Method, Session
from finegrain.methods.split_ensemble.grouping import Groups, at_random, by_features, by_tree, from_lists
from finegrain.methods.split_ensemble.network import BranchedNetwork, layers_from, residual_blocks
from finegrain.methods.split_ensemble.search import flops_of, prune, refresh_statistics, split_branches
from finegrain.models.build import Blueprint
from finegrain.models.cost import count_flops
from finegrain.models.features import outputs_of
from finegrain.models.outputs import Outputs
from finegrain.models.settings import ModelSettings
from finegrain.scores.gaussian import class_means

GroupRequest = Annotated[
    Annotated[Annotated[int, Field(ge=2)], Tag("<count>")] | Annotated[list[Names], Tag("<lists>")],
    Discriminator(lambda value: "<lists>" if isinstance(value, list) else "<count>"),
]
_ROUNDS = 5


class SplitEnsemble(Method):
    """One submodel per group of classes, each trained to reject the classes of the others.

    Chen et al., 2024, arXiv:2312.09148. No code is published: docs/methods.md says what is our reconstruction.
    """

    name: str = "split_ensemble"
    groups: GroupRequest | None = None
    """How many, or the lists themselves. By default one per three classes, from 2 to 5."""
    grouping: Literal["hierarchy", "features", "random"] = "hierarchy"
    branch: str | None = None
    """`search`, `heads` or a block's name. By default `search` on a ResNet, else `heads`."""
    budget: PositiveFloat = 1.0
    """The FLOPs that a ResNet is pruned to, as a multiple of the plain classifier's."""
    threshold: Annotated[float, Field(ge=0, le=1)] = 0.4
    mask_share: Fraction = 0.2
    search_batches: PositiveInt = 8
    balance: Annotated[float, Field(ge=0, lt=1)] = 0.9999
    ensemble_weight: NonNegativeFloat = 1e-4

    heads = ("linear",)
    can_compile = False
    default_scores = ("subtask_confidence", "msp", "max_logit", "energy")

    def fault(self, model: ModelSettings, classes: Sequence[Lineage]) -> str | None:
        if isinstance(self.groups, int) and self.groups > len(classes):
            return f"{self.groups} groups are too many for {len(classes)} known classes. Ask for fewer."
        try:
            self._groups(classes)
        except InputError as error:
            return str(error)
        return None

    def _groups(self, classes: Sequence[Lineage]) -> Groups:
        if isinstance(self.groups, list):
            return from_lists(classes, self.groups)
        return by_tree(classes, self.groups or max(2, min(5, len(classes) // 3)))

    def build(self, blueprint: Blueprint) -> BranchedNetwork:
        plain = blueprint.classifier()
        if self.grouping == "features" and not (blueprint.settings.pretrained or blueprint.init or blueprint.stored):
            raise InputError("an untrained backbone has no features to group by. Use a pretrained one, or add `init`.")
        layers = residual_blocks(plain.backbone) if self.branch != "heads" else []
        if self.branch == "search" and not layers:
            raise InputError(
                "the search needs a plain ResNet with trained blocks. Set method.branch to a block or `heads`."
            )
        named = layers_from(plain.backbone, self.branch) if self.branch not in (None, "search", "heads") else []
        if named and not set(named) <= set(layers):
            layers = named
        plain_flops = count_flops(plain, blueprint.settings, plain.device)
        network = BranchedNetwork(plain.backbone, self._groups(blueprint.classes), layers)
        tree = Tree(blueprint.classes, [])
        network.plain_flops, network.class_names = plain_flops, list(map(tree.short_name, blueprint.classes))
        if network.sites() and not blueprint.stored and distributed.launched() > 1:
            raise InputError(
                "Split-Ensemble's search and pruning would give each process another network. Train it in one "
                "process, or set method.branch to `heads`."
            )
        if blueprint.stored:
            network.reshape(blueprint.stored)
        elif named:
            _branch_all(network, named[0])
        return network.train()

    def start(self, model: BranchedNetwork, session: Session) -> None:
        model.class_sizes = session.train_labels.bincount().tolist()
        if not isinstance(self.groups, list) and self.grouping == "random":
            model.groups = at_random([len(group) for group in model.groups], session.seed)
        elif not isinstance(self.groups, list) and self.grouping == "features":
            means, _ = class_means(outputs_of(model, session.train).features, session.train_labels)
            model.groups = by_features(torch.nn.functional.normalize(means), len(model.groups))
        # Each sigmoid starts at its mean target, or the first steps would be spent on the biases alone.
        targets, _ = subtask_tables(
            tuple(map(tuple, model.groups)), tuple(model.class_sizes), self.balance, model.device
        )
        priors = targets.mean(dim=0).logit(1e-4)
        for number, group in enumerate(model.groups):
            model.head.linear.bias.data[[*group, model.num_classes + number]] = priors[number, [*range(len(group)), -1]]
        self.after_epoch(model, -1, session)

    def subtask_losses(self, model: BranchedNetwork, outputs: Outputs, labels: Tensor) -> Tensor:
        targets, weights = subtask_tables(
            tuple(map(tuple, model.groups)), tuple(model.class_sizes), self.balance, labels.device
        )
        losses = binary_cross_entropy_with_logits(
            outputs["subtasks"].float(), targets[labels], weights, reduction="none"
        )
        return losses.sum(dim=2).mean(dim=0)

    def losses(self, model: BranchedNetwork, batch: Batch, rng: Generator) -> dict[str, Tensor]:
        outputs = model(batch.images)
        return {
            "subtasks": self.subtask_losses(model, outputs, batch.labels).sum(),
            "ensemble": self.ensemble_weight * cross_entropy(outputs.logits, batch.targets),
        }

    def after_epoch(self, model: BranchedNetwork, epoch: int, session: Session) -> bool:
        rounds = restructuring_epochs(session.epochs)
        if epoch + 1 not in rounds or not model.sites():
            return False

        def objective(batch: Batch) -> Tensor:
            return self.subtask_losses(model, model(batch.images), batch.labels)

        batches = list(islice(session.batches(epoch + 1), self.search_batches))
        budget, rounds_left = self.budget * model.plain_flops, len(rounds) - rounds.index(epoch + 1)
        before = list(map(id, model.parameters())), list(model.parameters())
        if self.branch in (None, "search"):
            split_branches(model, objective, batches, self.mask_share, self.threshold, budget)
        prune(model, objective, batches, budget + max(0, flops_of(model) - budget) * (1 - 1 / rounds_left))
        if rounds_left == 1 and flops_of(model) > budget:
            raise RunError(
                "Pruned to one channel per block, the network still has "
                f"{flops_of(model) / model.plain_flops:.2f} times "
                "the plain FLOPs. Raise method.budget, or branch later."
            )
        if list(map(id, model.parameters())) == before[0]:
            return False
        refresh_statistics(model, batches)
        return True


def restructuring_epochs(epochs: int) -> list[int]:
    """After how many epochs the network changes: from a tenth of the training to half of it."""
    last = epochs // 2
    first = min(math.ceil(epochs / 10), last)
    return sorted({round(first + (last - first) * step / (_ROUNDS - 1)) for step in range(_ROUNDS)})


@lru_cache(maxsize=8)
def subtask_tables(
    groups: tuple[tuple[int, ...], ...], sizes: tuple[int, ...], balance: float, device: torch.device
) -> tuple[Tensor, Tensor]:
    """The targets (classes x groups x places) and the class-balanced weights (groups x places)."""
    classes, places = len(sizes), max(map(len, groups)) + 1
    targets, weights = torch.zeros(classes, len(groups), places), torch.zeros(len(groups), places)
    for number, group in enumerate(groups):
        targets[:, number, : len(group)], targets[:, number, -1] = 1 / classes, 1 - len(group) / classes
        targets[list(group), number] = torch.eye(len(group), places)
        inside = [sizes[label] for label in group]
        raw = torch.tensor([(1 - balance) / (1 - balance**size) for size in (*inside, sum(sizes) - sum(inside))])
        weights[number, [*range(len(group)), -1]] = raw * len(raw) / raw.sum()
    return targets.to(device), weights.to(device)


@torch.no_grad()
def _branch_all(network: BranchedNetwork, at: str) -> None:
    images = torch.rand(2, 3, *network.backbone.settings.image_size)
    try:
        before = network.eval()(images).logits
        for subtask in range(1, len(network.groups)):
            network.split(at, [subtask])
        is_unchanged = torch.allclose(network(images).logits, before, atol=1e-4)
    except (RuntimeError, AttributeError, TypeError, ValueError):
        is_unchanged = False
    if not is_unchanged:
        raise InputError(f"the backbone cannot branch at '{at}'. Name one of its whole blocks, or `heads`.")
