"""Whatever is done for speed or to spare memory leaves the results as they are."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from builders import LEAVES, OUTLIERS, faults_of, network_of, picture, random_batch, tiny_recipe, weights_of
from torch import nn

import finegrain
from finegrain._util.tensors import room_for
from finegrain.data.augment import Augmenter, default_steps
from finegrain.data.loader import Batch
from finegrain.methods import METHODS
from finegrain.models.backbones.base import Backbone
from finegrain.models.backbones.stems import Stem
from finegrain.training.settings import TrainSettings
from finegrain.training.steps import take_step


def with_statistics(module):
    module.train()(3 * torch.rand(8, 3, 16, 16) + 1)
    for norm in (layer for layer in module.modules() if isinstance(layer, nn.BatchNorm2d)):
        nn.init.uniform_(norm.weight, 0.5, 2)
    return module.eval()


class Skipping(nn.Module):
    """Uses the first convolution's output twice."""

    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(3, 2, 1), nn.BatchNorm2d(2)

    def forward(self, images):
        values = self.conv(images)
        return self.norm(values) + values


def test_a_stem_that_is_bypassed_is_not_cached():
    module = with_statistics(Skipping())
    assert Stem.of(module, [module.conv, module.norm], random_batch().images) is None
    assert Stem.of(module, [module.conv], random_batch().images).width == 2 * 16 * 16


@pytest.mark.parametrize("model", [("resnet10t", "layer2"), ("test_vit", "blocks.2")])
def test_a_partly_frozen_trunk_runs_once_and_trains_to_the_same_weights(tmp_path, monkeypatch, model):
    model = {"backbone": model[0], "freeze": model[1], "pretrained": False, "image_size": 64}
    train = {"epochs": 2, "augment": [], "optimizer": "sgd", "lr": 1e-3}
    recipe = tiny_recipe(tmp_path, model=model, train=train, method="oe", outliers=OUTLIERS, scores=["msp"])
    seen, run = [], Stem.run
    monkeypatch.setattr(Stem, "run", lambda self, net, images: (seen.append(len(images)), run(self, net, images))[1])
    cached = finegrain.train(recipe, tmp_path / "cached")
    assert sum(seen) == 2 + (cached.split.manifest.set == "train").sum() + cached.info["outliers"]["images"]
    monkeypatch.setattr(Backbone, "find_stem", lambda self: False)
    plain = finegrain.train(recipe, tmp_path / "plain")
    torch.testing.assert_close(weights_of(cached), weights_of(plain), rtol=1e-3, atol=1e-4)


def test_compiling_changes_no_name_and_no_weight(tmp_path, monkeypatch):
    graphs = []
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=lambda graph, _: graphs.append(1) or graph))
    recipe = tiny_recipe(tmp_path, train={"epochs": 3})
    compiled = finegrain.train(recipe, tmp_path / "compiled", set={"train.compile": True})
    assert 1 <= len(graphs) <= 2  # One for each batch size, however many epochs there are.
    torch.testing.assert_close(weights_of(compiled), weights_of(finegrain.train(recipe, tmp_path / "plain")))
    for method in ("duq", "split_ensemble"):
        assert "train.compile" in faults_of(finegrain.check, recipe, set={"train.compile": True, "method": method})


@pytest.mark.parametrize(
    "method", [*METHODS, {"name": "ternary_mixoe", "mix": "cut", "pairs": "relatives", "doubt": 0.5}], ids=str
)
def test_no_step_reads_a_value_back_from_the_device(method):
    """Tensors on the `meta` device have no values, so reading one fails, as does mixing them with the CPU's."""
    method = METHODS.parse(method)
    network = network_of(method, **method.model_defaults(False)).to("meta").train()
    network.classes, made = LEAVES, random_batch(outliers=8 * bool(method.outlier_ratio))
    batch = Batch(made.images.to("meta"), made.targets.to("meta"), made.outliers.to("meta"), 1, range(16), 1)
    if method.name == "udg":  # What its clustering leaves before each epoch.
        network.clusters = network.pseudo_labels = torch.zeros(16, dtype=torch.long, device="meta")
        network.weights = torch.ones(2, device="meta")
    optimizer = torch.optim.SGD(network.parameters(), 0.1)
    losses = take_step(method, TrainSettings(clip_norm=1), network, optimizer, batch, (0,))
    assert {loss.device.type for loss in losses.values()} == {"meta"}


def test_mixed_precision_trains_and_keeps_the_weights_in_float32(tmp_path):
    recipe = tiny_recipe(tmp_path, method="ternary_mixoe", outliers=OUTLIERS, train={"epochs": 1})
    full, mixed = (finegrain.train(recipe, tmp_path / p, set={"train.precision": p}) for p in ("fp32", "bf16"))
    assert 0 < abs(mixed.history.loss[0] / full.history.loss[0] - 1) < 0.05
    assert weights_of(mixed)["head.linear.weight"].dtype == torch.float32


def test_outputs_and_neighbours_on_disk_give_the_same_scores(tmp_path, monkeypatch):
    recipe = tiny_recipe(tmp_path, train={"epochs": 1}, scores=["knn", "nnguide", "vim", "msp"])
    expected = finegrain.train(recipe, tmp_path / "in-memory").scores
    for name, value in (("large_tensors.IN_MEMORY_BYTES", 2000), ("large_tensors.ROWS_AT_ONCE", 7)):
        monkeypatch.setattr(f"finegrain._util.{name.replace('large_tensors', 'tensors')}", value)
    monkeypatch.setattr("finegrain.scores.neighbours._BANK_ROWS", 4)
    pd.testing.assert_frame_equal(finegrain.train(recipe, tmp_path / "on-disk").scores, expected, rtol=1e-9)
    assert not room_for((1000,), torch.float64).untyped_storage().resizable()


def test_the_detector_reuses_the_scores_of_the_recipe_and_its_corrupted_copies(tmp_path, monkeypatch):
    from finegrain.scores.gaussian import Discriminant
    from finegrain.study.evaluate.shift import CorruptedTestSet

    calls = []
    for owner, name in ((Discriminant, "fit"), (CorruptedTestSet, "outputs")):
        work = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given, work=work: (calls.append(work.__name__), work(*given))[1])
    recipe = tiny_recipe(tmp_path, scores=["discriminant"], shift={"corruptions": "noise", "severities": 1})
    finegrain.train(recipe, tmp_path / "run")
    assert calls == ["outputs", "fit"]
    finegrain.train(recipe, tmp_path / "run", set={"scores": ["discriminant", "msp"]})
    assert calls.count("outputs") == 1


@pytest.mark.parametrize("size", [(24, 36), (8, 50)])
def test_the_quick_shift_gives_what_albumentations_gives(size):
    steps, image = default_steps(size, size), np.asarray(picture(seed=0, size=size[::-1]))
    quick, whole = Augmenter(steps, size), Augmenter([*steps[:-1], steps[-1] | {"p": 1}], size)
    assert len(quick.transforms) < len(whole.transforms)
    for seed in range(200):
        assert np.array_equal(quick(image, (seed,)), whole(image, (seed,)))
