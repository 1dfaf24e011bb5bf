"""Finding the image files in a folder."""

import os
import posixpath
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from finegrain._util.errors import counted
from finegrain._util.io import clean_name
from finegrain._util.paths import SUFFIXES
from finegrain._util.progress import log

_SYSTEM_FOLDERS = {
    "__macosx", "@eadir", "@__thumb", "@recycle", "#recycle", "#snapshot", "@recently-snapshot", "$recycle.bin",
    "system volume information", "lost+found", "__pycache__",
}  # fmt: skip
"""What macOS, Windows and network drives keep among a user's files."""
_SYSTEM_FILES = {"thumbs.db", "desktop.ini", "ehthumbs.db"}
_OF_A_REVIEW = "page/review.css"
"""Marks a folder that `discover` wrote, whose thumbnails are no pictures of the user's."""


def find_pictures(root: Path, quietly: bool = False) -> list[Path]:
    """The image files below `root` in name order, through symbolic links and without hidden files."""
    pictures, others = [], Counter[str]()
    for path in files_below(root):
        if path.suffix.lower() in SUFFIXES:
            pictures.append(path)
        else:
            others[path.suffix.lower() or "with no extension"] += 1
    if others and not quietly:
        kinds = ", ".join(f"{count:,} {suffix}" for suffix, count in others.most_common())
        log.warning("%s: passed over %s not named as pictures: %s.", root, counted(others.total(), "file"), kinds)
    return pictures


def files_below(folder: Path, inside: frozenset[Path] = frozenset()) -> Iterator[Path]:
    if (real := folder.resolve()) in inside:
        return
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name.startswith(".") or entry.name.casefold() in _SYSTEM_FOLDERS | _SYSTEM_FILES:
            continue
        if entry.is_dir() and os.path.isfile(os.path.join(entry.path, _OF_A_REVIEW)):
            continue
        yield from files_below(Path(entry.path), inside | {real}) if entry.is_dir() else [Path(entry.path)]


class PictureIndex:
    """Finds the picture that a table means, when it leaves out the extension, the folders or leading zeros."""

    def __init__(self, root: Path) -> None:
        self.root = root

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for path in find_pictures(self.root, quietly=True):
            for name in {loosely(path.name), loosely(path.stem)}:
                found[name].append(path.relative_to(self.root).as_posix())
        return found

    def find(self, written: str) -> list[str]:
        """The paths below the root that fit it best."""
        if os.path.isfile(os.path.join(self.root, written)):
            return [written]
        *folders, name = written.split("/")
        ending = "".join(f"/{loosely(folder)}" for folder in folders)
        fitting = [
            path
            for path in self._by_name.get(loosely(name), [])
            if "".join(f"/{loosely(folder)}" for folder in path.split("/")[:-1]).endswith(ending)
        ]
        return [path for path in fitting if name in (posixpath.basename(path), Path(path).stem)] or fitting


def loosely(name: str) -> str:
    """Equal for names of files that differ in case, Unicode form or leading zeros."""
    name = clean_name(name).casefold()
    return name.lstrip("0") or "0" if name.isdecimal() else name
