"""What format versions 1 to 3 stored still opens. The fixtures are never made again."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from builders import ROOT, faults_of, same_weights, write
from PIL import Image

import finegrain

V1, V2, V3 = (ROOT / f"tests/fixtures/v{version}" for version in (1, 2, 3))


def assert_starts_with(table, released):
    pd.testing.assert_frame_equal(table.iloc[:, : released.shape[1]], released, rtol=1e-3)


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(V1, tmp_path / "v1")


def test_a_hierarchy_gives_its_stored_split(stored):
    split = finegrain.load_split(stored / "run/split")
    for number, hierarchy in enumerate(("hierarchy.yaml", "run/split/hierarchy.yaml")):
        assert finegrain.split(stored / hierarchy, stored / str(number)).manifest.equals(split.manifest)


def test_a_run_gives_its_stored_numbers_and_takes_more_scores(stored):
    scores, metrics = pd.read_parquet(V1 / "run/scores.parquet"), pd.read_csv(V1 / "run/metrics.csv")
    finegrain.evaluate(stored / "run", "msp,knn")
    pd.testing.assert_frame_equal(pd.read_parquet(stored / "run/scores.parquet"), scores)
    pd.testing.assert_frame_equal(pd.read_csv(stored / "run/metrics.csv"), metrics)
    odin = finegrain.evaluate(stored / "run", "{name: odin, temperature: 1, epsilon: 0}").scores.odin
    assert odin.tolist() == pytest.approx(scores.msp.tolist(), abs=1e-3)  # This one runs the stored weights.
    assert finegrain.report(stored / "run", stored / "report").is_file()


@pytest.mark.parametrize("recipe", ["recipe.yaml", "run/recipe.yaml"])
def test_a_recipe_of_format_1_trains_into_a_new_folder_and_leaves_its_run_alone(stored, recipe):
    assert "holds another run" in faults_of(finegrain.train, stored / recipe, stored / "run")
    assert same_weights(stored / "run", V1 / "run")
    new = finegrain.train(stored / recipe, stored / "new", set={"train.epochs": 1})
    assert new.split.manifest.equals(finegrain.load_split(stored / "run/split").manifest)


def test_a_detector_gives_its_stored_verdicts(stored, monkeypatch):
    monkeypatch.chdir(stored)
    for detector in ("detector", finegrain.export("run", "again")):
        finegrain.predict(detector, "pictures", "new.csv")
        assert_starts_with(pd.read_csv("new.csv"), pd.read_csv("verdicts.csv"))


@pytest.mark.parametrize(
    ("file", "command"),
    [
        ("hierarchy.yaml", "split hierarchy.yaml --out new"),
        ("recipe.yaml", "check recipe.yaml"),
        ("run/split/split.json", "metrics verdicts.csv --split run/split --out new"),
        ("run/run.json", "evaluate run"),
        ("detector/detector.json", "predict detector pictures --out new.csv"),
    ],
)
def test_a_newer_version_is_refused(stored, monkeypatch, cli, file, command):
    monkeypatch.chdir(stored)
    text = (stored / file).read_text()
    write(stored / file, text.replace("version: 1", "version: 99").replace('"version": 1', '"version": 99'))
    code, printed = cli(*command.split())
    assert (code, file in printed, "Upgrade finegrain" in printed) == (2, True, True)


@pytest.mark.parametrize("model", ["dinov2", "vit", "swin"])
def test_a_detector_that_transformers_4_wrote_gives_its_verdicts(model):
    folder = ROOT / "tests/fixtures/v1-transformers4" / model
    found, expected = finegrain.predict(folder, V1 / "pictures"), pd.read_csv(folder / "verdicts.csv")
    assert found.verdict.tolist() == expected.verdict.tolist()
    assert found.discriminant.tolist() == pytest.approx(expected.discriminant.tolist(), rel=1e-3)


def test_a_detector_of_format_2_keeps_its_verdicts_also_when_saved_again(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(V2, tmp_path / "v2"))
    for detector in ("detector", finegrain.Detector.load("detector").save("again")):
        for file, group_by in (("verdicts.csv", None), ("group-verdicts.csv", "^(L)")):
            finegrain.predict(detector, "pictures", "new.csv", group_by=group_by)
            assert_starts_with(pd.read_csv("new.csv"), pd.read_csv(file))
    loaded = finegrain.Detector.load("again")
    assert loaded.predict(Image.new("RGB", (16, 16), (60, 0, 200))).verdict[0] == "foreign"
    assert len(loaded.add("pictures", [["New", "New 1", "New 1A"]] * 5).classes) == len(loaded.classes) + 1


def test_a_run_of_format_2_is_found_trained_and_exports_its_verdicts(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(V2, tmp_path / "v2"))
    monkeypatch.delattr("finegrain.study.run.train.train_network")
    run = finegrain.train("recipe.yaml", "run")
    pd.testing.assert_frame_equal(pd.read_csv("run/metrics.csv"), pd.read_csv(V2 / "run/metrics.csv"))
    assert run.optional("verdicts").verdict.equals(pd.read_parquet(V2 / "run/verdicts.parquet").verdict)
    found = finegrain.predict(finegrain.export("run", "again"), "pictures")
    assert found.novelty.tolist() == pytest.approx(pd.read_csv("verdicts.csv").novelty.tolist(), rel=1e-3)


def test_a_calibrated_detector_of_format_3_keeps_its_verdicts_and_can_be_changed(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(V3, tmp_path / "v3"))
    for detector in ("detector", finegrain.Detector.load("detector").save("again")):
        for file, group_by in (("verdicts.csv", None), ("group-verdicts.csv", "^(L)")):
            finegrain.predict(detector, "pictures", "new.csv", group_by=group_by)
            assert_starts_with(pd.read_csv("new.csv"), pd.read_csv(file))
    saved, released = (
        json.loads((folder / "estimate.json").read_text()) for folder in (Path("again"), V3 / "detector")
    )
    assert {key: saved[key] for key in released} == released
    assert len(finegrain.edit("detector", "fewer", remove="Gull").classes) == 5


def test_a_run_of_format_3_is_found_trained_and_keeps_its_verdicts(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(V3, tmp_path / "v3"))
    monkeypatch.delattr("finegrain.study.run.train.train_network")
    (tmp_path / "v3/run/verdicts.parquet").unlink()
    run = finegrain.train("recipe.yaml", "run")
    pd.testing.assert_frame_equal(pd.read_csv("run/metrics.csv"), pd.read_csv(V3 / "run/metrics.csv"))
    assert run.optional("verdicts").verdict.equals(pd.read_parquet(V3 / "run/verdicts.parquet").verdict)
