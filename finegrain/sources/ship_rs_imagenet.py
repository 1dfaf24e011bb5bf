"""ShipRSImageNet, a detection set whose boxes are cut out as chips."""

import math
from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException, ElementTree

from finegrain.files.errors import Faults, InputError
from finegrain.files.pictures import SUFFIXES, Box
from finegrain.files.progress import log
from finegrain.files.text import read_text
from finegrain.sources.base import FileSource, Lineage, Record, pick_levels, pixel_box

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
_TYPES = [(top, category, name) for top in _TREE for category, names in _TREE[top].items() for name in names]
_NAMES = [list(dict.fromkeys(lineage[depth] for lineage in _TYPES)) for depth in range(3)]


class ShipRSImageNet(FileSource):
    kind: str = "ship_rs_imagenet"
    root: Path = Path("ShipRSImageNet_V1")

    levels = ("class", "category", "type")
    where_to_get = "Download ShipRSImageNet by hand, through https://github.com/zzndream/ShipRSImageNet. "

    def records(self, levels: Sequence[str]) -> list[Record]:
        lists = self.find("VOC_Format/ImageSets", "ImageSets")
        annotations = lists and next(lists.parent.glob("[Aa]nnotations"), None)
        if not lists or not annotations:
            raise self.absent("VOC_Format/{Annotations/*.xml, ImageSets/{train,val}.txt, JPEGImages/*.bmp}")
        images = (lists.parent / "JPEGImages").relative_to(self.root).as_posix()
        records, faults = [], Faults()
        seen: dict[str, tuple[Lineage, str]] = {}
        # The official test scenes have no labels, so the official val scenes stand in for them.
        for official, partition in (("train", "train"), ("val", "test")):
            for line in filter(None, map(str.strip, read_text(lists / f"{official}.txt").splitlines())):
                file = Path(line if Path(line).suffix.lower() in SUFFIXES else f"{line}.bmp")
                scene = Record(file.stem, f"{images}/{file.name}", (), partition, group=file.stem)
                xml = annotations / f"{file.stem}.xml"
                with faults.collect():
                    ships = _read_ships(xml, seen) if xml.is_file() else []
                    if not ships:
                        records.append(scene._replace(dropped="scene without labelled objects"))
                    for number, (lineage, box) in enumerate(ships, start=1):
                        labels = self._pick(lineage, levels)
                        records.append(scene._replace(id=f"{scene.id}#{number}", lineage=labels, box=box))
        faults.raise_any()
        for lineage, place in seen.values():
            if lineage not in _TYPES:
                log.warning(
                    "%s: its ids give %s, unlike finegrain's table. The ids are used.", place, "/".join(lineage)
                )
        return records

    def catalogue(self, levels: Sequence[str], records: Sequence[Record]) -> set[Lineage]:
        present = super().catalogue(levels, records)
        leaves = {lineage[-1] for lineage in present}
        return present | {other for lineage in _TYPES if (other := self._pick(lineage, levels))[-1] not in leaves}

    def _pick(self, lineage: Lineage, levels: Sequence[str]) -> Lineage:
        return pick_levels(dict(zip(self.levels, lineage, strict=True)), levels)


def _read_ships(xml: Path, seen: dict[str, tuple[Lineage, str]]) -> list[tuple[Lineage, Box]]:
    try:
        objects = ElementTree.parse(xml).findall("object")
    except (ParseError, DefusedXmlException) as error:
        raise InputError(f"{xml}: not plain, valid XML ({error}). Restore the official file.") from error
    ships = []
    for number, element in enumerate(objects, start=1):
        place = f"{xml}: object {number}"
        lineage = tuple(_name(element, depth, place) for depth in range(3))
        first, first_place = seen.setdefault(lineage[-1], (lineage, place))
        if lineage != first:
            raise InputError(
                f"{place}: its level ids give {'/'.join(lineage)}, but {first_place} gives {'/'.join(first)}. "
                "Correct the ids that are wrong."
            )
        corners = (_number(element, f"bndbox/{corner}", place) for corner in ("xmin", "ymin", "xmax", "ymax"))
        ships.append((lineage, pixel_box(*corners)))
    return ships


def _name(element: Element, depth: int, place: str) -> str:
    tag, names = f"level_{depth + 1}", _NAMES[depth]
    number = _number(element, tag, place)
    if number not in range(1, len(names) + 1):
        raise InputError(f"{place}: <{tag}> is {number:g}, but its ids run from 1 to {len(names)}. Correct it.")
    return names[int(number) - 1]


def _number(element: Element, tag: str, place: str) -> float:
    try:
        number = float(element.findtext(tag, ""))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise InputError(f"{place}: <{tag}> is missing or is not a number. Correct it.")
    return number
