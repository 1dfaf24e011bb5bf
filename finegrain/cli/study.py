"""The commands of a study."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

import finegrain
from finegrain._util.parallel import is_main_process
from finegrain.cli.flags import (
    Boxes,
    Data,
    Download,
    Gallery,
    Levels,
    Moved,
    Named,
    Out,
    Set,
    Slurm,
)

app = Typer()


def _show(run: Any) -> None:
    metrics = run.metrics
    for value in metrics.value[metrics.metric == "accuracy"]:
        print(f"Accuracy on known test images: {value:.3f}")
    aurocs = metrics[(metrics.metric == "auroc") & (metrics.known != "val")]
    if len(aurocs):
        columns = aurocs.unknown.where(aurocs.known == "test", "STAUROC " + aurocs.unknown)
        table = aurocs.assign(AUROC=columns).pivot_table("value", "score", "AUROC", sort=False).rename_axis(index=None)
        print(table.to_string(float_format="{:.3f}".format))
    print(f"The run is in {run.folder}")


@app.command()
def init(
    source: Annotated[Path, Argument(help="Class folders, a table of labels, or a detection dataset.")],
    out: Annotated[Path, Option(help="The folder for the files.")] = Path(),
    levels: Levels = None,
    boxes: Boxes = None,
) -> None:
    """Write a commented hierarchy and recipe for your own data, and their schemas."""
    hierarchy, recipe = finegrain.init(source, out, levels=levels, boxes=boxes)
    best = recipe.with_name("best.yaml")
    print(f"Wrote {hierarchy}, {best} and {recipe}. Read them, then:\n  finegrain run {best} --out out/first")


@app.command("list")
def list_(
    name: Annotated[str | None, Argument(help="A shipped recipe or hierarchy to print.")] = None,
    copy: Annotated[Path | None, Option(metavar="FOLDER", help="Copy it there, with the files that it needs.")] = None,
) -> None:
    """Show or copy the hierarchies and recipes that ship, and name the methods and scores."""
    print(finegrain.list(name, copy=copy))


@app.command()
def check(files: Annotated[list[str], Argument(help=Named)], data: Data = None, overrides: Set = None) -> None:
    """Validate recipes or hierarchies against their data, without training."""
    print(finegrain.check(files, data=data, set=overrides or []))


@app.command()
def split(
    hierarchy: Annotated[str, Argument(help=Named)],
    out: Out,
    data: Data = None,
    draw: Annotated[int, Option(min=0, help="Which draw of sampled hold-outs.")] = 0,
    download: Download = False,
) -> None:
    """Make and audit the known and held-out sets of a hierarchy."""
    print(finegrain.split(hierarchy, out, data=data, draw=draw, download=download).summary())


@app.command()
def train(
    recipe: Annotated[str, Argument(help=Named)],
    out: Out,
    data: Data = None,
    overrides: Set = None,
    download: Download = False,
) -> None:
    """Split, train and evaluate one recipe."""
    finished = finegrain.train(recipe, out, data=data, set=overrides or [], download=download)
    if is_main_process():
        _show(finished)


@app.command()
def evaluate(
    run: Path,
    scores: Annotated[str | None, Option(metavar="A,B", help="The scores to add, or `all`.")] = None,
    data: Moved = None,
) -> None:
    """Add scores to a run, without training."""
    _show(finegrain.evaluate(run, scores, data=data))


@app.command()
def report(
    runs: Annotated[list[Path], Argument(help="Runs, or folders of runs.")],
    out: Out,
    gallery: Gallery = False,
    data: Moved = None,
    overrides: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="A key of the `report` block, as in baseline=oe.")
    ] = None,
) -> None:
    """Compare runs in one page, with figures and tables."""
    print(f"The report is {finegrain.report(runs, out, gallery=gallery, data=data, set=overrides or [])}")


@app.command()
def run(
    recipes: Annotated[list[str], Argument(help=Named)],
    out: Out,
    data: Data = None,
    overrides: Set = None,
    seeds: Annotated[str | None, Option(metavar="N", help="Repeat with N seeds, or with a list: 0,1,2.")] = None,
    draws: Annotated[str | None, Option(metavar="N", help="Repeat over N draws of sampled hold-outs.")] = None,
    download: Download = False,
    gallery: Gallery = False,
    slurm: Slurm = None,
) -> None:
    """Split, train, evaluate and report. Finished runs are skipped."""
    page = finegrain.run(
        recipes,
        out,
        data=data,
        set=overrides or [],
        download=download,
        gallery=gallery,
        slurm=slurm,
        seeds=seeds,
        draws=draws,
    )
    if is_main_process():
        print(f"The report is {page}")


@app.command()
def metrics(
    scores: Annotated[Path, Argument(metavar="SCORES.csv", help="A column `id`, and one column per score.")],
    split: Annotated[Path, Option(help="The split that the ids belong to.")],
    out: Out,
    higher_is_known: Annotated[bool, Option("--higher-is-known", help="The scores are confidences.")] = False,
    name: Annotated[str | None, Option(help="The run's name in reports. [default: the file's]")] = None,
) -> None:
    """Turn scores that were made elsewhere into a run."""
    _show(finegrain.metrics(scores, split, out, higher_is_known=higher_is_known, name=name))


@app.command()
def export(
    run: Path,
    out: Out,
    onnx: Annotated[bool, Option("--onnx", help="Also write the detector as one ONNX graph.")] = False,
    novel: Annotated[str | None, Option(metavar="SCORE", help="In place of the recipe's detector.novel.")] = None,
    accept: Annotated[float | None, Option(help="In place of the recipe's detector.accept.")] = None,
    data: Moved = None,
    thumbnails: Annotated[bool, Option("--thumbnails", help="Keep a few training pictures, for `discover`.")] = False,
) -> None:
    """Write a run's self-contained detector."""
    folder = finegrain.export(run, out, onnx=onnx, novel=novel, accept=accept, data=data, thumbnails=thumbnails)
    print(f"The detector is in {folder}")


@app.command()
def schema(out: Annotated[Path, Option(help="The folder for the two files.")] = Path()) -> None:
    """Write JSON Schemas, from which editors complete recipes and hierarchies."""
    hierarchy, recipe = finegrain.schema(out)
    print(f"Wrote {hierarchy} and {recipe}. Start a recipe with:\n  # yaml-language-server: $schema={recipe.name}")
