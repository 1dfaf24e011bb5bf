"""A source of embeddings, from its table to a detector."""

import numpy as np
import pandas as pd
import pytest
import torch
from builders import OUTLIERS, faults_of, make_split, scorer_of, write
from safetensors.torch import save_file
from simulated import World

import finegrain

SOURCE = {"kind": "embeddings", "file": "labels.csv", "vectors": "features.npy"}
KEYS = {"levels": ["maker", "model"], "holdout": {"maker": {"sample": 1}, "model": {"sample": 2}}}


@pytest.fixture
def data(tmp_path):
    world = World(makers=5, models=3, width=16)
    features, lineages, _ = world.draw(world.means, 20)
    features = torch.tensor(features).bfloat16().float().numpy()
    table = pd.DataFrame(lineages, columns=["maker", "model"]).assign(id=[f"row {n}" for n in range(len(features))])
    table.to_csv(tmp_path / "labels.csv", index=False)
    np.save(tmp_path / "features.npy", features)
    return table, features


def test_every_format_gives_one_split_and_the_audit_finds_repeats(tmp_path, data):
    table, features = data
    table.assign(vector=list(features.astype(float))).to_parquet(tmp_path / "all.parquet")
    save_file({"x": torch.tensor(features).bfloat16(), "y": torch.zeros(3)}, tmp_path / "f.safetensors")
    sources = [SOURCE, SOURCE | {"vectors": "f.safetensors"}, {"kind": "embeddings", "file": "all.parquet"}]
    first, *others = (make_split(tmp_path, source, **KEYS) for source in sources)
    assert {split.fingerprint for split in others} == {first.fingerprint}
    trained, tested = (int(first.manifest.path[first.manifest.set == name].iloc[0]) for name in ("train", "L1"))
    features[trained] = features[tested]
    np.save(tmp_path / "features.npy", features)
    assert make_split(tmp_path, SOURCE, **KEYS).dropped[["id", "cause"]].to_numpy().tolist() == [
        [f"row {trained}", f"row {tested}"]
    ]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: x[1:], "299 vectors, and labels.csv has 300 rows"),
        (lambda x: np.where(np.arange(300)[:, None] == 7, np.nan, x), "such as 'row 7'"),
        (lambda x: x.astype(object), "cannot be read as an array of numbers"),
        (lambda x: x[:, 0], "shape (300,)"),
    ],
)
def test_bad_vectors_are_named(tmp_path, data, change, message):
    np.save(tmp_path / "features.npy", change(data[1]))
    assert message in faults_of(make_split, tmp_path, SOURCE, **KEYS)


@pytest.mark.parametrize(
    "keys", [{}, {"extends": "bases/best", "detector": {"by_class": True}}, {"method": "hdr", "train": {"epochs": 2}}]
)
def test_a_recipe_needs_no_model_and_exports_a_detector_of_vectors(tmp_path, data, keys):
    np.save(tmp_path / "far.npy", data[1][:30] * 9), data[0][["id"]][:30].to_csv(tmp_path / "far.csv")
    far = {"kind": "embeddings", "file": "far.csv", "vectors": "far.npy"}
    write(tmp_path / "h.yaml", KEYS | {"source": SOURCE, "true_ood": {"far": far}})
    run = finegrain.evaluate(
        finegrain.train(write(tmp_path / "r.yaml", {"hierarchy": "h.yaml"} | keys), tmp_path / "run"), "all"
    )
    assert {"knn", "vim", "relative_discriminant"} <= set(run.scores)
    assert run.metrics.query("score == 'mahalanobis' and unknown == 'far' and metric == 'auroc'").value.min() == 1
    test = run.optional("verdicts").query("set == 'test'")
    vectors = data[1][[int(key.split()[1]) for key in test.id]]
    detector = finegrain.Detector.load(finegrain.export(run, tmp_path / "detector"))
    assert detector.predict(vectors).label.tolist() == test.label.tolist()
    assert "cannot read pictures" in faults_of(detector.predict, b"picture")
    if "extends" in keys:  # It is the same code, and so the same detector.
        train = run.split.manifest.query("set == 'train'")
        fitted = finegrain.Detector.fit(data[1][train.path.astype(int)], train.lineage.tolist())
        pd.testing.assert_frame_equal(fitted.predict(vectors), detector.predict(vectors))
        assert finegrain.report(run, tmp_path / "report").is_file()


def test_very_many_logits_are_made_when_they_are_read(tmp_path, data, monkeypatch):
    write(tmp_path / "h.yaml", KEYS | {"source": SOURCE})
    recipe = write(tmp_path / "r.yaml", {"hierarchy": "h.yaml", "scores": ["energy", "nnguide", "path_probability"]})
    expected = finegrain.train(recipe, tmp_path / "stored").scores
    monkeypatch.setattr("finegrain.models.features._STORED_LOGITS", 0)
    monkeypatch.setattr("finegrain.training.data._LOGITS_AT_ONCE", 400)
    run = finegrain.train(recipe, tmp_path / "lazy")
    assert "logits" not in scorer_of(run).saved.outputs
    pd.testing.assert_frame_equal(run.scores, expected, rtol=0.02, atol=0.01)


@pytest.mark.parametrize(
    "keys", [{"scores": "odin"}, {"shift": True}, {"method": "mixoe", "outliers": OUTLIERS}, {"method": "ascood"}]
)
def test_what_needs_pixels_is_refused(tmp_path, data, keys):
    write(tmp_path / "h.yaml", KEYS | {"source": SOURCE})
    assert "pictures" in faults_of(finegrain.check, write(tmp_path / "r.yaml", {"hierarchy": "h.yaml"} | keys))
