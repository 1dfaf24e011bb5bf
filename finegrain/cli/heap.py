"""The commands for a heap of unlabelled pictures."""

from pathlib import Path
from typing import Annotated

from typer import Option, Typer

import finegrain
from finegrain._util.errors import counted
from finegrain._util.parallel import is_main_process
from finegrain.cli.flags import (
    Banner,
    Boxes,
    Categories,
    GroupBy,
    Images,
    MinConfidence,
    Out,
    Sample,
    SkipBroken,
    Slurm,
)

app = Typer()


@app.command()
def sort(
    images: Images,
    out: Out,
    levels: Annotated[str, Option(metavar="NAMES", help="The levels that you will name, from the top.")] = "class",
    overrides: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="Fix a recipe key, as in model.image_size=112.")
    ] = None,
    skip_broken: SkipBroken = False,
    slurm: Slurm = None,
    boxes: Boxes = None,
    min_confidence: MinConfidence = 0.0,
    categories: Categories = "",
) -> None:
    """Start with no labels: put pictures into groups, on a page where you name them."""
    table = finegrain.sort(
        images,
        out,
        levels=levels,
        set=overrides or [],
        skip_broken=skip_broken,
        slurm=slurm,
        boxes=boxes,
        min_confidence=min_confidence,
        categories=categories,
    )
    if is_main_process():
        from finegrain.review.sort import summary_of

        print(f"{summary_of(table)}\nName them in {out / 'index.html'}")


@app.command()
def discover(
    detector: Path,
    images: Images,
    out: Out,
    like: Annotated[
        list[Path] | None, Option(metavar="IMAGES", help="Open the page with the pictures most like these.")
    ] = None,
    sample: Sample = None,
    banner: Banner = None,
    skip_broken: SkipBroken = False,
    group_by: GroupBy = None,
    slurm: Slurm = None,
    boxes: Boxes = None,
    min_confidence: MinConfidence = 0.0,
    categories: Categories = "",
) -> None:
    """Propose the new classes in a batch, on a page where you name them and check verdicts."""
    table = finegrain.discover(
        detector,
        images,
        out,
        like=like,
        sample=sample,
        banner=banner,
        skip_broken=skip_broken,
        group_by=group_by,
        slurm=slurm,
        boxes=boxes,
        min_confidence=min_confidence,
        categories=categories,
    )
    if is_main_process():
        from finegrain.review.sentences import in_sentences

        print(*in_sentences(table), f"Review them in {out / 'index.html'}", sep="\n")


@app.command()
def suggest(
    detector: Path,
    images: Images,
    out: Annotated[Path, Option(metavar="FILE", help="Where to write the table.")],
    count: Annotated[int, Option(help="How many pictures to choose.")] = 100,
    banner: Banner = None,
    skip_broken: SkipBroken = False,
    boxes: Boxes = None,
    min_confidence: MinConfidence = 0.0,
    categories: Categories = "",
) -> None:
    """List the pictures whose labels would help most."""
    table = finegrain.suggest(
        detector,
        images,
        out,
        count=count,
        banner=banner,
        skip_broken=skip_broken,
        boxes=boxes,
        min_confidence=min_confidence,
        categories=categories,
    )
    print(f"{out} lists {counted(len(table), 'picture')}. In each row, correct the label or write yes under confirmed.")
    print("Then give the table to finegrain add. The page of finegrain discover shows the same under Label next.")


@app.command()
def count(
    detector: Path,
    images: Images,
    out: Annotated[Path, Option(metavar="FILE", help="Where to write the table of counts.")],
    sample: Sample = None,
    checked: Annotated[
        Path | None, Option(metavar="LABELS", help="The labels of a random draw from each sample.")
    ] = None,
    group_by: Annotated[
        str | None,
        Option(metavar="folder|PATTERN|COLUMN", help="What names a picture's object. Objects are then counted."),
    ] = None,
    banner: Banner = None,
    skip_broken: SkipBroken = False,
    slurm: Slurm = None,
    boxes: Boxes = None,
    min_confidence: MinConfidence = 0.0,
    categories: Categories = "",
) -> None:
    """Estimate how many of each class each sample holds, with intervals."""
    table = finegrain.count(
        detector,
        images,
        out,
        sample=sample,
        checked=checked,
        group_by=group_by,
        banner=banner,
        skip_broken=skip_broken,
        slurm=slurm,
        boxes=boxes,
        min_confidence=min_confidence,
        categories=categories,
    )
    if is_main_process():
        from finegrain.counting.sentences import in_sentences

        print(*in_sentences(table, "object" if group_by else "box" if boxes else "picture"), sep="\n")
        print(f"The counts are in {out}, and their figure in {out.with_suffix('.pdf')}")
