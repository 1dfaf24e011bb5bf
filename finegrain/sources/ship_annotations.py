"""ShipRSImageNet's two layouts of annotations: a VOC file per scene, or a COCO file per partition and level."""

import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element

from finegrain.boxes.box import ORIENTED
from finegrain.boxes.table import CORNERS
from finegrain.boxes.voc import read_xml
from finegrain.config.lineage import Lineage
from finegrain.files.finding import SUFFIXES
from finegrain.files.pictures import Box
from finegrain.files.text import read_text
from finegrain.runtime.errors import Faults, InputError, suggest
from finegrain.sources.base import pixel_box
from finegrain.sources.ship_tree import NAMES, TYPES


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
