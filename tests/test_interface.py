import inspect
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
        "fit": {"--out", "--levels", "--group", "--irrelevant", "--effort", "--accept", "--set", "--data"}
        | {
            "--unlabelled",
            "--unlabelled-boxes",
            "--thumbnails",
            "--skip-broken",
            "--slurm",
            "--margin",
            "--square",
            "--turn",
        }
        | {"--boxes", "--min-confidence", "--categories"},
        "init": {"--out", "--levels", "--boxes"},
        "serve": {"--host", "--port", "--no-token", "--label-studio-folder", "--label-studio-host"}
        | {"--max-megabytes", "--max-megapixels", "--max-boxes", "--max-queue"},
        "list": {"--copy"},
        "check": {"--data", "--set"},
        "split": {"--out", "--data", "--draw", "--download"},
        "train": {"--out", "--data", "--set", "--download"},
        "evaluate": {"--scores", "--data"},
        "report": {"--out", "--gallery", "--data", "--set"},
        "run": {"--out", "--data", "--set", "--seeds", "--draws", "--download", "--gallery", "--slurm"},
        "cache": {"--clear"},
        "schema": {"--out"},
        "metrics": {"--split", "--out", "--higher-is-known", "--name"},
        "export": {"--out", "--onnx", "--novel", "--accept", "--data", "--thumbnails"},
        "predict": {"--out", "--banner", "--skip-broken", "--group-by", "--slurm", "--explain", "--format", "--draw"}
        | {"--boxes", "--min-confidence", "--categories"},
        "edit": {"--out", "--rename", "--remove", "--keep", "--forget"},
        "calibrate": {"--skip-broken", "--out", "--accept", "--banner"}
        | {"--boxes", "--min-confidence", "--categories"},
        "discover": {"--out", "--like", "--sample", "--banner", "--skip-broken", "--group-by", "--slurm"}
        | {"--boxes", "--min-confidence", "--categories"},
        "count": {"--out", "--sample", "--checked", "--group-by", "--banner", "--skip-broken", "--slurm"}
        | {"--boxes", "--min-confidence", "--categories"},
        "sort": {
            "--out",
            "--levels",
            "--set",
            "--skip-broken",
            "--slurm",
            "--boxes",
            "--min-confidence",
            "--categories",
        },
        "suggest": {"--out", "--count", "--banner", "--skip-broken", "--boxes", "--min-confidence", "--categories"},
        "add": {"--skip-broken", "--out", "--banner", "--unlabelled", "--unlabelled-boxes"}
        | {"--boxes", "--min-confidence", "--categories"},
    }
    assert all(
        getattr(finegrain, name).__name__ == name for name in [*flags, *finegrain.__all__] if name != "__version__"
    )


def test_the_public_functions_and_classes_keep_their_names_and_arguments():
    def arguments(function):
        signature = inspect.signature(function).parameters.values()
        return " ".join("*" * (p.kind == p.KEYWORD_ONLY) + p.name + "=" * (p.default is not p.empty) for p in signature)

    public = {name: getattr(finegrain, name) for name in dir(finegrain)}
    assert {name: arguments(thing) for name, thing in public.items() if inspect.isfunction(thing)} == {
        "cache": "parts= *clear=",
        "check": "files *data= *set=",
        "evaluate": "run scores= *data=",
        "evaluate_model": "model split out *image_size= *resize= *mean= *std= *classes= *scores= *name= "
        "*data= *features=",
        "export": "run out *onnx= *novel= *accept= *data= *thumbnails=",
        "fit": "source out *levels= *group= *irrelevant= *unlabelled= *unlabelled_boxes= *effort= *accept= *set= "
        "*data= *thumbnails= *skip_broken= "
        "*slurm= *boxes= *min_confidence= *categories= *margin= *square= *turn=",
        "init": "source out= *levels= *boxes=",
        "serve": "detector *host= *port= *no_token= *max_megabytes= *max_megapixels= *max_boxes= *max_queue= "
        "*label_studio_folder= *label_studio_host=",
        "list": "name= *copy=",
        "load_dataset": "split *image_size= *data=",
        "load_split": "split *data=",
        "metrics": "scores split out *higher_is_known= *name=",
        "predict": "detector images out= *banner= *skip_broken= *group_by= *slurm= *explain= "
        "*boxes= *min_confidence= *categories= *format= *draw=",
        "edit": "detector out *rename= *remove= *keep= *forget=",
        "calibrate": "detector labels out= *accept= *banner= *boxes= *min_confidence= *categories= *skip_broken=",
        "discover": "detector images out *like= *sample= *banner= *skip_broken= *group_by= *slurm= "
        "*boxes= *min_confidence= *categories=",
        "count": "detector images out= *sample= *checked= *group_by= *banner= *skip_broken= *slurm= "
        "*boxes= *min_confidence= *categories=",
        "sort": "images out *levels= *set= *skip_broken= *slurm= *boxes= *min_confidence= *categories=",
        "suggest": "detector images out= *count= *banner= *skip_broken= *boxes= *min_confidence= *categories=",
        "add": "detector labels out *unlabelled= *unlabelled_boxes= "
        "*banner= *boxes= *min_confidence= *categories= *skip_broken=",
        "register_source": "source",
        "register_method": "method",
        "register_score": "score",
        "report": "runs out *gallery= *data= *set=",
        "run": "recipes out *data= *set= *seeds= *draws= *download= *gallery= *slurm=",
        "schema": "out=",
        "split": "hierarchy out *data= *draw= *download=",
        "train": "recipe out *data= *set= *download=",
    }
    others = {name for name, thing in public.items() if not inspect.isfunction(thing)}
    assert others == {"InputError", "RunError", "Method", "Score", "Detector", "FileSource", "Record", "__version__"}
    hooks = dict.fromkeys(("build", "start", "losses", "after_step", "after_epoch", "finish"), finegrain.Method)
    hooks |= dict.fromkeys(("fit", "compute"), finegrain.Score)
    assert {name: arguments(getattr(owner, name)).removeprefix("self ") for name, owner in hooks.items()} == {
        "build": "blueprint",
        "start": "model session",
        "losses": "model batch rng",
        "after_step": "model batch",
        "after_epoch": "model epoch session",
        "finish": "model session",
        "fit": "known",
        "compute": "outputs state",
    }
