"""A run's files agree with each other, survive damage and moves, and are found again by the right recipes."""

import json
import shutil
import threading
import time

import pandas as pd
import pytest
import torch
from builders import LEVELS, faults_of, photo_folder, picture, same_weights, tiny_recipe, write
from ruamel.yaml import YAML

import finegrain
from finegrain.methods.base import Baseline
from finegrain.scores import SCORES


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("made")
    finegrain.train(tiny_recipe(folder, scores=["discriminant", "msp"]), folder / "run")
    return folder


@pytest.fixture
def own(made, tmp_path, monkeypatch):
    """A copy of a finished run beside its recipe, in the working folder."""
    shutil.copytree(made, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(SCORES, "_classes", dict(SCORES._classes))
    return tmp_path


@pytest.fixture
def _no_training(monkeypatch):
    monkeypatch.setattr(Baseline, "losses", None)


def test_a_score_that_is_evaluated_anew_changes_everywhere(own):
    def agreed():
        scores, verdicts = (pd.read_parquet(f"run/{name}.parquet") for name in ("scores", "verdicts"))
        assert verdicts.discriminant.tolist() == scores.discriminant.tolist()
        recipe = YAML().load(own / "run/recipe.yaml")
        exported = json.loads((finegrain.export("run", "detector") / "detector.json").read_text())
        return {
            part["shrinkage"] for part in (recipe["scores"][0], recipe["detector"]["novel"], exported["novel"]["score"])
        }

    finegrain.evaluate("run", "{name: discriminant, shrinkage: 0.9}")
    assert agreed() == {0.9}
    finegrain.train("recipe.yaml", "run")
    assert agreed() == {0.2}


@pytest.mark.usefixtures("_no_training")
def test_a_score_leaves_with_its_recipe_and_an_added_one_stays(own):
    finegrain.evaluate("run", "knn")
    run = finegrain.train("recipe.yaml", "run", set={"scores": ["msp"]})
    assert run.metrics.score.unique().tolist() == ["", "msp", "knn"]


def test_weights_that_are_trained_again_get_new_outputs(own, monkeypatch):
    before, losses = pd.read_parquet("run/scores.parquet"), Baseline.losses
    monkeypatch.setattr(Baseline, "losses", lambda *given: {"known": -losses(*given)["known"]})
    (own / "run/model.safetensors").unlink()
    assert (finegrain.train("recipe.yaml", "run").scores.msp != before.msp).all()


def test_a_repeated_evaluate_model_keeps_added_scores(own):
    split = finegrain.load_split("run")
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(192, len(split.classes)))
    finegrain.evaluate(finegrain.evaluate_model(model, split, "mine", image_size=8), "knn")
    assert "knn" in finegrain.evaluate_model(model, split, "mine", image_size=8).scores


def scaled(default):
    @finegrain.register_score
    class Scaled(finegrain.Score):
        name: str = "scaled"

        def compute(self, outputs, state, factor=default):
            return factor * outputs.logits[:, 0]


def test_a_changed_default_argument_is_noticed_and_a_warning_ends_with_its_cause(own):
    found = []
    for factor in (1.0, 2.0, float("nan")):
        scaled(factor)
        found.append(finegrain.train("recipe.yaml", "run", set={"scores": ["msp", "scaled"]}))
    assert found[1].scores.scaled.tolist() == (2 * found[0].scores.scaled).tolist()
    assert "not finite" in str(found[2].warnings())
    scaled(1.0)
    assert "not finite" not in str(finegrain.evaluate("run", "scaled").warnings())


FILES = [
    "run.json", "recipe.yaml", "history.csv", "outputs.safetensors", "scores.parquet", "metrics.csv",
    "predictions.parquet", "verdicts.parquet", "split/manifest.parquet", "split/hierarchy.yaml", "split/split.json",
]  # fmt: skip


@pytest.mark.usefixtures("_no_training")
@pytest.mark.parametrize("name", FILES)
def test_a_missing_or_cut_file_is_made_again_without_training(own, made, name):
    path = own / "run" / name
    for damage in (path.unlink, lambda: path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])):
        damage()
        run = finegrain.train("recipe.yaml", "run")
        if name != "run.json":
            assert path.read_bytes() == (made / "run" / name).read_bytes()
        assert run.info["chosen_epoch"] and "ece" in set(run.metrics.metric)


def test_a_damaged_run_is_named_and_blocks_nothing_else(own, cli):
    for name, file in (("a", "history.csv"), ("b", "scores.parquet"), ("c", "run.json"), ("d", "recipe.yaml")):
        (shutil.copytree("run", own / "study" / name) / file).write_text("")
    code, printed = cli("report", "study", "--out", "report")
    assert (code, printed.count("left out of the report"), "history.csv" in printed) == (0, 2, True)
    assert "recipe.yaml: this file is missing or cut" in faults_of(finegrain.export, "study/d", "detector")
    (own / "run/predictions.parquet").unlink()
    assert "ece" in set(finegrain.evaluate("run").metrics.metric)
    later = tiny_recipe(own, file="later.yaml", init="recipe.yaml", train={"epochs": 1})
    whole = finegrain.train(later, "whole")
    (own / "run/model.safetensors").write_bytes(b"cut")
    assert same_weights(finegrain.train(later, "again"), whole)


@pytest.mark.usefixtures("_no_training")
def test_what_leaves_the_weights_alone_makes_no_other_run(own):
    other = {"true_ood": {"more": {"kind": "silhouettes", "subject": "outliers", "per_class": 3}}}
    idle = {"train.momentum": 0.5, "train.precision": "fp32", "train.milestones": [0.1], "model.resize": 16}
    assert "more" in set(finegrain.train(tiny_recipe(own, other), "run", set=idle).scores.set)
    for change in ({"train.lr": 0.5}, {"train.precision": "bf16"}, {"seed": 1}):
        assert "another run" in faults_of(finegrain.train, "recipe.yaml", "run", set=change)


def at_once(*calls):
    errors = []

    def attempt(call):
        try:
            call()
        except finegrain.InputError as error:
            errors.append(str(error))

    threads = [threading.Thread(target=attempt, args=(call,)) for call in calls]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return errors


def test_two_commands_on_one_folder_lose_nothing(own, monkeypatch):
    def slowed(quick):
        return lambda *given, **named: time.sleep(0.5) or quick(*given, **named)

    for cls, name in ((SCORES["energy"], "fit"), (type(finegrain.load_split("run")), "save")):
        monkeypatch.setattr(cls, name, slowed(getattr(cls, name)))
    assert at_once(lambda: finegrain.evaluate("run", "energy"), lambda: finegrain.evaluate("run", "entropy")) == []
    assert {"energy", "entropy"} <= set(pd.read_parquet("run/scores.parquet"))
    write(own / "other.yaml", json.loads((own / "tiny.yaml").read_text()) | {"seed": 1})
    (error,) = at_once(lambda: finegrain.split("tiny.yaml", "split"), lambda: finegrain.split("other.yaml", "split"))
    assert "another split" in error


def test_the_cache_is_not_cleared_under_a_training(own, monkeypatch):
    refusals = []
    monkeypatch.setattr(Baseline, "start", lambda *_: refusals.append(faults_of(finegrain.cache, clear=True)))
    finegrain.train("recipe.yaml", "new")
    assert "nothing was deleted" in refusals[0]


def test_moved_pictures_are_found_through_data_and_checked(tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    photo_folder(tmp_path / "old/photos", count=6)
    hierarchy = {
        "source": {"kind": "folder", "root": "photos"},
        "levels": LEVELS,
        "exclude": [],
        "holdout": {"maker": ["C"]},
    }
    recipe = tiny_recipe(tmp_path, hierarchy, train={"epochs": 1})
    shutil.copytree(finegrain.train(recipe, "run", data="old"), "copy")
    shutil.move("old", "new")
    monkeypatch.setenv("FINEGRAIN_CACHE", str(tmp_path / "cache"))
    assert "--data" in faults_of(finegrain.evaluate, "run", "odin")
    assert len(finegrain.load_dataset("run", data="new")["train"]) > 0
    assert cli("report", "run", "--out", "report", "--gallery", "--data", "new")[0] == 0
    assert cli("evaluate", "run", "--scores", "odin", "--data", "new")[0] == 0
    assert (
        finegrain.train("copy/recipe.yaml", "copy", data="new").split.hierarchy.source.root == tmp_path / "new/photos"
    )
    picture(tmp_path / "new/photos/C/C1/h/0.png", seed=1)
    assert "h/0.png" in faults_of(finegrain.evaluate, "run", "odin", data="new")


def test_a_broken_picture_costs_only_its_own_verdict(own, cli):
    photo_folder(own / "new", [("a",)], 3)
    write(own / "new/a/1.png", "cut")
    command = ("predict", finegrain.export("run", "detector"), "new", "--out", "verdicts.csv")
    assert cli(*command)[0] == 2
    table = pd.read_csv("verdicts.csv")
    assert (table.error.notna().tolist(), table.verdict.isna().tolist()) == ([False, True, False],) * 2
    assert cli(*command, "--skip-broken")[0] == 0


@pytest.mark.parametrize("column", ["index", "Unnamed: 0", "__index_level_0__", "level_0", "X"])
def test_row_numbers_are_no_score(own, column):
    manifest = finegrain.load_split("run").manifest
    manifest[["id"]].assign(**{column: manifest.index, "mine": 0.5}).to_csv("scores.csv", index=False)
    assert set(finegrain.metrics("scores.csv", "run", "theirs").metrics.score) == {"mine"}
