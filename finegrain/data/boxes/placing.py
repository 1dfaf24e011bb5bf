"""Putting a file's boxes on their frames, in whole pixels of the upright picture."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from finegrain._util.errors import InputError, counted, listed, suggest
from finegrain._util.io import as_it_looks, comma_list
from finegrain._util.parallel import in_threads
from finegrain._util.paths import SUFFIXES
from finegrain._util.progress import log
from finegrain.data.boxes.box import Annotation, BoxFile, Corners, Frame, clipped
from finegrain.data.boxes.cropping import NO_AREA, has_area
from finegrain.data.boxes.formats import LABEL_FOLDERS, PICTURE_FOLDERS, read_boxes
from finegrain.data.boxes.megadetector import MEGADETECTOR
from finegrain.data.boxes.yolo import is_data_file
from finegrain.data.decode import Box, PictureError
from finegrain.data.finding import find_pictures, loosely
from finegrain.data.frames import Header, header_of

Pictures = Mapping[Path, str]
"""Each with its name: its path from the folder that it was found in."""
_LAYOUT = {"/", ".", "..", *LABEL_FOLDERS, *PICTURE_FOLDERS}


def match_frames(file: BoxFile, pictures: Pictures) -> dict[str, Path]:
    """Paths are compared from their ends. One of the two must be used up, so `site1/a.jpg` is never `site2/a.jpg`."""
    by_ending, depths = defaultdict[tuple[str, ...], list[Path]](list), {}
    for picture, name in pictures.items():
        parts, depths[picture] = _parts(picture.absolute().as_posix()), len(_parts(name))
        for length in range(1, len(parts) + 1):
            by_ending[parts[-length:]].append(picture)

    def candidates(name: str) -> tuple[int, list[Path]]:
        parts = _parts(name)
        length = next((length for length in range(len(parts), 0, -1) if parts[-length:] in by_ending), 0)
        found = [p for p in by_ending.get(parts[-length:], []) if length >= min(len(parts), depths[p])]
        written = PurePosixPath(name.replace("\\", "/"))
        for is_alike in (
            lambda p: p.name == written.name,
            lambda p: p.stem in (written.name, written.stem),
            lambda p: p.suffix.lower() == written.suffix.lower(),
            lambda p: p.parent.name.casefold() in PICTURE_FOLDERS,  # Masks have their frames' names.
        ):
            found = list(filter(is_alike, found)) or found
        return length, found

    fits = {name: candidates(name) for name in file.frames}
    fits |= {name: candidates(frame.alias) for name, frame in file.frames.items() if frame.alias and not fits[name][1]}
    # Cameras number their files alike. A folder that some names lead to by their folders takes no bare likeness.
    best = defaultdict[Path, int](int)
    for length, found in fits.values():
        for picture in found:
            best[picture.parent] = max(best[picture.parent], length)
    matches: dict[str, Path] = {}
    owners: dict[Path, str] = {}
    for name, (length, found) in fits.items():
        found = [p for p in found if length == len(_parts(name)) or length == best[p.parent]]
        if len(found) > 1:
            raise InputError(
                f"{file.path}: the frame '{name}' is ambiguous: it could be {listed(found, 3)}. Name the one folder "
                "of frames that these boxes are for."
            )
        if found and _parts(other := owners.setdefault(found[0], name))[:-1] != _parts(name)[:-1]:
            raise InputError(
                f"{file.path}: it is ambiguous whether {found[0]} is '{other}' or '{name}'. Keep the frames in the "
                "folders that the boxes name."
            )
        if found:
            matches[name] = found[0]
    return matches


def _parts(name: str) -> tuple[str, ...]:
    path = PurePosixPath(name.replace("\\", "/"))
    folders = (loosely(folder) for folder in path.parts[:-1] if folder.casefold() not in _LAYOUT)
    return *folders, loosely(path.stem if path.suffix.lower() in SUFFIXES else path.name)


NO_FRAME = "its frame is not among the pictures"


class PlacedBox(NamedTuple):
    annotation: Annotation
    path: Path | None = None
    box: Box | None = None
    """An upright one is clipped to its frame."""
    error: str = ""
    is_wanted: bool = True
    """Whether it passes the least confidence and the categories."""

    @property
    def is_broken(self) -> bool:
        """The other errors are ordinary in box files, and nobody can mend them."""
        return self.is_wanted and self.error not in ("", NO_AREA, NO_FRAME)

    @property
    def fault(self) -> str:
        return f"{self.path}: this frame cannot be used ({self.error})."


@dataclass(frozen=True)
class PlacedBoxes:
    file: BoxFile
    boxes: list[PlacedBox]
    """In the file's order."""
    pictures: Pictures
    matches: dict[str, Path]
    """By the file's names for them."""
    headers: dict[Path, Header | str]
    """Of each frame that the file names; or why it cannot be read."""

    def size_of(self, path: Path | None) -> tuple[int, int] | None:
        header = self.headers.get(path) if path else None
        return (header.width, header.height) if isinstance(header, Header) else None


def find_frames(given: Sequence[Path]) -> Pictures:
    pictures: dict[Path, str] = {}
    for path in given:
        found = find_pictures(path, quietly=True) if path.is_dir() else [path] if path.is_file() else []
        if not found:
            raise InputError(f"{path}: there is no image here. Name the frames, or folders that hold them.")
        pictures |= {file: file.relative_to(path).as_posix() if path.is_dir() else file.name for file in found}
    return pictures


def open_boxes(
    path: Path,
    frames: Sequence[Path],
    min_confidence: float = 0.0,
    categories: str | Sequence[str] = (),
    levels: Sequence[str] = (),
) -> PlacedBoxes:
    """Reads the boxes of these frames or folders of frames, and says what does not pair up."""
    if not 0 <= min_confidence <= 1:
        raise InputError(f"--min-confidence is {min_confidence}. Give a number from 0 to 1.")
    pictures = find_frames(frames)
    file = read_boxes(path, [frame if frame.is_dir() else frame.parent for frame in frames[:1]], levels)
    matches = match_frames(file, pictures)
    if file.boxes and not matches:
        raise InputError(
            f"{path}: none of its frames, such as {listed(file.frames, 2)}, is in {listed(frames, 2)}. Name the folder "
            "that holds them. COCO results need their annotation file beside them."
        )
    if is_data_file(path):  # It stands for all the partitions, of which the frames may be one.
        parts = {name.rpartition("/")[0] for name in matches}
        file.boxes = [box for box in file.boxes if box.frame.rpartition("/")[0] in parts]
    placed = place_boxes(file, pictures, matches, _wanted(file, min_confidence, comma_list(categories)))
    _report(placed)
    return placed


def whole_frames(given: Sequence[Path], files: Sequence[Path]) -> PlacedBoxes:
    """Make one box of each file, for the formats of results that know only boxes."""
    folders = [path for path in given if path.is_dir()]
    pictures = {
        file: next(
            (file.relative_to(folder).as_posix() for folder in folders if file.is_relative_to(folder)), file.name
        )
        for file in files
    }
    boxes = [Annotation(str(path), (0, 0, 1, 1), ("object",), str(path), True) for path in files]
    file = BoxFile(Path(), "", boxes, dict.fromkeys(map(str, pictures), Frame()))
    return place_boxes(file, pictures, {str(path): path for path in pictures}, [True] * len(boxes))


def place_boxes(file: BoxFile, pictures: Pictures, matches: dict[str, Path], wanted: Sequence[bool]) -> PlacedBoxes:
    paths = list(dict.fromkeys(matches.values()))
    headers, boxes = dict(zip(paths, in_threads(_header, paths), strict=True)), []
    for annotation, is_wanted in zip(file.boxes, wanted, strict=True):
        path = matches.get(annotation.frame)
        box, error = _in_pixels(file, annotation, headers[path]) if path else (None, NO_FRAME)
        boxes.append(PlacedBox(annotation, path, box, error, is_wanted))
    return PlacedBoxes(file, boxes, pictures, matches, headers)


def _header(path: Path) -> Header | str:
    try:
        return header_of(path)
    except PictureError as error:
        return str(error)


def _in_pixels(file: BoxFile, annotation: Annotation, header: Header | str) -> tuple[Box | None, str]:
    if isinstance(header, str):
        return None, header
    (width, height, turn), corners = header, annotation.corners
    if (stated := file.frames[annotation.frame].size) and stated != (width, height):
        hint = " once EXIF has turned it upright" if turn and stated == (height, width) else ""
        return None, f"{file.path.name} gives its size as {stated[0]}x{stated[1]}, but it is {width}x{height}{hint}"
    if file.format == MEGADETECTOR:
        corners = mirrored(corners, turn)
    if annotation.in_fractions:
        corners = tuple(value * (height if place % 2 else width) for place, value in enumerate(corners))
    box = tuple(map(round, corners))
    return clipped(box, width, height) if len(box) == 4 else box, "" if has_area(box, width, height) else NO_AREA


def mirrored(corners: Corners, turn: int | None) -> Corners:
    """MegaDetector applies no EXIF orientation that mirrors. This turns its fractions into upright ones, and back."""
    left, top, right, bottom = corners
    if turn in (0, 6):
        left, right = 1 - right, 1 - left
    if turn in (1, 6):
        top, bottom = 1 - bottom, 1 - top
    return (top, left, bottom, right) if turn in (5, 6) else (left, top, right, bottom)


def _wanted(file: BoxFile, min_confidence: float, categories: Sequence[str]) -> list[bool]:
    names = {name for box in file.boxes for name in (box.kind, *box.names)} - {""}
    chosen, present = set(map(as_it_looks, categories)), {name: as_it_looks(name) for name in names}
    for absent in (name for name in categories if as_it_looks(name) not in present.values()):
        if chosen.isdisjoint(present.values()) and names:
            raise InputError(f"--categories: {file.path} has no box of '{absent}'. {suggest(absent, names)}")
        log.warning("--categories: %s has no box of '%s'.", file.path, absent)
    if min_confidence and file.boxes and all(box.confidence is None for box in file.boxes):
        log.warning("%s gives no confidences, so --min-confidence leaves nothing out.", file.path)
    return [
        (box.confidence is None or box.confidence >= min_confidence)
        and (not chosen or any(present.get(name) in chosen for name in (box.kind, *box.names)))
        for box in file.boxes
    ]


def _report(placed: PlacedBoxes) -> None:
    file, boxed = placed.file, {box.path for box in placed.boxes} - {None}
    log.info(
        "%s: read as %s, with %s in %s",
        file.path,
        file.format,
        counted(len(file.boxes), "box", "boxes"),
        counted(len(boxed), "frame"),
    )
    if empty := [name for path, name in placed.pictures.items() if path not in boxed]:
        log.warning("%s no boxes: %s.", counted(len(empty), "frame has", "frames have"), listed(empty, 3))
    if lost := [box.annotation.frame for box in placed.boxes if box.error == NO_FRAME]:
        log.warning(
            "%s no frame among the pictures: %s.",
            counted(len(lost), "box has", "boxes have"),
            listed(dict.fromkeys(lost), 3),
        )
    if flat := [box.annotation.place for box in placed.boxes if box.error == NO_AREA]:
        log.warning("%s no area: %s.", counted(len(flat), "box has", "boxes have"), listed(flat, 3))
    counts = Counter((box.frame, box.corners, box.names) for box in file.boxes)
    if repeats := len(file.boxes) - len(counts):
        log.warning(
            "%s: %s an earlier one, as when a detector is run twice.",
            file.path,
            counted(repeats, "box repeats", "boxes repeat"),
        )
