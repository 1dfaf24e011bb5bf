"""The commands and their flags. Nothing heavy is imported until one runs."""

import os
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option, Typer

import finegrain
from finegrain.runtime.launch import is_main_process
from finegrain.runtime.plugins import load_plugins

app = Typer(
    help="Fine-grained out-of-distribution detection for images.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Out = Annotated[Path, Option("--out", help="Where to write.")]
Data = Annotated[Path | None, Option(help="The folder that relative roots start from. [default: $FINEGRAIN_DATA]")]
Moved = Annotated[Path | None, Option("--data", help="The folder of the pictures, if they have moved.")]
Set = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Override a recipe key, as in train.lr=3e-4.")
]
Download = Annotated[bool, Option("--download", help="Fetch a missing dataset that has a public archive.")]
Gallery = Annotated[bool, Option("--gallery", help="Put the pictures of the worst mistakes into the report.")]
Images = Annotated[list[Path], Argument(metavar="IMAGE_OR_FOLDER...")]
Banner = Annotated[int | None, Option(min=0, help="Rows to cut off each image's foot. [default: as in training]")]
SkipBroken = Annotated[bool, Option("--skip-broken", help="Exit with 0 even if some images are broken.")]
GroupBy = Annotated[
    str | None,
    Option(metavar="folder|PATTERN", help="What the pictures of one object share: a folder, or a part of their names."),
]
Slurm = Annotated[
    str | None, Option(metavar="KEY=VALUE,...", help="Send the work to Slurm, as in partition=gpu,gpus_per_node=1.")
]
Levels = Annotated[str | None, Option(metavar="A,B,C", help="The label columns or level names, from the top.")]
Accept = Annotated[float | None, Option(help="The share of known pictures to accept. [default: 0.95]")]
Named = "A YAML file, or a name from `finegrain list`."


def _show_version(wanted: bool) -> None:
    if wanted:
        print(finegrain.__version__)
        raise Exit


@app.callback()
def _options(
    version: Annotated[bool, Option("--version", callback=_show_version, help="Show the version.")] = False,
    plugin: Annotated[
        list[Path] | None,
        Option(metavar="FILE.py", help="Run this file first, to register its methods, scores or sources."),
    ] = None,
    device: Annotated[
        str | None, Option(help="Such as cpu, cuda:1 or mps. [default: $FINEGRAIN_DEVICE, or auto]")
    ] = None,
) -> None:
    # Worker processes and Slurm jobs inherit the environment.
    if device:
        os.environ["FINEGRAIN_DEVICE"] = device
    load_plugins(plugin or [])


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
def fit(
    source: Annotated[Path, Argument(help="Pictures in class folders, a table of labels, or a hierarchy file.")],
    out: Annotated[Path, Option(metavar="DETECTOR", help="The detector's folder.")],
    levels: Levels = None,
    group: Annotated[
        str | None,
        Option(metavar="COLUMN", help="What names one object's pictures. With no table: folder, or a name pattern."),
    ] = None,
    irrelevant: Annotated[Path | None, Option(metavar="FOLDER", help="Junk, which is to be called foreign.")] = None,
    effort: Annotated[
        str, Option(metavar="quick|standard|thorough", help="One small backbone; a search; or a search and tuning.")
    ] = "standard",
    accept: Accept = None,
    overrides: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="Fix a recipe key, as in model.image_size=112.")
    ] = None,
    data: Data = None,
    thumbnails: Annotated[bool, Option(help="Keep a few small pictures, for the card and for `discover`.")] = True,
    skip_broken: Annotated[bool, Option("--skip-broken", help="Leave out missing and broken pictures.")] = False,
    slurm: Slurm = None,
) -> None:
    """Make a detector from labelled pictures, and say how good it is."""
    detector = finegrain.fit(
        source,
        out,
        levels=levels,
        group=group,
        irrelevant=irrelevant,
        effort=effort,
        accept=accept,
        set=overrides or [],
        data=data,
        thumbnails=thumbnails,
        skip_broken=skip_broken,
        slurm=slurm,
    )
    if is_main_process():
        from finegrain.detector.card.sentences import in_sentences

        print(*in_sentences(detector.estimate), f"The detector is in {out}. Read {out / 'card.html'}", sep="\n")


@app.command()
def init(
    source: Annotated[Path, Argument(metavar="FOLDER_OR_CSV", help="Images in class folders, or a table of labels.")],
    out: Annotated[Path, Option(help="The folder for the files.")] = Path(),
    levels: Levels = None,
) -> None:
    """Write a commented hierarchy and recipe for your own data, and their schemas."""
    hierarchy, recipe = finegrain.init(source, out, levels=levels)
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
def predict(
    detector: Path,
    images: Images,
    out: Annotated[Path, Option(metavar="FILE.csv", help="Where to write the verdicts.")],
    banner: Banner = None,
    skip_broken: SkipBroken = False,
    group_by: GroupBy = None,
    slurm: Slurm = None,
) -> None:
    """Say of each image whether it is known, novel or foreign."""
    verdicts = finegrain.predict(
        detector, images, out, banner=banner, skip_broken=skip_broken, group_by=group_by, slurm=slurm
    )
    if is_main_process():
        for path, answer in zip(verdicts.path, verdicts.answer, strict=True) if len(verdicts) <= 20 else ():
            print(f"{path}: {answer or 'broken'}")
        print(f"{_counts(verdicts)}. The verdicts are in {out}")


def _counts(verdicts: Any) -> str:
    return ", ".join(f"{count:,} {verdict or 'broken'}" for verdict, count in verdicts.verdict.value_counts().items())


@app.command()
def discover(
    detector: Path,
    images: Images,
    out: Out,
    banner: Banner = None,
    skip_broken: SkipBroken = False,
    group_by: GroupBy = None,
    slurm: Slurm = None,
) -> None:
    """Group a batch's unknown pictures into proposed classes, on a page where you name them."""
    table = finegrain.discover(
        detector, images, out, banner=banner, skip_broken=skip_broken, group_by=group_by, slurm=slurm
    )
    if is_main_process():
        print(f"{_counts(table)}. {table.cluster.count():,} are in {table.cluster.nunique():,} proposed class(es).")
        print(
            "The unknown share is about {unknown_share:.0%}, and the drift test gives p = {drift_p:.3g}.".format(
                **table.attrs
            )
        )
        print(f"Review them in {out / 'index.html'}")


@app.command()
def add(
    detector: Path,
    labels: Annotated[Path, Argument(help="Class folders, or a table with `path` and one column per level.")],
    out: Out,
    banner: Banner = None,
) -> None:
    """Make a new detector that also knows some labelled pictures."""
    print(f"{finegrain.add(detector, labels, out, banner=banner).changes}\nThe new detector is in {out}")


@app.command()
def cache(
    parts: Annotated[list[str] | None, Argument(help="Only these parts, such as `images`.")] = None,
    clear: Annotated[bool, Option("--clear", help="Delete them. They are made again when they are needed.")] = False,
) -> None:
    """Show where the cache is and what it holds, or clear it."""
    print(finegrain.cache(parts or [], clear=clear))


@app.command()
def schema(out: Annotated[Path, Option(help="The folder for the two files.")] = Path()) -> None:
    """Write JSON Schemas, from which editors complete recipes and hierarchies."""
    hierarchy, recipe = finegrain.schema(out)
    print(f"Wrote {hierarchy} and {recipe}. Start a recipe with:\n  # yaml-language-server: $schema={recipe.name}")
