"""Users' own code, in processes other than the one that registered it."""

import subprocess
import sys

import pandas as pd
from builders import LEAVES, LEVELS, photo_folder, tiny_recipe, write

from finegrain.study.results.run import Run

PLUGIN = """
from pathlib import Path
from torch.nn.functional import cross_entropy
import finegrain

@finegrain.register_method
class Smoothed(finegrain.Method):
    name: str = "smoothed"

    def losses(self, model, batch, rng):
        return {"smooth": cross_entropy(model(batch.images).logits, batch.targets, label_smoothing=0.1)}

@finegrain.register_score
class Length(finegrain.Score):
    name: str = "length"
    reads = ("features",)

    def compute(self, outputs, state):
        return outputs.features.norm(dim=1)

@finegrain.register_source
class Nested(finegrain.FileSource):
    kind: str = "nested"

    def records(self, levels):
        paths = [path.relative_to(self.root) for path in sorted(Path(self.root).rglob("*.png"))]
        return [finegrain.Record(str(path), str(path), path.parts[:-1]) for path in paths]
"""


def test_a_plugin_reaches_slurm_jobs_and_a_run_says_when_it_is_missing(tmp_path, cli):
    source = photo_folder(tmp_path / "photos", LEAVES, 6) | {"kind": "nested"}
    write(tmp_path / "own.yaml", {"source": source, "levels": LEVELS, "holdout": {"variant": ["a"]}})
    keys = {"method": "smoothed", "scores": ["length"], "train": {"epochs": 1, "workers": 1}}
    plugin, recipe = write(tmp_path / "my code.py", PLUGIN), tiny_recipe(tmp_path, **keys)
    command = ["--plugin", plugin, "run", recipe, "--set", "hierarchy=own.yaml", "--out", "out"]
    script = "import finegrain.api.run as own, finegrain.cli as cli; own.write_report = lambda *_: None; cli.main()"
    subprocess.run([sys.executable, "-c", script, *command, "--slurm", "cluster=local"], cwd=tmp_path, check=True)
    run = tmp_path / "out/runs/recipe"
    assert "loss_smooth" in pd.read_csv(run / "history.csv") and set(pd.read_csv(run / "metrics.csv").score) >= {
        "length"
    }
    code, printed = cli("export", run, "--out", tmp_path / "detector")
    assert (code, f"--plugin {plugin}" in printed) == (2, True), printed


def test_a_faulty_plugin_is_named_with_its_line(tmp_path, cli):
    code, printed = cli("--plugin", write(tmp_path / "faulty.py", "import os\nos.nothing\n"), "list")
    assert (code, "faulty.py:2: the plug-in failed (AttributeError" in printed) == (2, True)
    assert "no such Python file" in cli("--plugin", tmp_path / "none.py", "list")[1]


def test_a_script_with_no_guard_runs_under_spawn(tmp_path):
    recipe = tiny_recipe(tmp_path, train={"epochs": 1, "workers": 1})
    lines = "import multiprocessing, finegrain", "multiprocessing.set_start_method('spawn', force=True)"
    script = write(tmp_path / "script.py", "\n".join([*lines, f"finegrain.train({str(recipe)!r}, 'run')"]))
    subprocess.run([sys.executable, script], cwd=tmp_path, check=True, timeout=200)
    assert Run.open(tmp_path / "run").info["finished"]
