import numpy as np
import pandas as pd
import pytest
import torch
from builders import DATA, OUTLIERS, faults_of, needs_data, network_of, picture, scorer_of, tiny_recipe, write
from PIL import Image

import finegrain
from finegrain.data.augment import Augmenter
from finegrain.data.corruptions import corruption_step
from finegrain.methods import METHODS
from finegrain.models.backbones.van import _Depthwise


@pytest.fixture(scope="module")
def recipe(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("faces"), np.random.default_rng(0)
    rows = []
    for number in range(200):
        colour = rng.random(3) < 0.5
        Image.fromarray(np.asarray(picture(seed=number)) // 2 + 127 * colour.astype(np.uint8)).save(
            folder / f"{number}.png"
        )
        rows.append([f"{number}.png", *colour.astype(int), *(rng.random(2) < 0.2)])
    pd.DataFrame(rows, columns=["path", "red", "green", "blue", "hat", "scarf"]).to_csv(folder / "t.csv", index=False)
    hierarchy = {"source": {"kind": "table", "file": "t.csv"}, "multi_label": True, "images_per_set": 35}
    write(folder / "h.yaml", hierarchy | {"holdout_sets": {"Hat": "hat", "Scarf": "scarf"}})
    train = {"epochs": 8, "batch_size": 16, "augment": []}
    return write(
        folder / "r.yaml",
        {"hierarchy": "h.yaml", "model": {"backbone": "resnet_mini", "image_size": 16}, "train": train},
    )


def test_a_multi_label_run_learns_attributes_and_holds_out_overlapping_sets(recipe, tmp_path):
    from sklearn.metrics import hamming_loss, log_loss

    run = finegrain.train(recipe, tmp_path / "run")
    manifest, table = run.split.manifest, pd.read_csv(recipe.parent / "t.csv", index_col="path")
    assert run.split.classes == [("blue",), ("green",), ("red",)]
    assert not table.loc[manifest.id[manifest.role == "known"], ["hat", "scarf"]].any(axis=None)
    assert table.hat[manifest.id[manifest.set == "Hat"]].all()
    assert manifest.id.duplicated().any()
    assert manifest[manifest.set != "train"].set.value_counts().max() == 35
    assert manifest.id.nunique() + len(run.split.dropped) == 200

    truth = table.loc[manifest.id[manifest.set == "test"], ["blue", "green", "red"]].to_numpy()
    chances = scorer_of(run).outputs(manifest.set == "test").logits.double().sigmoid().numpy()
    found = run.metrics.set_index("metric").value
    assert found["accuracy"] == pytest.approx(1 - hamming_loss(truth, chances > 0.5))
    assert found["accuracy"] > 0.7
    assert found["nll"] == pytest.approx(log_loss(truth.ravel(), chances.ravel()))
    assert set(run.metrics.unit) == {"image"}
    assert list(finegrain.evaluate(run, "slu,knn").scores)[6:] == ["max_logit", "slu", "knn"]
    assert "multi-label" in finegrain.report(run, tmp_path / "report").read_text()
    assert "multi-label" in faults_of(finegrain.export, run, tmp_path / "detector")
    assert finegrain.load_dataset(run)["test"][0]["label"] == truth[0].nonzero()[0].tolist()


@pytest.mark.parametrize(
    "change", [{"method": "oe", "outliers": OUTLIERS}, {"method": "sngp"}, {"scores": "msp"}, {"method": "hdr"}]
)
def test_what_needs_a_softmax_is_refused(recipe, change):
    assert "needs a softmax" in faults_of(finegrain.check, recipe, set=change)


@needs_data
def test_the_celeba_protocol_trains_on_37_attributes(tmp_path):
    split = finegrain.split("celeba-attributes-sample", tmp_path, data=DATA)
    assert len(split.classes) == 37
    assert split.sets("holdout") == ["Bald", "Mustache", "Eyeglasses"]


def test_van_tiny_has_the_authors_parameter_count():
    network = network_of(METHODS.parse("baseline"), [(str(number),) for number in range(37)], backbone="van_tiny")
    assert sum(network.parameter_sizes().values()) == 3_858_309


@pytest.mark.parametrize("kind", ["noise", "blur", "weather", "compression"])
def test_each_severity_does_more_harm(kind):
    image = np.asarray(picture(seed=0, size=(144, 96))) // 64 * 64
    copies = (
        Augmenter([corruption_step(kind, level, (96, 144)) | {"p": 1}], (96, 144))(image.copy(), (0,))
        for level in range(1, 6)
    )
    assert (np.diff([0, *(np.abs(copy.astype(int) - image).mean() for copy in copies)]) > 0).all()


def test_corrupted_copies_are_scored_and_change_no_other_number(tmp_path):
    recipe = tiny_recipe(tmp_path, scores=["msp"])
    clean = finegrain.train(recipe, tmp_path / "run").metrics
    run = finegrain.train(
        recipe, tmp_path / "run", set=["shift={corruptions: [noise, blur], severities: [1, 5], images: 20}"]
    )
    assert run.metrics.equals(clean)
    scores = finegrain.evaluate(run, "odin,knn").scores
    copies, test = scores[scores.role == "shift"], scores[scores.set == "test"]
    assert copies.groupby("set").id.nunique().to_dict() == dict.fromkeys(["blur/1", "blur/5", "noise/1", "noise/5"], 20)
    assert set(copies.id) < set(test.id)
    finegrain.report(run, tmp_path / "report")
    shown = pd.read_csv(tmp_path / "report/figures/shift.csv").set_index(["corruption", "severity", "metric"]).value
    worst = copies[copies.set == "noise/5"]
    assert shown["noise", 5, "accuracy"] == pytest.approx((worst.predicted_lineage == worst.lineage).mean())
    assert shown["noise", 5, "false_alarms"] == pytest.approx(
        (worst.msp > sorted(test.msp)[int(np.ceil(0.95 * len(test))) - 1]).mean()
    )


@pytest.mark.parametrize("size", [(1, 1), (2, 4), (7, 7), (12, 11)])
def test_vans_convolutions_skip_only_taps_that_meet_padding(size):
    layer, maps = _Depthwise(4, 7, 3), torch.randn(2, 4, *size)
    assert torch.allclose(layer(maps), torch.nn.Conv2d.forward(layer, maps), atol=1e-6)
