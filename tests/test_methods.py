import numpy as np
import pytest
import torch
from builders import network_of, random_batch

from finegrain.data.loader import Batch
from finegrain.methods import METHODS
from finegrain.methods.mixing import cut
from finegrain.models.backbones.small import vit_4m
from finegrain.models.network import Network


class Constant(Network):
    """Answers (2, 0, 0) to everything, and keeps what it was shown."""

    num_classes = 3

    def __init__(self):
        super().__init__()
        self.seen = []

    def forward(self, images):
        self.seen.append(images)
        return {"logits": torch.tensor([2.0, 0, 0]).expand(len(images), 3)}


class Fixed:
    def beta(self, a, b):
        return 0.7

    def permutation(self, count):
        return np.arange(count)[::-1].copy()


def losses(method, labels=(0,), model=None):
    images = torch.ones(len(labels), 3, 4, 4)
    batch = Batch(images, torch.eye(3)[list(labels)], 0 * images)
    return {
        name: loss.item() for name, loss in METHODS.parse(method).losses(model or Constant(), batch, Fixed()).items()
    }


def test_oe_and_mixoe_match_the_worked_example():
    assert losses("oe") == pytest.approx({"known": 0.239545, "outlier": 0.5 * 1.572878}, abs=1e-5)
    model = Constant()
    assert losses("mixoe", model=model) == pytest.approx({"known": 0.239545, "outlier_mix": 5 * 0.639545}, abs=1e-5)
    assert model.seen[0][1].mean() == pytest.approx(0.7)


def test_ternary_mixoe_blends_the_targets_of_its_pairs():
    # The pairs' targets are (0.7, 0, 0.3) and (0.3, 0, 0.7); an unblended middle image keeps its own.
    expected = (0.839545 + 0.239545 + 1.639545) / 3
    assert losses({"name": "ternary_mixoe", "gamma": 2}, (0, 0, 2))["known_mix"] == pytest.approx(
        2 * expected, abs=1e-5
    )


@pytest.mark.parametrize("mix", ["linear", "cut"])
def test_gamma_zero_is_mixoe(mix):
    found = []
    for settings in ({"name": "mixoe"}, {"name": "ternary_mixoe", "gamma": 0}):
        method = METHODS.parse(settings | {"mix": mix})
        found.append(method.losses(network_of(method), random_batch(outliers=8), np.random.default_rng(0)))
    assert found[0] == found[1]


@pytest.mark.parametrize(("name", "parts"), [("oe", 2), ("mixoe", 2), ("ternary_mixoe", 3)])
def test_outliers_share_the_forward_pass_unless_asked_not_to(name, parts):
    joint, separate = Constant(), Constant()
    assert losses(name, (0, 1), joint) == losses({"name": name, "passes": "separate"}, (0, 1), separate)
    assert ([len(x) for x in joint.seen], [len(x) for x in separate.seen]) == ([2 * parts], [2] * parts)


@pytest.mark.parametrize(("centre", "expected"), [((16, 16), 0.75), ((0, 0), 0.9375)])
def test_cut_target_follows_the_clipped_box(centre, expected):
    images = torch.ones(1, 3, 32, 32)
    blend, kept = cut(images, torch.zeros(1, 3, 32, 32), keep=0.75, centre=centre)
    assert kept == expected == blend.mean()
    assert images.min() == 1


@pytest.mark.parametrize("size", [(32, 32), (96, 144), (218, 178), (448, 448)])
def test_vit_4m_has_four_million_parameters_at_any_size(size):
    model = vit_4m(size)
    assert 3.8e6 < sum(parameter.numel() for parameter in model.parameters()) < 4.15e6
    assert model(torch.zeros(1, 3, *size)).shape == (1, 192)


@pytest.mark.parametrize(
    ("backbone", "stage", "later"), [("resnet18", "layer2", "layer3"), ("vit_4m", "blocks.3", "blocks.4")]
)
def test_freezing_stops_weights_and_statistics_up_to_a_stage(backbone, stage, later):
    network = network_of(METHODS.parse("baseline"), backbone=backbone, freeze=stage, image_size=32).train()
    before = {name: tensor.clone() for name, tensor in network.state_dict().items()}
    network(random_batch(size=32).images).logits.square().sum().backward()
    torch.optim.SGD(network.parameters(), 1.0, weight_decay=0.1).step()
    names = [name for name in before if name.startswith("backbone.net.")]
    changed = [name for name in names if not torch.equal(before[name], network.state_dict()[name])]
    assert changed[0] == next(name for name in names if f".{later}." in name)
