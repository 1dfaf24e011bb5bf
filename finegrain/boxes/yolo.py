"""YOLO: a text file for each frame, with boxes or oriented boxes in fractions, and perhaps a confidence."""

from collections.abc import Sequence
from pathlib import Path

from finegrain.boxes.box import Annotation, BoxFile, Corners, Frame, numbers, reading
from finegrain.files.text import read_text
from finegrain.files.yaml import read_document
from finegrain.runtime.errors import InputError
from finegrain.runtime.progress import log

YOLO = "YOLO"
NAME_LISTS = ("classes.txt", "obj.names", "classes.names")
_DATA_FILES = ("data.yaml", "data.yml", "dataset.yaml", "dataset.yml")
_FOLDERS_UP = 3


def is_data_file(path: Path) -> bool:
    """Whether this is the YAML of a YOLO dataset, and no hierarchy."""
    if path.suffix.lower() not in (".yaml", ".yml") or not path.is_file():
        return False
    keys = {line.split(":")[0] for line in read_text(path).splitlines()}
    return "names" in keys and "source" not in keys


def read_yolo(path: Path, files: Sequence[Path], frames: Sequence[str], folders: Sequence[Path]) -> BoxFile:
    """The classes' names are looked for in the `folders` and above them."""
    found, (names_file, names) = BoxFile(path, YOLO), _class_names(path, folders)
    lines = []
    for file, frame in zip(files, frames, strict=True):
        found.frames[frame] = Frame()
        for number, line in enumerate(read_text(file).splitlines(), start=1):
            with reading(place := f"{file}:{number}", YOLO):
                if values := numbers(line.split()):
                    lines.append((frame, place, values[0], *_parts(values[1:], place)))
    # One number after a box is a confidence, or a track's id. Only the whole set can tell which.
    has_confidences = any(len(more) == 2 or not more[0].is_integer() for *_, more in lines if more)
    for frame, place, label, corners, more in lines:
        if not label.is_integer() or label < 0:
            raise InputError(f"{place}: a YOLO line starts with the number of a class, and not {label:g}. Correct it.")
        if names and str(int(label)) not in names:
            raise InputError(f"{place}: {names_file} names no class {label:g}. YOLO counts from 0. Correct either.")
        name, confidence = names.get(str(int(label)), str(int(label))), more[0] if more and has_confidences else None
        found.boxes.append(Annotation(frame, corners, (name,), place, True, confidence))
    if lines and not names:
        log.warning("%s: no data.yaml or classes.txt lies beside it or above, so the classes go by number.", path)
    return found


def _parts(values: Corners, place: str) -> tuple[Corners, Corners]:
    """The corners; and what follows them, which is a confidence, a track's id, or both."""
    count = 8 if len(values) >= 8 else 4
    box, more = values[:count], values[count:]
    if len(values) < 4 or len(more) > 2 or (len(more) == 2 and not more[1].is_integer()):
        raise InputError(
            f"{place}: {len(values) + 1} numbers make no YOLO box (5 to 7) or oriented box (9 to 11). If they are a "
            "segmentation polygon or a pose, export the dataset again as boxes."
        )
    if max(map(abs, box)) > 2:
        raise InputError(
            f"{place}: YOLO has fractions of the frame, and these numbers seem to be pixels. Divide them by its size. "
            "If this is DOTA, name the folder labelTxt."
        )
    if count == 8:
        return box, more
    x, y, width, height = box
    return (x - width / 2, y - height / 2, x + width / 2, y + height / 2), more


def _class_names(path: Path, folders: Sequence[Path]) -> tuple[Path | None, dict[str, str]]:
    near = (place for folder in folders for place in [folder, *folder.absolute().parents][: _FOLDERS_UP + 1])
    for file in [path, *(place / name for place in near for name in (*_DATA_FILES, *NAME_LISTS))]:
        if is_data_file(file):
            names = read_document(file).data.get("names")
            if not isinstance(names, list | dict):
                raise InputError(f"{file}: `names` must list the classes, as in `names: [cat, dog]`.")
            pairs = names.items() if isinstance(names, dict) else enumerate(names)
            return file, {str(number): str(name) for number, name in pairs}
        if file.name in NAME_LISTS and file.is_file():
            return file, {str(n): name.strip() for n, name in enumerate(read_text(file).strip().splitlines())}
    return None, {}
