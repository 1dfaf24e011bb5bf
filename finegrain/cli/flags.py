"""Flags that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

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
LeaveOutBroken = Annotated[bool, Option("--skip-broken", help="Leave out missing and broken pictures.")]
GroupBy = Annotated[
    str | None,
    Option(metavar="folder|PATTERN", help="What the pictures of one object share: a folder, or a part of their names."),
]
Slurm = Annotated[
    str | None, Option(metavar="KEY=VALUE,...", help="Send the work to Slurm, as in partition=gpu,gpus_per_node=1.")
]
Levels = Annotated[
    str | None,
    Option(metavar="A,B,C", help="The label columns or level names, from the top. _ skips a depth of folders."),
]
Accept = Annotated[float | None, Option(help="The share of known pictures to accept. [default: 0.95]")]
Boxes = Annotated[
    Path | None, Option(metavar="PATH", help="Boxes in the frames: COCO, YOLO, VOC, DOTA, MegaDetector or a table.")
]
MinConfidence = Annotated[float, Option(metavar="0..1", help="Pass over the boxes below this confidence.")]
Categories = Annotated[str, Option(metavar="A,B", help="Take only the boxes of these categories, as in animal.")]
Named = "A YAML file, or a name from `finegrain list`."
Unlabelled = Annotated[
    list[Path] | None, Option(metavar="IMAGES", help="Pictures without labels, to catch the new classes among them.")
]
UnlabelledBoxes = Annotated[Path | None, Option(metavar="FILE", help="The boxes in the unlabelled pictures.")]
Sample = Annotated[
    str | None, Option(metavar="folder|PATTERN|COLUMN", help="What names a picture's sample, such as a net or a slide.")
]
