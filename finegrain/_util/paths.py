"""Where shipped files, data and caches are."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import platformdirs

from finegrain._util.errors import InputError, suggest

Shelf = Literal["hierarchies", "recipes"]
PathLike = str | os.PathLike[str]

CACHE_PARTS = {
    "images": "decoded pictures for training, once per size",
    "features": "what networks make of pictures",
    "corrupted": "corrupted copies of test images",
    "prints": "thumbnails, for the audit",
    "inits": "models that other runs start from",
    "datasets": "copies of Parquet sources, and what load_dataset gives",
    "batches": "the logs of Slurm jobs that embedded pictures",
    "engines": "backbones compiled for int8",
    "locks": "empty files that keep processes apart",
}

SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".dib", ".tif", ".tiff", ".webp", ".gif", ".avif", ".mpo"}
SUFFIXES |= {".ppm", ".pgm", ".pbm", ".pnm", ".heic", ".heif", ".hif"}
SUFFIXES |= {".jxl", ".jp2"}  # These cannot be read, and are reported as broken.
_PACKAGE = Path(__file__).resolve().parents[1]


def several(paths: PathLike | Sequence[PathLike]) -> list[PathLike]:
    """Lets a caller pass one path without a list."""
    return [paths] if isinstance(paths, str | os.PathLike) else list(paths)


def cache_root() -> Path:
    return Path(os.environ.get("FINEGRAIN_CACHE") or platformdirs.user_cache_dir("finegrain")).absolute()


def cache_folder(part: str) -> Path:
    assert part in CACHE_PARTS
    return cache_root() / f"{part}-v1"


def shelf_folder(shelf: Shelf) -> Path:
    """A wheel holds the shipped files inside the package, and a checkout beside it."""
    packed = _PACKAGE / "shipped" / shelf
    return packed if packed.is_dir() else _PACKAGE.parent / shelf


def shipped(shelf: Shelf) -> dict[str, Path]:
    folder = shelf_folder(shelf)
    files = {path.relative_to(folder).with_suffix("").as_posix(): path for path in folder.rglob("*.yaml")}
    return dict(sorted(files.items()))


def find_yaml(reference: PathLike, shelf: Shelf, beside: Path | None = None, at: str | None = None) -> Path:
    """A path, relative to the file `beside` or else the working folder; failing that, a shipped name."""
    path = (beside.parent if beside else Path()) / Path(reference).expanduser()
    if path.is_file():
        return path
    name, names = Path(reference).as_posix().removesuffix(".yaml"), shipped(shelf)
    if name in names:
        return names[name]
    nearby = [str(Path(reference).with_name(file.name)) for file in path.parent.glob("*.y*ml")]
    raise InputError(
        f"{at + ': ' if at else ''}'{reference}' is neither a file nor one of the shipped {shelf}. "
        + suggest(str(reference), [*names, *nearby])
    )


def data_folder(data: PathLike | None, written_in: Path | None) -> Path:
    """The folder that a relative `root` starts from."""
    if chosen := data or os.environ.get("FINEGRAIN_DATA"):
        return Path(chosen).expanduser().resolve()
    shelves = (shelf_folder("hierarchies"), shelf_folder("recipes"))
    if written_in is None or any(written_in.resolve().is_relative_to(shelf) for shelf in shelves):
        return Path.cwd()
    return written_in.resolve().parent
