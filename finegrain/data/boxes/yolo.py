"""YOLO: a text file for each frame, whose lines are boxes, oriented boxes, polygons or poses, in fractions."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from finegrain._util.config import as_list
from finegrain._util.errors import InputError
from finegrain._util.io import read_text
from finegrain._util.progress import log
from finegrain._util.yaml import read_document
from finegrain.data.boxes.box import Annotation, BoxFile, Corners, Frame, around, numbers, reading

YOLO = "YOLO"
NAME_LISTS = ("classes.txt", "obj.names", "classes.names")
_DATA_FILES = ("data.yaml", "data.yml", "dataset.yaml", "dataset.yml")
_FOLDERS_UP = 3
_GUESSED = "it has a confidence, so a model has predicted it, unlike the others"


class _Description(NamedTuple):
    """What a data.yaml or a list of classes says."""

    file: Path | None = None
    names: dict[str, str] = {}
    keypoint_numbers: int = 0


def is_data_file(path: Path) -> bool:
    """Tell whether this is the YAML of a YOLO dataset, and no hierarchy."""
    if path.suffix.lower() not in (".yaml", ".yml") or not path.is_file():
        return False
    keys = {line.split(":")[0] for line in read_text(path).splitlines()}
    return "names" in keys and "source" not in keys


def dataset_folders(data_file: Path) -> tuple[Path, list[Path]]:
    """Find the root that a data.yaml means, and the folders of its labels. A path of another computer finds none."""
    data, beside = read_document(data_file).data, data_file.absolute().parent
    stated = Path(str(data.get("path") or "")).expanduser()
    for root in (beside / stated, beside.parent / "datasets" / stated, beside):
        folders = []
        for part in (Path(str(part)) for key in ("train", "val", "test") for part in as_list(data.get(key) or [])):
            # Roboflow writes ../train/images for a folder that lies beside the file.
            endings = (Path(*part.parts[start:]) for start in range(len(part.parts)) if part.parts[start] != "..")
            if pictures := next((root / ending for ending in endings if (root / ending).is_dir()), None):
                names = pictures.parts
                last = max((place for place, name in enumerate(names) if name == "images"), default=len(names))
                labels = Path(*names[:last], "labels", *names[last + 1 :])
                folders.append(labels if labels.is_dir() else pictures)
        if folders and all(folder.is_relative_to(root) for folder in folders):
            return root, list(dict.fromkeys(folders))
    return beside, []


def read_yolo(path: Path, files: Sequence[Path], frames: Sequence[str], folders: Sequence[Path]) -> BoxFile:
    """Read label files. Each takes its classes' names from its own folder, or else from the `folders` or above."""

    @cache
    def description(folder: Path) -> _Description:
        inside = [place for place in (folder, *folder.parents) if place.is_relative_to(path) and path.is_dir()]
        return _description(
            path, [*inside, *(p for own in folders for p in [own, *own.absolute().parents][: _FOLDERS_UP + 1])]
        )

    found, lines = BoxFile(path, YOLO), []
    for file, frame in zip(files, frames, strict=True):
        found.frames[frame] = Frame()
        for number, line in enumerate(read_text(file).splitlines(), start=1):
            with reading(place := f"{file}:{number}", YOLO):
                if values := numbers(line.split()):
                    lines.append((frame, place, description(file.parent), values[0], values[1:]))
    keypoints = _keypoint_numbers([values for *_, values in lines])
    parts = [_parts(values, place, about.keypoint_numbers or keypoints) for _, place, about, _, values in lines]
    # One number after a box is a confidence, or a track's id. Only the whole set can tell which.
    has_confidences = any(len(more) == 2 or not more[0].is_integer() for _, more in parts if more)
    is_mixed = has_confidences and not all(more for _, more in parts)
    for (frame, place, (names_file, names, _), label, _), (corners, more) in zip(lines, parts, strict=True):
        if not label.is_integer() or label < 0:
            raise InputError(f"{place}: a YOLO line starts with the number of a class, and not {label:g}. Correct it.")
        if names and str(int(label)) not in names:
            raise InputError(f"{place}: {names_file} names no class {label:g}. YOLO counts from 0. Correct either.")
        name, confidence = names.get(str(int(label)), str(int(label))), more[0] if more and has_confidences else None
        found.boxes.append(
            Annotation(frame, corners, (name,), place, True, confidence, dropped=_GUESSED if more and is_mixed else "")
        )
    if not all(about.names for _, _, about, _, _ in lines):
        log.warning("%s: no data.yaml or classes.txt lies beside it or above, so the classes go by number.", path)
    return found


def _keypoint_numbers(lines: Sequence[Corners]) -> int:
    """Recognise poses without a kpt_shape: all lines are equally long, and their points lie in the leading box."""
    if len(counts := set(map(len, lines))) != 1 or (count := counts.pop() - 4) < 6:
        return 0
    if count % 3 == 0 and all(value in (0, 1, 2) for line in lines for value in line[6::3]):
        return count

    def is_inside(line: Corners) -> bool:
        return all(
            abs(value - line[place % 2]) <= 0.55 * line[2 + place % 2] for place, value in enumerate(line[4:]) if value
        )

    return count if count % 2 == 0 and len(lines) >= 10 and all(map(is_inside, lines)) else 0


def _parts(values: Corners, place: str, keypoint_numbers: int) -> tuple[Corners, Corners]:
    """Split a line into its corners and what follows them: a confidence, a track's id, or both."""
    if keypoint_numbers and len(values) >= 4 + keypoint_numbers:
        values = (*values[:4], *values[4 + keypoint_numbers :])
    has_track = len(values) in (6, 10) and values[-1].is_integer() and values[-1] >= 1
    count = len(values) - (2 if has_track else len(values) % 2)
    shape, more = values[:count], values[count:]
    if count < 4:
        raise InputError(f"{place}: {len(values) + 1} numbers make no YOLO box, which has 5 or more. Correct the line.")
    if max(map(abs, shape)) > 2:
        raise InputError(
            f"{place}: YOLO has fractions of the frame, and these numbers seem to be pixels. Divide them by its size. "
            "If this is DOTA, name the folder labelTxt."
        )
    if count > 4:
        return shape if count == 8 else around(shape), more
    x, y, width, height = shape
    return (x - width / 2, y - height / 2, x + width / 2, y + height / 2), more


def _description(path: Path, folders: Sequence[Path]) -> _Description:
    for file in [path, *(folder / name for folder in folders for name in (*_DATA_FILES, *NAME_LISTS))]:
        if is_data_file(file):
            data: dict[str, Any] = read_document(file).data
            if not isinstance(names := data.get("names"), list | dict):
                raise InputError(f"{file}: `names` must list the classes, as in `names: [cat, dog]`.")
            with reading(file, "a data.yaml"):
                points, width = map(int, data.get("kpt_shape") or (0, 0))
            pairs = names.items() if isinstance(names, dict) else enumerate(names)
            return _Description(file, {str(number): str(name) for number, name in pairs}, points * width)
        if file.name in NAME_LISTS and file.is_file():
            return _Description(
                file, {str(n): name.strip() for n, name in enumerate(read_text(file).strip().splitlines())}
            )
    return _Description()
