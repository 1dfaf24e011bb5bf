"""DOTA: oriented boxes in pixels, as labels for each frame or as results for each class."""

from collections.abc import Sequence
from pathlib import Path

from finegrain._util.io import read_text
from finegrain.data.boxes.box import Annotation, BoxFile, Frame, numbers, reading

DOTA = "DOTA"
_RESULTS, _HEADERS = "task1_", ("imagesource:", "gsd:")


def is_dota(file: Path, first_line: str) -> bool:
    fields = first_line.split()
    has_name = len(fields) >= 9 and not fields[8].replace(".", "").replace("e-", "").lstrip("-").isdecimal()
    is_named_so = file.parent.name.casefold() == "labeltxt" or file.name.casefold().startswith(_RESULTS)
    return is_named_so or first_line.startswith(_HEADERS) or has_name


def read_dota(path: Path, files: Sequence[Path], names: Sequence[str]) -> BoxFile:
    found = BoxFile(path, DOTA)
    for file, frame in zip(files, names, strict=True):
        if not (holds_results := file.name.casefold().startswith(_RESULTS)):
            found.frames[frame] = Frame()
        for number, line in enumerate(read_text(file).splitlines(), start=1):
            if not (fields := line.split()) or line.startswith(_HEADERS):
                continue
            with reading(place := f"{file}:{number}", DOTA):
                if holds_results:
                    name, (confidence,) = file.stem[len(_RESULTS) :], numbers(fields[1:2], 1)
                    box = Annotation(fields[0], numbers(fields[2:], 8), (name,), place, confidence=confidence)
                    found.frames[box.frame] = Frame()
                else:
                    box = Annotation(frame, numbers(fields[:8], 8), (_class_name(fields[8:]),), place)
            found.boxes.append(box)
    return found


def _class_name(fields: list[str]) -> str:
    """The difficulty may follow it."""
    if not fields:
        raise ValueError("a class name must follow the eight coordinates")
    return " ".join(fields[:-1] if len(fields) > 1 and fields[-1] in ("0", "1", "2") else fields)
