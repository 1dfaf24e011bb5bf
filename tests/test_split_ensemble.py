from itertools import combinations

import numpy as np
import pytest
import torch
from builders import LEAVES, faults_of, network_of, random_batch, tiny_recipe

import finegrain
from finegrain.methods import METHODS
from finegrain.methods.split_ensemble import grouping
from finegrain.methods.split_ensemble.method import subtask_tables
from finegrain.methods.split_ensemble.network import ABSENT
from finegrain.methods.split_ensemble.search import (
    flops_of,
    mask_overlaps,
    minimal_cut,
    prune,
    removal_order,
    split_branches,
)
from finegrain.models.outputs import Outputs
from finegrain.scores import SCORES

METHOD = METHODS.parse({"name": "split_ensemble", "groups": 3})


def objective_of(network):
    return lambda batch: METHOD.subtask_losses(network, network(batch.images), batch.labels)


def test_targets_weights_and_confidence_match_the_worked_example():
    groups = tuple((2 * number, 2 * number + 1) for number in range(5))
    targets, weights = subtask_tables(groups, (500,) * 10, 0.9999, torch.device("cpu"))
    assert targets[3, 1].tolist() == [0, 1, 0]
    assert targets[3, 0].tolist() == pytest.approx([0.1, 0.1, 0.8])
    assert weights[0].tolist() == pytest.approx([1.396691, 1.396691, 0.206618], abs=1e-6)
    subtasks = torch.tensor([[[1.5, ABSENT, -9], [2, 0, 1]], [[3, ABSENT, 3], [0, 0, 0]]])
    odds = SCORES.parse("subtask_confidence").compute(Outputs(subtasks=subtasks), {})
    assert (-odds).sigmoid().tolist() == pytest.approx([0.665241, 0.5], abs=1e-6)


def test_the_loss_is_a_weighted_sigmoid_loss_over_each_groups_own_outputs():
    network, batch = network_of(METHOD).eval(), random_batch()
    network.class_sizes = [10, 20, 30, 40, 50, 60, 70, 80]
    raw = network.head(network.backbone(batch.images))
    for number, (group, found) in enumerate(zip(network.groups, objective_of(network)(batch), strict=True)):
        sizes = [network.class_sizes[label] for label in group]
        weight = torch.tensor([1 / (1 - 0.9999**size) for size in (*sizes, 360 - sum(sizes))])
        foreign = [1 / 8] * len(group) + [1 - len(group) / 8]
        target = torch.tensor([[float(y == c) for c in (*group, -1)] if y in group else foreign for y in range(8)])
        p = raw[:, [*group, 8 + number]].sigmoid()
        expected = -(weight / weight.mean() * (target * p.log() + (1 - target) * (1 - p).log())).sum(1).mean()
        assert found.item() == pytest.approx(expected.item(), rel=1e-5)
    assert torch.allclose(network(batch.images).logits, raw[:, :8], atol=1e-6)


@pytest.mark.parametrize(("edges", "cut", "side"), [((0.3, 0.5, 0.4), 0.4, [1]), ((0.5, 0.7, 0.6), 0.6, [1])])
def test_the_minimal_cut_matches_the_worked_example(edges, cut, side):
    overlaps = np.eye(3)
    overlaps[np.triu_indices(3, 1)] = edges
    assert minimal_cut(np.maximum(overlaps, overlaps.T)) == (cut, side)


@pytest.mark.parametrize("seed", range(5))
def test_the_minimal_cut_is_the_best_of_all_bipartitions(seed):
    overlaps = mask_overlaps(torch.rand(6, 40, generator=torch.Generator().manual_seed(seed)), 0.3)

    def crossing(side):
        return max(overlaps[a, b] for a in side for b in range(6) if b not in side)

    cut, side = minimal_cut(overlaps)
    assert cut == crossing(side) == min(crossing(s) for size in range(1, 6) for s in combinations(range(6), size))
    assert overlaps.diagonal().tolist() == [1] * 6


def test_groups_follow_subtrees_features_or_lists():
    assert grouping.by_tree(LEAVES, 2) == [[0, 1, 2, 3], [4, 5, 6, 7]]
    assert grouping.by_tree(LEAVES, 4) == [[0, 1], [2, 3], [4, 5], [6, 7]]
    for count in range(2, 9):
        groups = grouping.by_tree(LEAVES, count)
        assert (len(groups), all(groups), sorted(sum(groups, []))) == (count, True, list(range(8)))
    means = torch.tensor([[0.0], [10], [20], [0.1], [10.1], [20.1]])
    assert grouping.by_features(means, 3) == [[0, 3], [1, 4], [2, 5]]
    assert grouping.from_lists(LEAVES, [["A", "h"], ["B"]]) == [[0, 1, 2, 3, 7], [4, 5, 6]]
    assert "'C/C1/h'" in faults_of(grouping.from_lists, LEAVES, [["A"], ["B"]])
    assert grouping.at_random([4, 4], 0) != grouping.at_random([4, 4], 1)


def test_a_split_leaves_outputs_unchanged_and_branches_then_learn_apart():
    network, batch = network_of(METHOD).eval(), random_batch()
    before, flops = network(batch.images), flops_of(network)
    for _ in range(2):
        split_branches(network, objective_of(network), [batch], 0.2, 1.0, 10 * flops)
    after = network(batch.images)
    assert sorted(network.stages["layer4.0"].owners) == [[0], [1], [2]]
    assert torch.allclose(before["subtasks"], after["subtasks"], atol=1e-6)
    assert flops_of(network) > 2 * flops
    objective_of(network)(batch)[1].backward()
    stage = network.stages["layer4.0"]
    assert [owners for copy, owners in zip(stage.copies, stage.owners, strict=True) if copy.bn2.bias.grad.any()] == [
        [1]
    ]
    weight, bias = network.linear_map()
    assert torch.allclose(after.features.double() @ weight.T + bias, after.logits.double(), atol=1e-5)


def test_a_shared_channel_goes_only_when_no_user_needs_it():
    first = {0: torch.tensor([0.0, 1, 9]), 1: torch.tensor([2.0])}
    second = {0: torch.tensor([900.0, 100, 200]), 2: torch.tensor([300.0])}
    assert removal_order([first, second]) == [(0, 1), (1, 0), (2, 0), (0, 0), (0, 2)]


@pytest.mark.parametrize("backbone", ["resnet_mini", "resnet26"])
def test_pruning_shrinks_the_tensors_and_takes_dead_channels_first(backbone):
    network, batch = network_of(METHOD, backbone=backbone, image_size=32).eval(), random_batch(size=32)
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.weight.data.fill_(1), layer.bias.data.fill_(1)
    network.split("layer3.0", [0])
    for site, _ in network.sites():
        site.consumer.weight.data[:, ::2] = 0
    before, size = network(batch.images).logits, sum(p.numel() for p in network.parameters())
    target = 0.8 * flops_of(network)
    prune(network, objective_of(network), [batch], target)
    assert 0.95 * target < flops_of(network) <= target
    assert sum(p.numel() for p in network.parameters()) < size
    assert torch.allclose(network(batch.images).logits, before, atol=1e-3, rtol=1e-3)
    again = network_of(METHOD, stored=network.architecture(), backbone=backbone, image_size=32).eval()
    again.load_state_dict(network.state_dict())
    assert torch.allclose(again(batch.images).logits, network(batch.images).logits, atol=1e-5)


@pytest.mark.parametrize(
    ("backbone", "block"), [("vit_4m", "blocks.7"), ("convnext_atto", "stages.3"), ("resnet18", "layer4")]
)
def test_any_backbone_branches_at_a_named_block(backbone, block):
    networks = [
        network_of(
            METHODS.parse({"name": "split_ensemble", "groups": 3, "branch": branch}), backbone=backbone, image_size=32
        )
        for branch in ("heads", block)
    ]
    shared, branched = (network.eval()(random_batch(size=32).images) for network in networks)
    assert branched.features.shape[1] == 3 * shared.features.shape[1]
    assert torch.allclose(shared.logits, branched.logits, atol=1e-4)


def test_a_run_splits_prunes_to_its_budget_and_draws_its_tree(tmp_path):
    method = {"name": "split_ensemble", "groups": 3, "threshold": 1, "grouping": "random", "budget": 2.5}
    run = finegrain.train(tiny_recipe(tmp_path, method=method, train={"epochs": 4}), tmp_path / "run")
    learnt = run.info["network"]
    assert len(learnt["stages"][-1]["branches"]) == 3
    assert 2.25 < run.info["cost"]["flops"] / learnt["plain_flops"] <= 2.5
    assert run.info["chosen_epoch"] >= 2
    finegrain.report(run, tmp_path / "report")
    assert learnt["groups"][0][0] in (tmp_path / "report/figures/learned_tree_1.csv").read_text()


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ({"branch": "search"}, "needs a plain ResNet"),
        ({"branch": "block.3"}, "Did you mean 'blocks.3'"),
        ({"groups": 99}, "too many"),
    ],
)
def test_what_cannot_work_is_refused_before_training(tmp_path, method, message):
    recipe = tiny_recipe(
        tmp_path, method={"name": "split_ensemble"} | method, model={"backbone": "vit_4m", "image_size": 16}
    )
    assert message in faults_of(finegrain.check, recipe)
