"""The commands that make, use and keep up a detector."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

import finegrain
from finegrain.cli.flags import (
    Accept,
    Banner,
    Data,
    GroupBy,
    Images,
    Levels,
    Out,
    SkipBroken,
    Slurm,
)
from finegrain.runtime.errors import InputError
from finegrain.runtime.launch import is_main_process

app = Typer()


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
        _show_estimate(detector, out)


def _show_estimate(detector: Any, out: Path) -> None:
    from finegrain.detector.card.sentences import in_sentences

    print(*in_sentences(detector.estimate), f"The detector is in {out}. Read {out / 'card.html'}", sep="\n")


@app.command()
def predict(
    detector: Path,
    images: Images,
    out: Annotated[Path, Option(metavar="FILE.csv", help="Where to write the verdicts.")],
    banner: Banner = None,
    skip_broken: SkipBroken = False,
    group_by: GroupBy = None,
    slurm: Slurm = None,
    explain: Annotated[bool, Option("--explain", help="Add the ids of the nearest stored examples.")] = False,
) -> None:
    """Say of each image whether it is known, novel or foreign."""
    verdicts = finegrain.predict(
        detector, images, out, banner=banner, skip_broken=skip_broken, group_by=group_by, slurm=slurm, explain=explain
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
def edit(
    detector: Path,
    out: Out,
    rename: Annotated[
        list[str] | None, Option(metavar="OLD=NEW", help="Rename a class or a branch. Another's name merges the two.")
    ] = None,
    remove: Annotated[list[str] | None, Option(metavar="NAME", help="Drop a class or a branch.")] = None,
    keep: Annotated[
        Path | None, Option(metavar="LIST", help="Keep only the names in this file, one to a line.")
    ] = None,
    forget: Annotated[Path | None, Option(metavar="LABELS", help="Drop these examples: a folder or a table.")] = None,
) -> None:
    """Make a new detector with classes renamed, merged or removed, or with examples forgotten."""
    if odd := [pair for pair in rename or [] if "=" not in pair]:
        raise InputError(f"--rename {odd[0]}: write OLD=NEW, as in --rename 747-4=747-400.")
    names = dict(pair.split("=", 1) for pair in rename or [])
    new = finegrain.edit(detector, out, rename=names, remove=remove or [], keep=keep, forget=forget)
    print(new.changes)
    _show_estimate(new, out)


@app.command()
def calibrate(
    detector: Path,
    labels: Annotated[Path, Argument(help="Labelled pictures from the new site, camera or season, as for `add`.")],
    out: Annotated[Path | None, Option(help="Where to write. Without it, the detector is only checked.")] = None,
    accept: Annotated[float | None, Option(help="The share of known pictures to accept. [default: as before]")] = None,
    banner: Banner = None,
) -> None:
    """Check a detector on labelled pictures from elsewhere, and set its thresholds on them."""
    new = finegrain.calibrate(detector, labels, out, accept=accept, banner=banner)
    print(new.changes)
    if out is None:
        print("Nothing is written. With --out, it saves a detector that has the new thresholds.")
    else:
        _show_estimate(new, out)
