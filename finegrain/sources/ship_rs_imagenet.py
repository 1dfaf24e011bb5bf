"""ShipRSImageNet, a detection set whose boxes are cut out as chips."""

from collections.abc import Sequence
from pathlib import Path

from finegrain.config.lineage import Lineage
from finegrain.runtime.errors import Faults, InputError
from finegrain.runtime.progress import log
from finegrain.sources.base import Record, pick_levels
from finegrain.sources.frames import FrameSource
from finegrain.sources.ship_annotations import Scenes, Ship, coco_scenes, voc_scenes
from finegrain.sources.ship_tree import TYPES

_COCO = "ShipRSImageNet_bbox_train_level_3.json"
# The official test scenes have no labels, so the official val scenes stand in for them.
_PARTITIONS = {"train": "train", "val": "test"}


class ShipRSImageNet(FrameSource):
    kind: str = "ship_rs_imagenet"
    root: Path = Path("ShipRSImageNet_V1")

    levels = ("class", "category", "type")
    where_to_get = "Download ShipRSImageNet by hand, through https://github.com/zzndream/ShipRSImageNet. "

    def records(self, levels: Sequence[str]) -> list[Record]:
        images, partitions = self._scenes()
        records = []
        for partition, scenes in partitions.items():
            for file, ships in scenes.items():
                name, path = Path(file).stem, (images / file).relative_to(self.root).as_posix()
                scene = Record(name, path, (), partition, group=name)
                records += [] if ships else [scene._replace(dropped="scene without labelled objects")]
                for number, (lineage, box, _) in enumerate(ships, start=1):
                    records.append(scene._replace(id=f"{name}#{number}", lineage=self._pick(lineage, levels), box=box))
        _check_tree([ship for scenes in partitions.values() for ships in scenes.values() for ship in ships])
        return records

    def _scenes(self) -> tuple[Path, dict[str, Scenes]]:
        """The folder of the images, and each partition's scenes: from the VOC files if there are any."""
        lists, coco = self.find("VOC_Format/ImageSets", "ImageSets"), self.find(f"COCO_Format/{_COCO}", _COCO)
        if lists and (annotations := next(lists.parent.glob("[Aa]nnotations"), None)):
            faults = Faults()
            found = {
                ours: voc_scenes(lists / f"{name}.txt", annotations, self.cropping.turn, faults)
                for name, ours in _PARTITIONS.items()
            }
            faults.raise_any()
            return lists.parent / "JPEGImages", found
        if coco and (images := self.find("VOC_Format/JPEGImages", "JPEGImages", "images")):
            if self.cropping.turn:
                raise InputError(f"{self.root}: `turn` needs the oriented boxes of VOC_Format. Add that folder.")
            return images, {ours: coco_scenes(coco.parent, name) for name, ours in _PARTITIONS.items()}
        raise self.absent(
            "VOC_Format/JPEGImages/*.bmp, with VOC_Format/{Annotations/*.xml, ImageSets/{train,val}.txt} or "
            "COCO_Format/ShipRSImageNet_bbox_{train,val}_level_3.json"
        )

    def catalogue(self, levels: Sequence[str], records: Sequence[Record]) -> set[Lineage]:
        present = super().catalogue(levels, records)
        leaves = {lineage[-1] for lineage in present}
        return present | {other for lineage in TYPES if (other := self._pick(lineage, levels))[-1] not in leaves}

    def _pick(self, lineage: Lineage, levels: Sequence[str]) -> Lineage:
        return pick_levels(dict(zip(self.levels, lineage, strict=True)), levels)


def _check_tree(ships: list[Ship]) -> None:
    firsts: dict[str, Ship] = {}
    for ship in ships:
        if (first := firsts.setdefault(ship.lineage[-1], ship)).lineage != ship.lineage:
            raise InputError(
                f"{ship.place}: its level ids give {'/'.join(ship.lineage)}, but {first.place} gives "
                f"{'/'.join(first.lineage)}. Correct the ids that are wrong."
            )
    for lineage, _, place in firsts.values():
        if lineage not in TYPES:
            log.warning("%s: its ids give %s, unlike finegrain's table. The ids are used.", place, "/".join(lineage))
