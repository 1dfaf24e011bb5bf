import subprocess
import sys

import typer.main

import finegrain
from finegrain.cli.commands import app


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
        "run": {"--out", "--data", "--set", "--seeds", "--draws", "--download", "--gallery"},
        "metrics": {"--split", "--out", "--higher-is-known", "--name"},
        "export": {"--out", "--onnx", "--novel", "--accept"},
        "predict": {"--out", "--banner"},
    }
    assert all(
        getattr(finegrain, name).__name__ == name for name in [*flags, *finegrain.__all__] if name != "__version__"
    )
