"""Finding the image files in a folder."""

import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from finegrain.runtime.progress import log

SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".dib", ".tif", ".tiff", ".webp", ".gif", ".avif", ".mpo"}
SUFFIXES |= {".ppm", ".pgm", ".pbm", ".pnm", ".heic", ".heif", ".hif"}
SUFFIXES |= {".jxl", ".jp2"}  # These cannot be read, and are reported as broken.
_SYSTEM_FOLDERS = {
    "__macosx", "@eadir", "@__thumb", "@recycle", "#recycle", "#snapshot", "@recently-snapshot", "$recycle.bin",
    "system volume information", "lost+found", "__pycache__",
}  # fmt: skip
"""What macOS, Windows and network drives keep among a user's files."""
_SYSTEM_FILES = {"thumbs.db", "desktop.ini", "ehthumbs.db"}


def find_pictures(root: Path) -> list[Path]:
    """The image files below `root` in name order, through symbolic links and without hidden files."""
    pictures, others = [], Counter[str]()
    for path in _files(root, frozenset()):
        if path.suffix.lower() in SUFFIXES:
            pictures.append(path)
        else:
            others[path.suffix.lower() or "with no extension"] += 1
    if others:
        kinds = ", ".join(f"{count:,} {suffix}" for suffix, count in others.most_common())
        log.warning("%s: passed over %d file(s) that are not named as pictures: %s.", root, others.total(), kinds)
    return pictures


def _files(folder: Path, inside: frozenset[Path]) -> Iterator[Path]:
    if (real := folder.resolve()) in inside:
        return
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name.startswith(".") or entry.name.casefold() in _SYSTEM_FOLDERS | _SYSTEM_FILES:
            continue
        yield from _files(Path(entry.path), inside | {real}) if entry.is_dir() else [Path(entry.path)]
