"""The commands that make, use and keep up a detector."""

import shlex
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

import finegrain
from finegrain._util.errors import InputError
from finegrain._util.parallel import is_main_process
from finegrain.cli.flags import (
    Accept,
    Banner,
    Boxes,
    Categories,
    Data,
    GroupBy,
    Images,
    LeaveOutBroken,
    Levels,
    MinConfidence,
    Out,
    SkipBroken,
    Slurm,
    Unlabelled,
    UnlabelledBoxes,
)

app = Typer()


@app.command()
def fit(
    source: Annotated[Path, Argument(help="Pictures in class folders, a table, a hierarchy file; or frames.")],
    out: Annotated[Path, Option(metavar="DETECTOR", help="The detector's folder.")],
    levels: Levels = None,
    group: Annotated[
        str | None,
        Option(metavar="COLUMN", help="What names one object's pictures. With no table: folder, or a name pattern."),
    ] = None,
    irrelevant: Annotated[Path | None, Option(metavar="FOLDER", help="Junk, which is to be called foreign.")] = None,
    unlabelled: Unlabelled = None,
    unlabelled_boxes: UnlabelledBoxes = None,
    effort: Annotated[
        str | None,
        Option(
            metavar="quick|standard|thorough",
            help="One small backbone; a search; or a search and tuning. [default: thorough with a GPU, or standard]",
        ),
    ] = None,
    accept: Accept = None,
    overrides: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="Fix a recipe key, as in model.image_size=112.")
    ] = None,
    data: Data = None,
    thumbnails: Annotated[bool, Option(help="Keep a few small pictures, for the card and for `discover`.")] = True,
    skip_broken: LeaveOutBroken = False,
    slurm: Slurm = None,
    boxes: Boxes = None,
    min_confidence: MinConfidence = 0.0,
    categories: Categories = "",
    margin: Annotated[float | None, Option(help="Add this share of a box's size on each side. [default: 0]")] = None,
    square: Annotated[bool | None, Option("--square", help="Grow each box to a square.")] = None,
    turn: Annotated[
        bool | None, Option(help="Turn a box until its longer side lies level. [default: if the boxes are oriented]")
    ] = None,
) -> None:
    """Make a detector from labelled pictures, and say how good it is."""
    detector = finegrain.fit(
        source,
        out,
        levels=levels,
        group=group,
        irrelevant=irrelevant,
        unlabelled=unlabelled,
        unlabelled_boxes=unlabelled_boxes,
        effort=effort,
        accept=accept,
        set=overrides or [],
        data=data,
        thumbnails=thumbnails,
        skip_broken=skip_broken,
        slurm=slurm,
        boxes=boxes,
        min_confidence=min_confidence,
        categories=categories,
        margin=margin,
        square=square,
        turn=turn,
    )
    if is_main_process():
        _show_estimate(detector, out)


def _show_estimate(detector: Any, out: Path) -> None:
    from finegrain.detector.sentences import in_sentences

    print(*in_sentences(detector.estimate), f"The detector is in {out}. Read {out / 'card.html'}", sep="\n")


@app.command()
def predict(
    detector: Path,
    images: Images,
    out: Annotated[Path, Option(metavar="FILE", help="Where to write the verdicts.")],
    banner: Banner = None,
    skip_broken: SkipBroken = False,
    group_by: GroupBy = None,
    slurm: Slurm = None,
    explain: Annotated[bool, Option("--explain", help="Add the ids of the nearest stored examples.")] = False,
    boxes: Boxes = None,
    min_confidence: MinConfidence = 0.0,
    categories: Categories = "",
    format: Annotated[
        str | None,
        Option(
            metavar="FORMAT", help="Of --out: csv, megadetector, coco, label-studio, ecotaxa, camtrap-dp or folders."
        ),
    ] = None,
    draw: Annotated[
        Path | None, Option(metavar="FOLDER", help="Write the frames with their boxes and verdicts.")
    ] = None,
) -> None:
    """Say of each image, or of each box, whether it is known, novel or foreign."""
    verdicts = finegrain.predict(
        detector,
        images,
        out,
        banner=banner,
        skip_broken=skip_broken,
        group_by=group_by,
        slurm=slurm,
        explain=explain,
        boxes=boxes,
        min_confidence=min_confidence,
        categories=categories,
        format=format,
        draw=draw,
    )
    if is_main_process():
        from finegrain.review.sentences import counts_of, outcomes_of

        answers = verdicts.answer.where(verdicts.answer != "", outcomes_of(verdicts))
        for path, answer in zip(verdicts.path, answers, strict=True) if len(verdicts) <= 20 else ():
            print(f"{path}: {answer}")
        print(f"{counts_of(verdicts)}. The verdicts are in {out}")
        if verdicts.attrs.get("could_pool"):
            words: list[object] = [
                "finegrain",
                "add",
                detector,
                *(word for path in images for word in ("--unlabelled", path)),
            ]
            words += ["--unlabelled-boxes", boxes] if boxes else []
            words += ["--out", f"{detector}-pooled"]
            print("A detector that learns from these pictures catches more of their new classes:")
            print(" ", shlex.join(map(str, words)))


@app.command()
def add(
    detector: Path,
    out: Out,
    labels: Annotated[
        Path | None, Argument(help="Class folders, a table with `path` and the levels; or frames.")
    ] = None,
    unlabelled: Unlabelled = None,
    unlabelled_boxes: UnlabelledBoxes = None,
    banner: Banner = None,
    boxes: Boxes = None,
    min_confidence: MinConfidence = 0.0,
    categories: Categories = "",
    skip_broken: LeaveOutBroken = False,
) -> None:
    """Make a new detector that also knows some more pictures, with labels or without."""
    new = finegrain.add(
        detector,
        labels,
        out,
        unlabelled=unlabelled,
        unlabelled_boxes=unlabelled_boxes,
        banner=banner,
        boxes=boxes,
        min_confidence=min_confidence,
        categories=categories,
        skip_broken=skip_broken,
    )
    print(new.changes)
    if unlabelled:
        _show_estimate(new, out)
    else:
        print(f"The new detector is in {out}")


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
    boxes: Boxes = None,
    min_confidence: MinConfidence = 0.0,
    categories: Categories = "",
    skip_broken: LeaveOutBroken = False,
) -> None:
    """Check a detector on labelled pictures from elsewhere, and set its thresholds on them."""
    new = finegrain.calibrate(
        detector,
        labels,
        out,
        accept=accept,
        banner=banner,
        boxes=boxes,
        min_confidence=min_confidence,
        categories=categories,
        skip_broken=skip_broken,
    )
    print(new.changes)
    if out is None:
        print("Nothing is written. With --out, it saves a detector that has the new thresholds.")
    else:
        _show_estimate(new, out)


@app.command()
def serve(
    detector: Path,
    host: Annotated[str, Option(help="Any but this computer needs $FINEGRAIN_TOKEN, or --no-token.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any that is free.")] = 8000,
    no_token: Annotated[bool, Option("--no-token", help="Let in anyone who can reach the host.")] = False,
    max_megabytes: Annotated[float, Option(help="The limit on one request.")] = 64,
    max_megapixels: Annotated[float, Option(help="The limit on one picture.")] = 64,
    max_boxes: Annotated[int, Option(help="The limit on one request's boxes.")] = 2000,
    max_queue: Annotated[int, Option(help="The limit on the requests that wait.")] = 64,
    label_studio_folder: Annotated[Path | None, Option(help="Label Studio may name pictures in this folder.")] = None,
    label_studio_host: Annotated[
        str | None, Option(metavar="URL", help="Label Studio's pictures may be fetched from here.")
    ] = None,
) -> None:
    """Give verdicts over HTTP, to programs, to a browser and to Label Studio."""
    finegrain.serve(
        detector,
        host=host,
        port=port,
        no_token=no_token,
        max_megabytes=max_megabytes,
        max_megapixels=max_megapixels,
        max_boxes=max_boxes,
        max_queue=max_queue,
        label_studio_folder=label_studio_folder,
        label_studio_host=label_studio_host,
    )
