import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from builders import (
    LEVELS,
    OUTLIERS,
    faults_of,
    photo_folder,
    picture,
    same_weights,
    scorer_of,
    tiny_recipe,
    weights_of,
    write,
)
from PIL import Image

import finegrain
from finegrain.data.augment import Augmenter, default_steps
from finegrain.methods import METHODS
from finegrain.models.backbones.base import Backbone
from finegrain.training.checkpoints import Checkpoint
from finegrain.training.settings import TrainSettings
from finegrain.training.steps import learning_rate

SMALL = {"ensemble": {"members": 2}, "hdr": {"members": 3}, "a2d": {"members": 2}, "divdis": {"members": 2}}
SMALL |= {"mc_dropout": {"passes": 2}, "split_ensemble": {"threshold": 1, "groups": 2}}
BUILT_IN = list(METHODS)


def test_a_run_holds_what_the_contract_names(trained):
    from sklearn.metrics import roc_auc_score

    scores, metrics = pd.read_parquet(trained.folder / "scores.parquet"), pd.read_csv(trained.folder / "metrics.csv")
    manifest = pd.read_parquet(trained.folder / "split/manifest.parquet")
    assert list(scores) == [
        "id",
        "set",
        "role",
        "lineage",
        "prediction",
        "predicted_lineage",
        "msp",
        "max_logit",
        "energy",
    ]
    assert list(metrics) == ["score", "known", "unknown", "metric", "value", "low", "high", "unit", "units"]
    assert scores.id.tolist() == manifest.id[manifest.set != "train"].tolist()
    assert ((metrics.low <= metrics.value) & (metrics.value <= metrics.high)).all()

    def rows(name):
        return scores[scores.role == "holdout"] if name == "semantic" else scores[scores.set == name]

    aurocs = metrics[metrics.metric == "auroc"]
    assert len(aurocs) == 3 * 6
    for row in aurocs.itertuples():
        sides = [rows(row.known)[row.score], rows(row.unknown)[row.score]]
        assert row.value == pytest.approx(
            roc_auc_score(np.repeat([0, 1], list(map(len, sides))), pd.concat(sides)), abs=1e-9
        )
    units = aurocs[aurocs.score == "msp"].set_index(["known", "unknown"])[["unit", "units"]]
    assert units.loc["test", "L1"].tolist() == ["image", 120]
    assert units.loc["test", "semantic"].tolist() == units.loc["semantic", "shapes"].tolist() == ["node", 4]
    accuracy = metrics.value[metrics.metric == "accuracy"].item()
    assert accuracy == pytest.approx((rows("test").prediction == rows("test").lineage.str[-1]).mean())
    assert accuracy > 2 / len(trained.split.classes)


def test_calibration_agrees_with_scikit_learn(trained):
    from sklearn.metrics import brier_score_loss, log_loss

    from finegrain.study.evaluate.outputs import SavedOutputs

    is_test = (trained.split.manifest.set == "test").to_numpy()
    probabilities = SavedOutputs.load(trained.folder / "outputs.safetensors").outputs.logits.double().softmax(1).numpy()
    sides = np.array(trained.split.labels())[is_test], probabilities[is_test]
    found = trained.metrics.set_index("metric").value
    assert (found["nll"], found["brier"]) == pytest.approx((log_loss(*sides), brier_score_loss(*sides)))


@pytest.mark.parametrize("name", BUILT_IN)
def test_every_method_resumes_to_the_weights_of_an_unbroken_run_and_deploys(tmp_path, monkeypatch, name):
    recipe = tiny_recipe(tmp_path, method={"name": name} | SMALL.get(name, {}), outliers=OUTLIERS)
    whole, save = finegrain.train(recipe, tmp_path / "whole"), Checkpoint.save

    def save_and_stop(*arguments):
        save(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(Checkpoint, "save", save_and_stop)
        finegrain.train(recipe, tmp_path / "broken")
    assert "not finished" in faults_of(finegrain.evaluate, tmp_path / "broken")
    resumed = finegrain.train(recipe, tmp_path / "broken")
    assert same_weights(whole, resumed)
    assert whole.history.loss.tolist() == resumed.history.loss.tolist()

    scores = finegrain.evaluate(resumed, "all").scores
    assert {
        "msp",
        "knn",
        "discriminant",
        *["vim"] * (name not in ("sngp", "duq")),
        *METHODS[name].default_scores,
    } <= set(scores)
    (tmp_path / "a.bmp").write_bytes(whole.split.hierarchy.source.read(scores.id[0]))
    verdict = finegrain.predict(finegrain.export(resumed, tmp_path / "detector"), tmp_path / "a.bmp")
    assert verdict.knn[0] == pytest.approx(scores.knn[0], rel=1e-3, abs=1e-6)


def test_the_seed_decides_and_the_workers_do_not(tmp_path):
    recipe = tiny_recipe(tmp_path, method={"name": "ternary_mixoe", "mix": "cut"}, outliers=OUTLIERS)
    runs = [
        finegrain.train(recipe, tmp_path / f"{w}{s}", set={"train.workers": w, "seed": s})
        for w, s in ((0, 0), (2, 0), (0, 1))
    ]
    assert same_weights(runs[0], runs[1])
    assert not same_weights(runs[0], runs[2])
    assert same_weights(runs[0], finegrain.train(runs[0].folder / "recipe.yaml", tmp_path / "again"))


def test_each_epoch_has_every_image_once_and_augments_it_anew():
    from finegrain.data.loader import Loader, TrainingBatches

    images = [np.asarray(picture(seed=seed, size=(24, 24))) for seed in range(21)]
    augment = Augmenter(default_steps((24, 24), (24, 24)), (24, 24))
    batches = TrainingBatches(images, torch.arange(21), torch.eye(21).__getitem__, None, 0, augment, 10, 1, 0)
    epochs = [
        {int(y): x for b in Loader(batches, torch.device("cpu"), 0)(e) for x, y in zip(b.images, b.labels, strict=True)}
        for e in (0, 1)
    ]
    assert sorted(epochs[0]) == sorted(epochs[1]) == list(range(21)) != list(epochs[0])
    assert sum(not torch.equal(epochs[0][label], epochs[1][label]) for label in range(21)) >= 18


def test_evaluated_images_choose_nothing(tmp_path):
    source = photo_folder(tmp_path / "photos", count=20)
    write(tmp_path / "h.yaml", {"source": source, "levels": LEVELS, "holdout": {"maker": "C"}, "val_fraction": 0.3})
    recipe = tiny_recipe(tmp_path, train={"epochs": 3}, scores=["temperature", "knn"])
    first = finegrain.train(recipe, tmp_path / "first", set={"hierarchy": tmp_path / "h.yaml"})
    for number, key in enumerate(first.scores.id[first.scores.set != "val"]):
        picture(tmp_path / "photos" / key, seed=number)
    second = finegrain.train(recipe, tmp_path / "second", set={"hierarchy": tmp_path / "h.yaml"})
    assert same_weights(first, second)
    is_val = first.scores.set == "val"
    assert np.allclose(first.scores.temperature[is_val], second.scores.temperature[is_val])
    assert not np.allclose(first.scores.knn[~is_val], second.scores.knn[~is_val])
    thresholds = [
        (finegrain.export(run, tmp_path / f"d{n}") / "scores.safetensors").read_bytes()
        for n, run in enumerate((first, second))
    ]
    assert thresholds[0] == thresholds[1]


def test_the_checkpoint_is_the_best_on_validation(tmp_path, monkeypatch):
    from finegrain.training import loop

    states, accuracies = [], iter([0.2, 0.9, 0.5])

    def validate(network, session):
        states.append(network.head.linear.weight.detach().clone())
        return {"val_accuracy": next(accuracies), "val_loss": 1.0}

    monkeypatch.setattr(loop, "_validate", validate)
    run = finegrain.train(tiny_recipe(tmp_path, train={"epochs": 3}), tmp_path / "run")
    assert run.info["chosen_epoch"] == 2
    assert torch.equal(weights_of(run)["head.linear.weight"], states[1])


def test_an_init_takes_this_split_and_seed_and_is_trained_once(tmp_path, caplog):
    caplog.set_level("INFO", "finegrain")
    base = tiny_recipe(tmp_path, file="base.yaml", seed=5)
    write(base, base.read_text().replace("tiny.yaml", "silhouettes"))
    child = tiny_recipe(tmp_path, init="base.yaml", seed=77, train={"epochs": 1, "lr": 1e-12})
    runs = [
        finegrain.train(child, tmp_path / method, set={"method": method, "outliers": OUTLIERS})
        for method in ("oe", "mixoe")
    ]
    assert caplog.text.count("Training base into") == 1
    alone = finegrain.train(tiny_recipe(tmp_path, file="alone.yaml", seed=77), tmp_path / "alone")
    for run in runs:
        assert torch.allclose(weights_of(run)["head.linear.weight"], weights_of(alone)["head.linear.weight"])
    assert same_weights(runs[0], finegrain.train(runs[0].folder / "recipe.yaml", tmp_path / "again"))


def test_a_frozen_trunk_runs_once_and_its_head_converges(tmp_path, monkeypatch):
    from sklearn.linear_model import LogisticRegression

    monkeypatch.setenv("FINEGRAIN_CACHE", str(tmp_path / "cache"))  # Another test may have run this trunk.
    tiny_recipe(tmp_path, file="base.yaml", train={"epochs": 1})
    recipe = tiny_recipe(tmp_path, init="base.yaml", model={"freeze": "all"}, train={"weight_decay": 0.01})
    seen, frozen_part = [], Backbone.frozen_part

    def counting(backbone, images):
        seen.append(len(images) if images.ndim == 4 and len(images) > 2 else 0)
        return frozen_part(backbone, images)

    monkeypatch.setattr(Backbone, "frozen_part", counting)
    run = finegrain.train(recipe, tmp_path / "first")
    assert sum(seen) >= len(run.split.manifest)
    seen.clear()
    finegrain.train(recipe, tmp_path / "second", set={"method": "hdr", "train.epochs": 1})
    assert sum(seen) == 0

    known = scorer_of(run).known
    oracle = LogisticRegression(C=1 / (0.01 * len(known.train_labels)), tol=1e-8, max_iter=5000)
    oracle.fit(known.train.features, known.train_labels)
    assert known.val.logits.softmax(1).numpy() == pytest.approx(oracle.predict_proba(known.val.features), abs=5e-3)


def test_outliers_are_checked_against_the_evaluation_sets(tmp_path, caplog):
    dogs = photo_folder(tmp_path / "dogs", [("n02085620-Chihuahua",)])
    pool = photo_folder(tmp_path / "pool", [("n02085620", "images"), ("n02690373",), ("n01440764",)], 4)
    Image.open(tmp_path / "dogs/n02085620-Chihuahua/0.png").resize((96, 72)).save(
        tmp_path / "pool/n01440764/copy.jpg", quality=90
    )
    recipe = tiny_recipe(
        tmp_path, {"true_ood": {"dogs": dogs}}, method="oe", outliers=pool | {"exclude": "imagenet-aircraft"}
    )
    assert "Outliers: 8 kept + 5 dropped" in finegrain.check(recipe)
    assert "share 1 class with the set 'dogs'" in caplog.text
    assert "n01440764/copy.jpg = dogs/" in caplog.text
    caplog.clear()
    assert "Outliers: 8 kept" in finegrain.check(recipe, set=["outliers.exclude=[imagenet-dogs]"])
    assert "share" not in caplog.text


def test_schedules_follow_torchs():
    optimizer = torch.optim.SGD([torch.zeros(1)], 0.1)
    cosine = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 20, 1e-3)
    for step in range(20):
        assert learning_rate(TrainSettings(lr=0.1, min_lr=1e-3), step, 20) == pytest.approx(cosine.get_last_lr()[0])
        optimizer.step(), cosine.step()
    stepped = TrainSettings(lr=1, schedule="step", warmup=0.03)
    assert [learning_rate(stepped, step, 100) for step in (0, 3, 59, 60, 85)] == pytest.approx([0.25, 1, 1, 0.1, 0.01])


def test_a_diverged_run_is_reported_and_the_others_go_on(tmp_path, cli):
    bad = tiny_recipe(tmp_path, file="bad.yaml", train={"epochs": 2, "lr": 1e30, "optimizer": "sgd"})
    code, printed = cli("run", bad, tiny_recipe(tmp_path, file="good.yaml"), "--out", tmp_path / "out")
    assert code == 1
    assert "the loss is not finite" in printed
    assert "bad failed" in (tmp_path / "out/report/index.html").read_text()
    assert (tmp_path / "out/runs/good/metrics.csv").is_file()


def test_scores_are_added_without_the_model(trained, tmp_path, cli):
    run = shutil.copytree(trained.folder, tmp_path / "run")
    (run / "model.safetensors").unlink()
    assert cli("evaluate", run, "--scores", "vim,{name: knn, k: 3}")[0] == 0
    scores = pd.read_parquet(run / "scores.parquet")
    assert list(scores)[6:] == ["msp", "max_logit", "energy", "vim", "knn"]
    assert scores.msp.equals(trained.scores.msp)
    assert "knn" in set(pd.read_csv(run / "metrics.csv").score)
    code, printed = cli("evaluate", run, "--scores", "pds,enrgy")
    assert code == 2
    assert "Did you mean 'energy'" in printed
    assert "needs an ensemble's members" in cli("evaluate", run, "--scores", "pds")[1]


def test_settings_and_the_headline_score_are_chosen_on_tuning_holdouts(tmp_path):
    from sklearn.metrics import roc_auc_score

    from finegrain.study.report.study import Measured

    scores = ["msp", "mahalanobis", {"name": "knn", "tune": {"k": [1, 5, 40]}}]
    assert "no `tuning` hold-outs" in faults_of(finegrain.check, tiny_recipe(tmp_path, scores=scores))
    recipe = tiny_recipe(
        tmp_path, {"tuning": {"family": "Swift 200"}}, scores=scores, train={"epochs": 2, "checkpoint": "last"}
    )
    run = finegrain.train(recipe, tmp_path / "run")

    def on_tuning(table, name):
        rows = table[table.set.isin(["val", "tuning"])]
        return roc_auc_score(rows.set == "tuning", rows[name])

    assert Measured(run, ["msp", "mahalanobis", "knn"]).headline == max(
        ("msp", "mahalanobis", "knn"), key=lambda name: on_tuning(run.scores, name)
    )
    assert "tuning" not in set(run.metrics.unknown[run.metrics.known == "test"])
    chosen = run.info["scores"]["knn"]["used"]["k"]
    assert chosen == max(
        (1, 5, 40), key=lambda k: on_tuning(finegrain.evaluate(run, [{"name": "knn", "k": k}]).scores, "knn")
    )


def test_a_repeated_command_restores_the_recipes_scores_and_keeps_added_ones(tmp_path):
    recipe = tiny_recipe(tmp_path, scores=["knn"])
    original = finegrain.train(recipe, tmp_path / "run").scores.knn
    changed = finegrain.evaluate(tmp_path / "run", "{name: knn, k: 1},vim").scores
    detector = finegrain.export(tmp_path / "run", tmp_path / "detector", novel="knn")
    assert '"k": 1' in (detector / "detector.json").read_text()
    again = finegrain.train(recipe, tmp_path / "run", set=["detector.accept=0.9", "scores=[msp, knn]"]).scores
    assert list(again)[6:] == ["msp", "knn", "vim"]
    assert (again.knn.equals(original), again.vim.equals(changed.vim)) == (True, True)
    shifted = finegrain.train(recipe, tmp_path / "run", set=["shift={corruptions: noise, severities: 1}"]).scores
    assert shifted.vim.notna().all()
