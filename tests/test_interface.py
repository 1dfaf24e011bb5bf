import re
import subprocess
import sys

import typer.main
from builders import ROOT

import finegrain
from finegrain.cli.commands import app
from finegrain.methods import METHODS
from finegrain.models.settings import ModelSettings
from finegrain.pipeline.recipe import Recipe
from finegrain.scores import SCORES
from finegrain.sources import SOURCES
from finegrain.splits.hierarchy import Hierarchy
from finegrain.training.settings import TrainSettings


def test_importing_and_help_load_nothing_heavy():
    code = "import sys, finegrain, finegrain.cli; print({'torch', 'pandas', 'numpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_the_commands_keep_their_flags_and_each_has_a_function():
    commands = typer.main.get_command(app).commands
    flags = {
        name: {o for p in command.params for o in p.opts if o.startswith("--")} for name, command in commands.items()
    }
    assert flags == {
        "init": {"--out"},
        "list": {"--copy"},
        "check": {"--data", "--set"},
        "split": {"--out", "--data", "--draw", "--download"},
        "train": {"--out", "--data", "--set", "--download"},
        "evaluate": {"--scores"},
        "report": {"--out", "--gallery"},
        "run": {"--out", "--data", "--set", "--seeds", "--draws", "--download", "--gallery", "--slurm"},
        "cache": {"--clear"},
        "schema": {"--out"},
        "metrics": {"--split", "--out", "--higher-is-known", "--name"},
        "export": {"--out", "--onnx", "--novel", "--accept"},
        "predict": {"--out", "--banner"},
    }
    assert all(
        getattr(finegrain, name).__name__ == name for name in [*flags, *finegrain.__all__] if name != "__version__"
    )


def test_the_manuals_python_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for registry in (METHODS, SCORES):
        monkeypatch.setattr(registry, "_classes", dict(registry._classes))
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)
    exec("\n".join(examples), {"__name__": "examples"})
    assert "from_centre" in (tmp_path / "out/smoothed/metrics.csv").read_text()
    assert "mine" in (tmp_path / "out/report/tables/comparison.csv").read_text()


def test_the_manual_names_every_method_score_and_key():
    pages = {"methods": METHODS, "scores": SCORES, "hierarchies": [*SOURCES, *Hierarchy.model_fields]}
    pages["recipes"] = [*Recipe.model_fields, *ModelSettings.model_fields, *TrainSettings.model_fields]
    for page, names in pages.items():
        text = (ROOT / f"docs/{page}.md").read_text()
        assert [name for name in names if not re.search(rf"(`|\n){name}\b", text)] == []
