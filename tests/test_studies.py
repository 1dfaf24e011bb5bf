"""Grids, Slurm, trackers and runs that fail."""

import json

import pytest
from builders import OUTLIERS, faults_of, same_weights, tiny_recipe, write

import finegrain
from finegrain._util.errors import Faults
from finegrain._util.parallel import usable_cores
from finegrain.methods.oe import OutlierExposure
from finegrain.study.plan.planner import plan_runs

ONE_EPOCH = {"epochs": 1}


def plans_of(recipe, *overrides):
    faults = Faults()
    plans = plan_runs([recipe], None, overrides, False, faults)
    faults.raise_any()
    return plans


def test_a_grid_makes_a_run_of_each_combination_and_keeps_seeds_as_repeats(tmp_path):
    grid = {"train.lr": ["1e-3", "3e-4"], "method": {"mix": ["linear", "cut"]}, "seed": [3, 5]}
    recipe = tiny_recipe(tmp_path, method="mixoe", outliers=OUTLIERS, grid=grid)
    plans = plans_of(recipe)
    assert [(p.recipe.train.lr, p.recipe.method.mix, p.recipe.seed) for p in plans] == [
        (lr, mix, seed) for lr in (1e-3, 3e-4) for mix in ("linear", "cut") for seed in (3, 5)
    ]
    assert (plans[-1].recipe.name, plans[-1].folder_name) == ("recipe lr=3e-4 mix=cut", "recipe-lr-3e-4-mix-cut-seed5")
    assert len({plan.family for plan in plans}) == 4
    assert "grid" not in plans[0].resolved()
    narrowed = plans_of(recipe, "train.lr=0.1", "seed=1", "grid.method.mix=[cut]")
    assert [(p.recipe.name, p.recipe.train.lr, p.recipe.seed) for p in narrowed] == [("recipe mix=cut", 0.1, 1)]
    assert len(plans_of(recipe, "grid=null")) == 1
    assert len({plan.folder_name[:120] for plan in plans_of(recipe, f"name={'x' * 300}")}) == 8


def test_a_grid_reaches_an_init_only_where_it_must(tmp_path):
    tiny_recipe(tmp_path, file="base.yaml", grid={"train.epochs": [7, 8]})
    grid = {"train.lr": [0.1, 0.2], "model.image_size": [16, 24], "init.train.batch_size": [4]}
    plans = plans_of(tiny_recipe(tmp_path, init="base.yaml", grid=grid))
    inits = {(p.init.recipe.model.image_size[0], p.init.recipe.train.batch_size, p.init.training_key) for p in plans}
    assert sorted(init[:2] for init in inits) == [(16, 4), (24, 4)]
    assert {plan.init.recipe.train.epochs for plan in plans} == {2}


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ("[1, 2]", "write keys and their values"),
        ("{train.lr: 0.1}", "recipe.yaml:3: grid.train.lr: list the values"),
        ("{train.lrr: [0.1]}", "Did you mean 'lr'"),
        ("\n  train.lr:\n  - 0.1\n  - -1", "recipe.yaml:6: train.lr: this should be greater than 0"),
        ("{extends: [a, b]}", "cannot vary `extends`"),
        (f"{{train.epochs: {list(range(1, 41))}, train.batch_size: {list(range(2, 42))}}}", "1,600 combinations"),
    ],
)
def test_a_faulty_grid_is_named(tmp_path, grid, message):
    recipe = tiny_recipe(tmp_path)
    write(recipe, f"hierarchy: tiny.yaml\nmodel: {{backbone: resnet_mini, image_size: 16}}\ngrid: {grid}\n")
    assert message in faults_of(finegrain.check, recipe)


def test_a_study_goes_past_any_failure_and_spares_what_depends_on_it(tmp_path, monkeypatch, caplog):
    caplog.set_level("INFO", "finegrain")
    monkeypatch.setattr("finegrain.api.run.write_report", lambda *_: None)
    monkeypatch.setattr(OutlierExposure, "losses", lambda *_: 1 / 0)
    tiny_recipe(tmp_path, file="bad.yaml", train={"epochs": 1, "lr": 1e30, "optimizer": "sgd"})
    recipes = [
        tiny_recipe(tmp_path, file="child.yaml", init="bad.yaml", grid={"train.lr": [1, 2]}),
        tiny_recipe(tmp_path, file="buggy.yaml", method="oe", outliers=OUTLIERS),
        tiny_recipe(tmp_path, file="good.yaml", train=ONE_EPOCH),
    ]
    with pytest.raises(finegrain.RunError) as raised:
        finegrain.run(recipes, tmp_path / "out")
    assert str(raised.value).count("its init, bad, failed") == 2
    assert "buggy failed and is not in the report: ZeroDivisionError" in str(raised.value)
    assert caplog.text.count("Training bad into") == 1
    assert (tmp_path / "out/runs/good/metrics.csv").is_file()


def test_slurm_jobs_train_a_shared_init_once_and_give_the_local_weights(tmp_path, monkeypatch, cli):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setattr("finegrain.api.run.write_report", lambda *_: None)
    tiny_recipe(tmp_path, file="base.yaml", train={"epochs": 1, "lr": 0.0123})
    recipe = tiny_recipe(tmp_path, init="base.yaml", train={"optimizer": "sgd"}, grid={"train.lr": [0.1, 1e30]})
    command = "run", recipe, "--out", tmp_path / "out", "--slurm", "cluster=local,timeout_min=10,partition=a,b"
    code, printed = cli(*command)
    assert (code, "recipe-lr-1e+30 failed" in printed, "the loss is not finite" in printed) == (1, True, True)
    logs = [path.read_text() for path in tmp_path.glob("out/slurm/*.out")]
    assert (len(logs), sum(log.count("Training base into") for log in logs)) == (3, 1)
    monkeypatch.setenv("FINEGRAIN_CACHE", str(tmp_path / "other-cache"))
    local = finegrain.train(recipe, tmp_path / "local", set={"train.lr": 0.1})
    assert same_weights(local, tmp_path / "out/runs/recipe-lr-0.1")
    assert cli(*command, "--set", "grid.train.lr=[0.1]")[0] == 0
    assert len(list(tmp_path.glob("out/slurm/*.out"))) == 3


def test_slurm_gets_the_options_and_its_refusal_is_passed_on(tmp_path, monkeypatch):
    for name, script in (("srun", ""), ("sbatch", f'cp "$1" {tmp_path}/sent; echo "no such partition" >&2; exit 1')):
        write(tmp_path / "bin" / name, f"#!/bin/sh\n{script}\n").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=":")
    study = tiny_recipe(tmp_path), tmp_path / "out"
    assert "no such partition" in faults_of(finegrain.run, *study, slurm="partition=a,b, gpus_per_node=2,time=90")
    wanted = {"#SBATCH --partition=a,b", "#SBATCH --gpus-per-node=2", "#SBATCH --time=90"}
    assert wanted <= set((tmp_path / "sent").read_text().splitlines())
    faults_of(finegrain.run, *study, slurm="time=1-10:00:00,cpus_per_gpu=6,gpus_per_node=1,max_num_timeout=9")
    sent = (tmp_path / "sent").read_text()
    assert "--time=2040\n" in sent and "--cpus-per-gpu=6" in sent and "--cpus-per-task" not in sent
    assert "each needs two" in faults_of(finegrain.run, *study, slurm="tasks_per_node=20")
    assert "Did you mean 'partition'" in faults_of(finegrain.run, *study, slurm={"partiton": "a"})
    assert "write KEY=VALUE" in faults_of(finegrain.run, *study, slurm="gpu")


@pytest.mark.parametrize(
    ("told", "cores"),
    [
        ({}, 4),
        ({"SLURM_LOCALID": "1", "SLURM_CPUS_PER_TASK": "8"}, 8),
        ({"SLURM_LOCALID": "0", "SLURM_CPUS_ON_NODE": "16"}, 8),
    ],
)
def test_cores_that_slurm_has_bound_are_not_divided_again(monkeypatch, told, cores):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: set(range(8)))
    for name, value in (told | {"LOCAL_WORLD_SIZE": "2"}).items():
        monkeypatch.setenv(name, value)
    assert usable_cores() == cores


def test_mlflow_takes_any_set_name_and_keeps_one_run(tmp_path, monkeypatch):
    import mlflow

    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "mlruns").as_uri())
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    true_ood = {"shapes (other)": {"kind": "silhouettes", "subject": "foreign", "per_class": 8}}
    recipe = tiny_recipe(tmp_path, {"true_ood": true_ood}, train={"epochs": 1, "trackers": "mlflow"}, scores="msp")
    for scores in ("msp", "msp,energy"):
        finegrain.train(recipe, tmp_path / "run", set={"scores": scores.split(",")})
    (run,) = mlflow.search_runs(search_all_experiments=True, output_format="list")
    assert {"loss", "auroc/energy/test/shapes _other_"} <= set(run.data.metrics)


def test_tensorboard_gets_the_history_and_the_results(tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    recipe = tiny_recipe(tmp_path)
    run = finegrain.train(recipe, tmp_path / "run", set={"train.trackers": "tensorboard"})
    events = EventAccumulator(str(run.folder / "trackers/finegrain")).Reload()
    assert [event.value for event in events.Scalars("loss")] == pytest.approx(run.history.loss.tolist())
    auroc = run.metrics.query("score == 'msp' and unknown == 'L1' and metric == 'auroc'").value.item()
    assert events.Scalars("auroc/msp/test/L1")[0].value == pytest.approx(auroc)
    assert "pip install dvclive" in faults_of(finegrain.check, recipe, set={"train.trackers": "dvclive"})
    assert "Did you mean 'wandb'" in faults_of(finegrain.check, recipe, set={"train.trackers": "wand"})
    assert json.loads((run.folder / "run.json").read_text())["key"] == plans_of(recipe)[0].training_key


def test_the_cache_is_shown_and_cleared_and_other_files_stay(tmp_path, monkeypatch, cli):
    monkeypatch.setenv("FINEGRAIN_CACHE", str(tmp_path))
    for path in ("images-v1/8x8/a.npy", "prints-v1/a.npy", "images/mine.jpg"):
        write(tmp_path / path, "x" * 1_500_000)
    assert f"3.0 MB in {tmp_path}" in cli("cache")[1]
    assert "Cleared 1.5 MB" in cli("cache", "images", "--clear")[1]
    assert cli("cache", "print", "--clear")[0] == 2
    assert "Cleared 1.5 MB" in cli("cache", "--clear")[1]
    assert {path.name for path in tmp_path.rglob("*")} == {"images", "mine.jpg", "locks-v1", "gate"}
