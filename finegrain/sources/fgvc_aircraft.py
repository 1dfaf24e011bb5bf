"""FGVC-Aircraft (Maji et al., 2013)."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from finegrain.files.download import download_archive
from finegrain.files.pictures import Box
from finegrain.files.text import read_text
from finegrain.runtime.errors import InputError
from finegrain.sources.base import FileSource, Record, pick_levels

URL = "https://www.robots.ox.ac.uk/~vgg/data/fgvc-aircraft/archives/fgvc-aircraft-2013b.tar.gz"
_MARKER = "images_variant_train.txt"


class FgvcAircraft(FileSource):
    kind: str = "fgvc_aircraft"
    root: Path = Path("fgvc-aircraft-2013b")
    crop: Literal["banner", "box"] = "banner"
    url: str = URL
    md5: str = "d4acdd33327262359767eeaa97a4f732"

    levels = ("manufacturer", "family", "variant")
    banner = 20
    where_to_get = f"Pass --download to fetch FGVC-Aircraft (2.75 GB), or unpack {URL} there. "

    def download(self) -> None:
        if not self.find(_MARKER):
            download_archive(self.url, self.md5, self.root)

    def records(self, levels: Sequence[str]) -> list[Record]:
        if not (marker := self.find(_MARKER)):
            raise self.absent("data/images/*.jpg and data/images_{manufacturer,family,variant}_{train,val,test}.txt")
        folder = marker.parent
        images = (folder / "images").relative_to(self.root).as_posix()
        boxes = _Lookup(folder / "images_box.txt") if self.crop == "box" else None
        records = []
        for partition in ("train", "val", "test"):
            files = {level: _Lookup(folder / f"images_{level}_{partition}.txt") for level in self.levels}
            for image in files["variant"].values:
                lineage = pick_levels({level: file[image] for level, file in files.items()}, levels)
                box = boxes.box(image) if boxes else None
                records.append(Record(image, f"{images}/{image}.jpg", lineage, partition, box=box))
        return records


class _Lookup:
    """A file of `id value` lines, where the value may hold spaces."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.values: dict[str, str] = {}
        for number, line in enumerate(read_text(path).splitlines(), start=1):
            match line.strip().split(maxsplit=1):
                case [image, value] if image not in self.values:
                    self.values[image] = value
                case [_, *_]:
                    raise InputError(f"{path}:{number}: expected a new id and its label. Restore the official file.")

    def __getitem__(self, image: str) -> str:
        if image not in self.values:
            raise InputError(f"{self.path}: image {image} is not listed. Restore the official file.")
        return self.values[image]

    def box(self, image: str) -> Box:
        corners = self[image].split()
        if len(corners) != 4 or not all(corner.isdecimal() for corner in corners):
            raise InputError(f"{self.path}: image {image} needs four whole numbers. Restore the official file.")
        left, top, right, bottom = map(int, corners)
        return left - 1, top - 1, right, bottom  # The file counts from 1 and includes both ends.
