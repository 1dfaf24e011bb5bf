from itertools import permutations

import numpy as np
import pytest
import torch
from builders import network_of, random_batch
from torch.nn.functional import cross_entropy

from finegrain.methods import METHODS
from finegrain.methods.ensembles import diversified
from finegrain.models.outputs import Outputs, averaged
from finegrain.scores import SCORES


def members(*rows):
    return torch.tensor([rows], dtype=torch.float64).log()


def score(name, logits):
    return SCORES.parse(name).compute(Outputs(members=logits), {}).item()


def test_the_terms_match_the_worked_examples():
    assert diversified.disagreement(members((0.9, 0.1), (0.9, 0.1))).item() == pytest.approx(1.714798, abs=1e-5)
    assert diversified.disagreement(members((0.1, 0.9), (0.9, 0.1))).item() == pytest.approx(0.198451, abs=1e-5)
    assert diversified.hardness(torch.tensor([1.0, 3.0]), 0.1).tolist() == [0.25, 0.75]
    assert diversified.hardness(torch.tensor([0.0, 1e-6]), 0.1).max() < 1e-3
    alike = torch.cat([members((0.9, 0.1), (0.9, 0.1)), members((0.1, 0.9), (0.1, 0.9))])
    assert diversified.dependence(alike).item() == pytest.approx(0.221754, abs=1e-5)


def test_the_scores_match_their_formulas():
    from scipy.stats import entropy

    rows = np.array([(0.7, 0.2, 0.1), (0.1, 0.6, 0.3)])
    logits = members(*rows.tolist())
    assert score("pds", logits) == pytest.approx(1.6)
    assert score("mutual_information", logits) == pytest.approx(entropy(rows.mean(0)) - entropy(rows, axis=1).mean())
    assert score("logit_variance", logits) == pytest.approx(np.log(rows).var(axis=0).sum())
    assert averaged(logits + torch.tensor([[3.0], [-1.0]]), "probabilities").softmax(1)[0].numpy() == pytest.approx(
        rows.mean(0)
    )


class Order:
    def __init__(self, pair):
        self.pair = pair

    def permutation(self, count):
        return np.array(self.pair)


def test_the_stochastic_gradient_averages_to_the_full_one(monkeypatch):
    alpha = torch.linspace(0.2, 2, 8)
    monkeypatch.setattr(diversified, "hardness", lambda losses, floor: alpha)
    method, batch = METHODS.parse({"name": "hdr", "members": 4, "hidden": 8}), random_batch()
    network, pairs = network_of(method, freeze="all"), list(permutations(range(4), 2))
    parameters = list(network.members.parameters())
    stochastic = sum(sum(method.losses(network, batch, Order(pair)).values()) for pair in pairs) / len(pairs)

    logits = network(batch.images)["members"]
    full = sum(cross_entropy(logits[:, m], batch.targets) for m in range(4)) / 4
    for m, other in pairs:
        p, q = logits[:, m].softmax(1), logits[:, other].softmax(1)
        a, b = p[range(8), p.argmax(1)], q[range(8), p.argmax(1)]
        full = full + 0.5 * (alpha * -torch.log(a * (1 - b) + b * (1 - a) + 1e-9)).mean() / len(pairs)
    for mine, expected in zip(*(torch.autograd.grad(loss, parameters) for loss in (stochastic, full)), strict=True):
        assert torch.allclose(mine, expected, atol=1e-6)


def test_idle_members_do_not_move():
    from finegrain.training.settings import TrainSettings
    from finegrain.training.steps import build_optimizer, take_step

    method = METHODS.parse({"name": "hdr", "hidden": 8})
    network, settings = network_of(method, freeze="all"), TrainSettings()
    optimizer, ever = build_optimizer(network, settings), set()
    for step in range(20):
        before = [torch.cat([p.detach().flatten() for p in member.parameters()]) for member in network.members]
        take_step(method, settings, network, optimizer, random_batch(), (step,))
        after = [torch.cat([p.flatten() for p in member.parameters()]) for member in network.members]
        moved = {index for index in range(5) if not torch.equal(before[index], after[index])}
        assert len(moved) == 2
        ever |= moved
    assert len(ever) == 5


def test_a_deep_ensembles_member_learns_from_its_own_stream_alone():
    method, batch = METHODS.parse({"name": "ensemble", "members": 2}), random_batch()
    network = network_of(method)
    assert not torch.equal(*(member.backbone.net.conv1.weight for member in network.members))
    second = list(network.members[1].parameters())
    together = torch.autograd.grad(method.losses(network, batch, None)["known"], second)
    alone = torch.autograd.grad(cross_entropy(network.members[1](batch.images[4:]).logits, batch.targets[4:]), second)
    assert all(torch.allclose(a, b, atol=1e-6) for a, b in zip(together, alone, strict=True))


@pytest.mark.parametrize("backbone", ["resnet_mini", "vit_4m"])
def test_dropout_passes_differ_and_do_not_depend_on_the_batch(backbone):
    def passes(rate, images):
        network = network_of(METHODS.parse({"name": "mc_dropout", "rate": rate, "passes": 3}), backbone=backbone)
        return network.eval()(images)["members"].detach().double()

    images = random_batch().images
    assert torch.allclose(passes(0.3, images)[2:3], passes(0.3, images[2:3]), atol=1e-5)
    assert score("mutual_information", passes(0.3, images[:1])) > 1e-7
    assert score("mutual_information", passes(0, images[:1])) == pytest.approx(0, abs=1e-12)
