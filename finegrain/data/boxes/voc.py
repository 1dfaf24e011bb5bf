"""Pascal VOC: one XML file for each frame."""

from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError

from defusedxml import ElementTree

from finegrain._util.errors import InputError
from finegrain.data.boxes.box import (
    Annotation,
    BoxFile,
    Frame,
    numbers,
    reading,
    rotated,
    stated_size,
    with_fractions_found,
)

VOC = "Pascal VOC"
_CORNERS = ("xmin", "ymin", "xmax", "ymax")


def read_xml(file: Path) -> Element:
    try:
        return ElementTree.parse(file).getroot()
    except (ParseError, ValueError, LookupError) as error:
        raise InputError(f"{file}: not plain, valid XML ({error}). Restore or correct the file.") from error


def read_voc(path: Path, files: Sequence[Path], names: Sequence[str]) -> BoxFile:
    """A frame goes by the name of its XML file, since `filename` is often stale."""
    found = BoxFile(path, VOC)
    for file, frame in zip(files, names, strict=True):
        root = read_xml(file)
        if root.tag != "annotation":
            raise InputError(f"{file}: this is not Pascal VOC, which starts with <annotation>. Move the file away.")
        with reading(file, VOC):
            size = stated_size(root.findtext("size/width"), root.findtext("size/height"))
        found.frames[frame] = Frame(size, alias=(root.findtext("filename") or "").strip())
        for number, element in enumerate(root.findall("object"), start=1):
            with reading(place := f"{file}: object {number}", VOC):
                left, top, right, bottom = numbers(_text(element, f"bndbox/{corner}") for corner in _CORNERS)
                name = _text(element, "name")
                if element.find("robndbox") is not None:
                    raise ValueError("its <robndbox> is not read. Export the boxes as DOTA")
                attributes = {
                    one.findtext("name"): one.findtext("value") for one in element.iterfind("attributes/attribute")
                }
                degrees = float(attributes.get("rotation") or 0)
            # Pixels count from 1, and both ends belong to the box. But a click without a drag leaves equal ends.
            corners = (left - 1 if left < right else left, top - 1 if top < bottom else top, right, bottom)
            corners = corners if max(right, bottom) > 1 else (left, top, right, bottom)
            found.boxes.append(Annotation(frame, rotated(corners, degrees), (name,), place))
    return with_fractions_found(found)


def _text(element: Element, tag: str) -> str:
    if not (text := (element.findtext(tag) or "").strip()):
        raise KeyError(f"<{tag}>")
    return text
