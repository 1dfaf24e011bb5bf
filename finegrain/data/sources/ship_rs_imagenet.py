"""ShipRSImageNet: its tree of types, its annotation files, and its scenes."""

import json
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element

from finegrain._util.errors import Faults, InputError, suggest
from finegrain._util.io import read_text
from finegrain._util.paths import SUFFIXES
from finegrain._util.progress import log
from finegrain.data.boxes.box import ORIENTED
from finegrain.data.boxes.table import CORNERS
from finegrain.data.boxes.voc import read_xml
from finegrain.data.decode import Box
from finegrain.data.lineage import Lineage
from finegrain.data.sources.base import FrameSource, Record, pick_levels, pixel_box

# Each level's ids count from 1 in this order. Some categories of types are inferred, so the files' ids win.
_TREE = {
    "Other Ship": {
        "Other Ship": ["Other Ship"],
    },
    "Warship": {
        "Other Warship": ["Other Warship"],
        "Submarine": ["Submarine"],
        "Aircraft Carrier": ["Other Aircraft Carrier", "Enterprise", "Nimitz", "Midway"],
        "Cruiser": ["Ticonderoga"],
        "Destroyer": ["Other Destroyer", "Atago DD", "Arleigh Burke DD", "Hatsuyuki DD", "Hyuga DD", "Asagiri DD"],
        "Frigate": ["Other Frigate", "Perry FF"],
        "Patrol": ["Patrol"],
        "Landing": [
            "Other Landing",
            "YuTing LL",
            "YuDeng LL",
            "YuDao LL",
            "YuZhao LL",
            "Austin LL",
            "Osumi LL",
            "Wasp LL",
            "LSD 41 LL",
            "LHA LL",
        ],
        "Commander": ["Commander"],
        "Auxiliary Ships": [
            "Other Auxiliary Ship",
            "Medical Ship",
            "Test Ship",
            "Training Ship",
            "AOE",
            "Masyuu AS",
            "Sanantonio AS",
            "EPF",
        ],
    },
    "Merchant": {
        "Other Merchant": ["Other Merchant"],
        "Container Ship": ["Container Ship"],
        "RoRo": ["RoRo"],
        "Cargo": ["Cargo"],
        "Barge": ["Barge"],
        "Tugboat": ["Tugboat"],
        "Ferry": ["Ferry"],
        "Yacht": ["Yacht"],
        "Sailboat": ["Sailboat"],
        "Fishing Vessel": ["Fishing Vessel"],
        "Oil Tanker": ["Oil Tanker"],
        "Hovercraft": ["Hovercraft"],
        "Motorboat": ["Motorboat"],
    },
    "Dock": {
        "Dock": ["Dock"],
    },
}
TYPES = [(top, category, name) for top in _TREE for category, names in _TREE[top].items() for name in names]
NAMES = [list(dict.fromkeys(lineage[depth] for lineage in TYPES)) for depth in range(3)]


class Ship(NamedTuple):
    lineage: Lineage
    box: Box
    place: str


Scenes = dict[str, list[Ship]]
"""The ships in each image file."""


def voc_scenes(listing: Path, annotations: Path, oriented: bool, faults: Faults) -> Scenes:
    scenes: Scenes = {}
    for line in filter(None, map(str.strip, read_text(listing).splitlines())):
        file = Path(line if Path(line).suffix.lower() in SUFFIXES else f"{line}.bmp")
        xml = annotations / f"{file.stem}.xml"
        with faults.collect():
            scenes[file.name] = list(_voc_ships(xml, oriented)) if xml.is_file() else []
    return scenes


def _voc_ships(xml: Path, oriented: bool) -> Iterator[Ship]:
    for number, element in enumerate(read_xml(xml).findall("object"), start=1):
        place = f"{xml}: object {number}"
        lineage = tuple(_voc_name(element, depth, place) for depth in range(3))
        if oriented:  # The polygon, since some of the `rotated_box` angles are wrong.
            box = tuple(round(_voc_number(element, f"polygon/{tag}", place)) for tag in ORIENTED)
        else:
            box = pixel_box(*(_voc_number(element, f"bndbox/{tag}", place) for tag in CORNERS))
        yield Ship(lineage, box, place)


def _voc_name(element: Element, depth: int, place: str) -> str:
    tag, names = f"level_{depth + 1}", NAMES[depth]
    number = _voc_number(element, tag, place)
    if number not in range(1, len(names) + 1):
        raise InputError(f"{place}: <{tag}> is {number:g}, but its ids run from 1 to {len(names)}. Correct it.")
    return names[int(number) - 1]


def _voc_number(element: Element, tag: str, place: str) -> float:
    try:
        number = float(element.findtext(tag, ""))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise InputError(f"{place}: <{tag}> is missing or is not a number. Correct it.")
    return number


def coco_scenes(folder: Path, partition: str) -> Scenes:
    """COCO has no tree. A type's ancestors are what the upper levels' files call its box, or else our table's."""
    files = [folder / f"ShipRSImageNet_bbox_{partition}_level_{depth + 1}.json" for depth in range(3)]
    above = [
        {(scene, ship.box): ship.lineage[0] for scene, ships in _coco_level(file, depth).items() for ship in ships}
        if file.is_file()
        else {}
        for depth, file in enumerate(files[:2])
    ]
    ours = {lineage[-1]: lineage for lineage in TYPES}

    def placed(scene: str, ship: Ship) -> Ship:
        lineage = ours[ship.lineage[0]]
        names = (level.get((scene, ship.box), name) for level, name in zip(above, lineage, strict=False))
        return ship._replace(lineage=(*names, lineage[-1]))

    return {scene: [placed(scene, ship) for ship in ships] for scene, ships in _coco_level(files[2], 2).items()}


def _coco_level(file: Path, depth: int) -> Scenes:
    text, place = read_text(file), str(file)
    try:
        data = json.loads(text)
        names = {category["id"]: category["name"] for category in data["categories"]}
        images = {image["id"]: image["file_name"].replace("\\", "/").split("/")[-1] for image in data["images"]}
        scenes: Scenes = {name: [] for name in images.values()}
        for annotation in sorted(data["annotations"], key=lambda annotation: annotation["id"]):
            place = f"{file}: annotation {annotation['id']}"
            x, y, width, height = map(float, annotation["bbox"])
            name = _coco_name(names[annotation["category_id"]], depth, place)
            scenes[images[annotation["image_id"]]].append(Ship((name,), pixel_box(x, y, x + width, y + height), place))
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        reason = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        raise InputError(f"{place}: not valid COCO ({reason}). Restore the official file.") from error
    return scenes


def _coco_name(written: Any, depth: int, place: str) -> str:
    def loosely(name: str) -> str:
        return "".join(name.casefold().replace("_", " ").split()).removesuffix("s")

    if name := next((name for name in NAMES[depth] if loosely(name) == loosely(written)), None):
        return name
    raise InputError(f"{place}: level {depth + 1} has no class '{written}'. {suggest(written, NAMES[depth])}")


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
