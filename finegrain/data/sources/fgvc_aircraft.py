"""FGVC-Aircraft (Maji et al., 2013)."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from finegrain.data.decode import Box
from finegrain.data.sources.base import FileSource, Record, pick_levels, pixel_box
from finegrain.data.sources.download import download_archive
from finegrain.data.sources.listings import Listing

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
        boxes = Listing(folder / "images_box.txt") if self.crop == "box" else None
        records = []
        for partition in ("train", "val", "test"):
            files = {level: Listing(folder / f"images_{level}_{partition}.txt") for level in self.levels}
            for image in files["variant"].values:
                lineage = pick_levels({level: file[image] for level, file in files.items()}, levels)
                box = _box(*boxes.numbers(image, 4)) if boxes else None
                records.append(Record(image, f"{images}/{image}.jpg", lineage, partition, box=box))
        return records


def _box(left: float, top: float, right: float, bottom: float) -> Box:
    return pixel_box(left - 1, top - 1, right, bottom)  # The file counts from 1 and includes both ends.
