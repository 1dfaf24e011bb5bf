"""Split-Ensemble's architecture search: where subtasks part ways, and which channels they can spare."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse.csgraph import connected_components, minimum_spanning_tree
from torch import Tensor, nn

from finegrain.data.loader import Batch
from finegrain.methods.split_ensemble.network import BranchedNetwork, Stage
from finegrain.methods.split_ensemble.pruning import Site, sites_of
from finegrain.models.cost import count_flops
from finegrain.models.patching import watching

Objective = Callable[[Batch], Tensor]
"""Each subtask's loss on a batch."""

MAX_GROWTH = 1.4
"""The most that the branches may cost before they are pruned, as a multiple of the budget."""
_LEAST_KEPT = 0.25
"""A branch gives up channels before the shared blocks do, until it has this share of them left."""


def minimal_cut(overlaps: NDArray[np.float64]) -> tuple[float, list[int]]:
    """The weakest edge of the maximum spanning tree, and the side of it that lacks the first subtask."""
    tree = minimum_spanning_tree(np.triu(2 - overlaps, k=1)).toarray()
    weakest = np.unravel_index(tree.argmax(), tree.shape)
    tree[weakest] = 0
    sides = connected_components(tree, directed=False)[1]
    return float(overlaps[weakest]), np.flatnonzero(sides != sides[0]).tolist()


def mask_overlaps(sensitivities: Tensor, share: float) -> NDArray[np.float64]:
    """Subtasks x weights to the intersection over union of each two subtasks' most sensitive weights."""
    count = max(1, round(share * sensitivities.shape[1]))
    masks = torch.zeros_like(sensitivities).scatter_(1, sensitivities.topk(count, dim=1).indices, 1)
    shared = (masks @ masks.T).cpu().double().numpy()
    return shared / (2 * count - shared)


def _saliencies(
    network: BranchedNetwork, objective: Objective, batches: Iterable[Batch], layers: Sequence[nn.Conv2d]
) -> Iterator[tuple[int, nn.Conv2d, Tensor]]:
    """w · dL/dw for each batch, subtask and layer."""
    network.eval()  # Looking at the network must not move its batch norm.
    for batch in batches:
        for subtask, loss in enumerate(objective(batch)):
            weights = [layer.weight for layer in layers]
            gradients = torch.autograd.grad(loss, weights, retain_graph=True, materialize_grads=True)
            for layer, gradient in zip(layers, gradients, strict=True):
                yield subtask, layer, layer.weight.detach() * gradient


def split_branches(
    network: BranchedNetwork,
    objective: Objective,
    batches: Iterable[Batch],
    share: float,
    threshold: float,
    budget: float,
) -> None:
    """Split each branch once, at its earliest block whose subtasks rely on different weights."""
    shared = [
        (name, owners, [layer for layer in block.modules() if isinstance(layer, nn.Conv2d)])
        for name, stage in network.stages.items()
        for block, owners in zip(stage.copies, stage.owners, strict=True)
        if len(owners) > 1
    ]
    if not shared:
        return
    totals: dict[tuple[int, nn.Conv2d], Any] = defaultdict(int)
    for subtask, layer, saliency in _saliencies(
        network, objective, batches, [c for *_, convs in shared for c in convs]
    ):
        totals[subtask, layer] += saliency.flatten()
    moved: set[int] = set()
    for name, owners, convolutions in shared:
        sensitivities = (torch.stack([totals[subtask, layer].abs() for subtask in owners]) for layer in convolutions)
        cut, side = minimal_cut(np.mean([mask_overlaps(sensitivity, share) for sensitivity in sensitivities], axis=0))
        if cut < threshold and moved.isdisjoint(owners) and _can_afford(network, name, budget):
            network.split(name, [owners[position] for position in side])
            moved.update(owners)


def _can_afford(network: BranchedNetwork, at: str, budget: float) -> bool:
    """An early split copies most of the network, and the pruning that pays for it would undo what was learnt."""
    costs, stages = _flops_by_layer(network), list(network.stages.values())

    def unpruned(stage: Stage) -> float:
        block = stage.copies[0]
        kept = sum(site.width for site in sites_of(block)) / stage.full_width
        prunable = {layer for site in sites_of(block) for layer in (site.producer, site.consumer)}
        return sum(costs.get(layer, 0) / (kept if layer in prunable else 1) for layer in block.modules())

    copied = sum(unpruned(stage) * (len(stage.copies) - 1) for stage in stages)
    later = stages[list(network.stages).index(at) :]
    return network.plain_flops + copied + sum(map(unpruned, later)) <= MAX_GROWTH * max(budget, network.plain_flops)


def _flops_by_layer(network: BranchedNetwork) -> dict[nn.Module, int]:
    costs: dict[nn.Module, int] = {}

    def record(layer: Any, inputs: Any, output: Tensor) -> None:
        costs[layer] = 2 * layer.weight[0].numel() * output.numel()

    with watching((layer for layer in network.modules() if isinstance(layer, nn.Conv2d)), record), torch.no_grad():
        network.eval()(torch.zeros(1, 3, *network.backbone.settings.image_size, device=network.device))
    return costs


def flops_of(network: BranchedNetwork) -> int:
    return count_flops(network, network.backbone.settings, network.device)


def removal_order(importance: Sequence[dict[int, Tensor]]) -> list[tuple[int, int]]:
    """Sites and channels, least needed first, from each subtask's importance of the channels of each site it uses.

    A shared channel stands where the subtask that ranks it highest puts it.
    """
    ranks: dict[int, Tensor] = {}
    for by_site in importance:
        values = torch.cat(list(by_site.values()))
        shares = values.argsort(stable=True).argsort() / len(values)
        for site, part in zip(by_site, shares.split([len(channels) for channels in by_site.values()]), strict=True):
            ranks[site] = ranks.get(site, part).maximum(part)
    ranked = ((rank, site, channel) for site, part in ranks.items() for channel, rank in enumerate(part.tolist()))
    return [(site, channel) for _, site, channel in sorted(ranked)]


def _branches_first(network: BranchedNetwork, order: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """A copy serves fewer classes than the block did, and so has channels to spare. A shared block has none."""
    spare = [
        site.width - _LEAST_KEPT * stage.full_width / len(sites_of(block)) if len(stage.copies) > 1 else 0
        for stage in network.stages.values()
        for block in stage.copies
        for site in sites_of(block)
    ]
    first, later = list[tuple[int, int]](), list[tuple[int, int]]()
    for site, channel in order:
        spare[site] -= 1
        (first if spare[site] >= 0 else later).append((site, channel))
    return first + later


@torch.no_grad()
def refresh_statistics(network: BranchedNetwork, batches: Iterable[Batch]) -> None:
    """Pruning moves the input of the batch norm that follows."""
    network.train()
    norms = {m: m.momentum for m in network.modules() if isinstance(m, nn.BatchNorm2d) and m.training}
    for count, batch in enumerate(batches, start=1):
        for norm in norms:
            norm.momentum = 1 / count
        network(batch.images)
    for norm, momentum in norms.items():
        norm.momentum = momentum


def prune(network: BranchedNetwork, objective: Objective, batches: Iterable[Batch], target: float) -> None:
    """Remove the least needed channels until the measured FLOPs are within `target`, or each site has one left."""
    if flops_of(network) <= target:
        return
    sites: list[Site] = [site for site, _ in network.sites()]
    users = [owners for _, owners in network.sites()]
    position = {site.consumer: index for index, site in enumerate(sites)}
    importance: list[dict[int, Any]] = [defaultdict(int) for _ in network.groups]
    # A channel's outgoing weights measure its removal. Batch norm would cancel the sum over its incoming ones.
    for subtask, layer, saliency in _saliencies(network, objective, batches, list(position)):
        if subtask in users[position[layer]]:
            importance[subtask][position[layer]] += saliency.sum(dim=(0, 2, 3)).square().cpu()
    order = iter(_branches_first(network, removal_order(importance)))
    kept = [list(range(site.width)) for site in sites]
    while (excess := flops_of(network) - target) > 0:
        costs, before = _flops_by_layer(network), [list(channels) for channels in kept]
        for index, channel in order:
            if len(kept[index]) > 1:
                kept[index].remove(channel)
                excess -= (costs[sites[index].producer] + costs[sites[index].consumer]) / sites[index].width
                if excess <= 0:
                    break
        if kept == before:
            return
        for site, old, new in zip(sites, before, kept, strict=True):
            site.keep([old.index(channel) for channel in new])
