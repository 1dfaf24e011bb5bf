"""TernaryMixOE's blends of nearest relatives."""

import numpy as np
import pytest
import torch
from builders import LEAVES, random_batch

from finegrain.methods import METHODS
from finegrain.methods.ternary_mixoe import nearest_relatives
from finegrain.models.network import Network


class Fixed:
    """Stands in for a generator, so that the blend is known."""

    def __init__(self, kept):
        self.beta, self.uniform = lambda *_: kept, np.random.default_rng(0).uniform


def test_each_image_is_paired_with_its_nearest_relative_of_another_class():
    labels = torch.tensor([0, 0, 1, 2, 4, 6, 7])  # a a b c e g h
    drawn = [labels[nearest_relatives(labels, LEAVES, np.random.default_rng(seed))] for seed in range(60)]
    partners = [set(column.tolist()) for column in torch.stack(drawn).T]
    assert partners == [{1}, {1}, {0}, {0, 1}, {6}, {4}, {0, 1, 2, 4, 6}]


@pytest.mark.parametrize(
    ("kept", "own", "other", "rest"), [(0.5, 0.3125, 0.3125, 0.0625), (0.9, 0.8225, 0.1025, 0.0125)]
)
def test_doubt_is_greatest_for_an_even_blend(kept, own, other, rest):
    method, model = METHODS.parse({"name": "ternary_mixoe", "pairs": "relatives", "doubt": 0.5}), Network()
    model.classes, batch = LEAVES, random_batch(outliers=8)
    _, blend, target = method.terms(model, batch, Fixed(kept))["known_mix"]
    assert torch.allclose(blend[0], kept * batch.images[0] + (1 - kept) * batch.images[1], atol=1e-6)
    assert target[0].tolist() == pytest.approx([own, other, *[rest] * 6])


def test_a_blend_within_one_class_is_not_doubted():
    method, model = METHODS.parse({"name": "ternary_mixoe", "pairs": "relatives", "doubt": 1}), Network()
    model.classes, batch = LEAVES, random_batch(outliers=8)
    batch.targets = batch.targets[[3] * 8]
    assert torch.equal(method.terms(model, batch, Fixed(0.5))["known_mix"][2], batch.targets)
