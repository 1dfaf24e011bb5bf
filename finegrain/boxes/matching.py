"""Which picture a box file means by a name, which may be a bare stem, or a path on another computer."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from finegrain.boxes.box import BoxFile
from finegrain.boxes.formats import LABEL_FOLDERS, PICTURE_FOLDERS
from finegrain.files.finding import SUFFIXES, loosely
from finegrain.runtime.errors import InputError, listed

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
