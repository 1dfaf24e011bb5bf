"""MCD, UDG and ASCOOD against hand computations, and the defaults that once did not learn."""

import numpy as np
import pytest
import torch
from builders import LEAVES, network_of, random_batch, tiny_recipe
from scipy.stats import entropy
from sklearn.metrics import adjusted_rand_score

import finegrain
from finegrain._util.errors import Faults
from finegrain.methods import METHODS, mcd, udg
from finegrain.models.outputs import Outputs
from finegrain.scores import SCORES
from finegrain.study.plan.resolve import read_recipes


def test_mcd_gives_the_reference_hinge_and_score_and_uses_outliers_only_at_the_end():
    members = torch.tensor([[[1 / 3] * 3, [0.8, 0.1, 0.1]]]).log()
    assert mcd.discrepancy_hinge(members, 1.2).item() == pytest.approx(0.740420, abs=1e-6)
    assert SCORES.parse("discrepancy").compute(Outputs(members=members), {}).item() == pytest.approx(0.933333, abs=1e-6)
    method, batch = METHODS.parse("mcd"), random_batch(outliers=8)
    network, hinges = network_of(method), []
    for batch.progress in (0.89, 0.91):
        hinges.append(method.losses(network, batch, None)["discrepancy"].item())
    assert hinges[0] == 0 < hinges[1]


def test_udg_labels_the_pool_images_of_pure_clusters():
    clusters = torch.tensor([0] * 9 + [1] * 4 + [0, 1, 3])
    labels = udg.pseudo_labels(clusters, torch.tensor([2] * 9 + [1] * 4), 0.8)
    assert labels[13:].tolist() == [2, -1, -1]  # Nine of ten is pure enough, and four of five is not.
    raw = np.array([10, 5, 1]) ** -0.5
    assert udg.cluster_weights(clusters, 4)[[0, 1, 3]].tolist() == pytest.approx(raw / raw.mean())
    truth = torch.arange(90) % 3
    points = torch.eye(3)[truth, :2] * 9 + torch.randn(90, 2, generator=torch.Generator().manual_seed(0))
    assert adjusted_rand_score(truth, udg.cluster(points, 3, (0, 1))) > 0.9


def test_udg_trains_a_labelled_outlier_as_known_and_the_rest_towards_uniform():
    method, batch = METHODS.parse("udg"), random_batch(4, outliers=2)
    network, batch.places = network_of(method).eval(), range(6)
    network.pseudo_labels, network.clusters = torch.tensor([0, 1, 2, 3, 5, -1]), torch.tensor([0, 0, 0, 1, 1, 1])
    network.weights = torch.ones(2)
    log_p = network(torch.cat([batch.images, batch.outliers])).logits.log_softmax(dim=1).detach()
    losses = method.losses(network, batch, None)
    assert losses["known"].item() == pytest.approx(-log_p[range(5), [0, 1, 2, 3, 5]].mean())
    assert losses["outlier"].item() == pytest.approx(-0.5 * log_p[5].mean())


def test_ascood_steps_along_the_largest_tenth_of_the_normalised_gradient():
    method, batch = METHODS.parse({"name": "ascood", "alpha": 3}), random_batch(2)
    network = network_of(method).eval()
    normalised = network.backbone.normalise(batch.images).requires_grad_()
    hidden = network.backbone.net(normalised)
    logits = network.head(0.5 * (hidden - hidden.mean(1, keepdim=True)) / (hidden.std(1, keepdim=True) + 1e-6))
    (gradient,) = torch.autograd.grad(logits[[0, 1], [0, 1]].sum(), normalised)
    gradient *= gradient.abs() >= gradient.abs().flatten(1).quantile(0.9, dim=1).view(2, 1, 1, 1)
    network.backbone.net.apply(lambda layer: setattr(layer, "momentum", 0))  # So that every pass is alike.
    outliers = method.outliers(network, batch)
    torch.testing.assert_close(network.backbone.normalise(outliers), normalised + 3 * gradient)
    probabilities = network(torch.cat([batch.images, outliers])).logits[2:].softmax(dim=1).detach()
    expected = entropy(np.full((2, 8), 1 / 8), probabilities, axis=1).mean()
    assert method.losses(network, batch, None)["outlier"].item() == pytest.approx(expected, rel=0.02)


def test_dropout_spares_the_early_stages_and_a_released_network_keeps_its_own():
    method = METHODS.parse("mc_dropout")
    assert [len(network_of(method, stored=stored).inner) for stored in (None, {"backbone": {}})] == [0, 3]
    assert len(network_of(METHODS.parse({"name": "mc_dropout", "stages": 1})).inner) == 1


def test_the_search_splits_late_and_prunes_the_branches_first(tmp_path):
    method = {"name": "split_ensemble", "groups": 3, "threshold": 1, "search_batches": 1}
    stages = finegrain.train(tiny_recipe(tmp_path, method=method), tmp_path / "run").info["network"]["stages"]
    shared = [stage["branches"][0]["kept"] for stage in stages if len(stage["branches"]) == 1]
    assert (shared, len(stages[-1]["branches"])) == ([1] * 4, 2)


def test_duq_starts_with_each_centroid_among_its_class():
    network, labels = network_of(METHODS.parse("duq"), head="duq"), torch.arange(80) % len(LEAVES)
    features = 20 + 9 * torch.eye(128)[labels] + torch.randn(80, 128)
    network.start(lambda: Outputs(features=features), labels)
    kernels = network(features)["kernels"]
    assert kernels[range(80), labels].mean().item() == pytest.approx(-0.5, abs=1e-3)
    assert torch.equal(kernels.argmax(dim=1), labels)


@pytest.mark.parametrize(
    ("changes", "penalty"),
    [
        ({}, 0.5),
        ({"init": {"extends": "quickstart/baseline"}}, 0),
        ({"model": {"backbone": "resnet18"}}, 0),
        ({"model": {"backbone": "resnet18", "head": {"name": "duq", "penalty": 0.5}}}, 0.5),
    ],
)
def test_duq_leaves_its_penalty_out_on_a_trained_backbone_unless_asked(tmp_path, changes, penalty):
    (file,) = read_recipes([tiny_recipe(tmp_path, method="duq", **changes)], None, {}, Faults())
    assert file.recipe.model.head.penalty == penalty


def test_a_score_that_ranks_backwards_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(SCORES, "_classes", dict(SCORES._classes))

    @finegrain.register_score
    class Backwards(SCORES["knn"]):
        name: str = "backwards"

        def compute(self, outputs, state):
            return -super().compute(outputs, state)

    hierarchy = {
        "holdout": {"variant": ["Swift 100A"]},
        "tuning": {"maker": ["Moth"]},
        "source": {"kind": "silhouettes", "per_class": 30},
    }
    recipe = tiny_recipe(tmp_path, hierarchy, scores=["knn", "backwards"], train={"epochs": 4, "lr": 5e-3})
    (warning,) = (text for text in finegrain.train(recipe, tmp_path / "run").warnings() if "ranks backwards" in text)
    assert warning.startswith("The score 'backwards' ranks backwards: it finds the tuning hold-outs less unusual")

    # The validation images foresee nothing here, as too few of them are misclassified.
    hierarchy |= {"holdout": {"maker": ["Moth"]}, "tuning": {}, "val_fraction": 0.03}
    recipe = tiny_recipe(tmp_path, hierarchy, scores=["knn", "backwards"], train={"epochs": 4, "lr": 5e-3})
    (warning,) = (text for text in finegrain.train(recipe, tmp_path / "bare").warnings() if "ranks backwards" in text)
    assert warning.startswith("The score 'backwards' ranks backwards on the held-out classes")
