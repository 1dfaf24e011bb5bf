"""`cache`: seeing and clearing what finegrain keeps between runs."""

import os
import shutil
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

from finegrain._util.config import as_list
from finegrain._util.errors import InputError, suggest
from finegrain._util.locks import GATE, cache_to_itself
from finegrain._util.paths import CACHE_PARTS, cache_folder, cache_root


def cache(parts: str | Sequence[str] = (), *, clear: bool = False) -> str:
    """Describe the cache, or some of its parts, and optionally delete them. Other files in its folder stay."""
    names, root = list(dict.fromkeys(as_list(parts))) or list(CACHE_PARTS), cache_root()
    if unknown := [name for name in names if name not in CACHE_PARTS]:
        raise InputError(*(f"The cache has no part '{name}'. {suggest(name, CACHE_PARTS)}" for name in unknown))
    sizes = {}
    with cache_to_itself() if clear else nullcontext():
        for name in names:
            folders = list(root.glob(f"{name}-v[0-9]"))
            sizes[name] = sum(
                _size(Path(parent, file)) for f in folders for parent, _, files in os.walk(f) for file in files
            )
            for folder in folders if clear else ():
                _delete(folder)
    lines = [f"  {name:10}{size / 1e6:>12,.1f} MB  {CACHE_PARTS[name]}" for name, size in sizes.items()]
    total = f"{sum(sizes.values()) / 1e6:,.1f} MB"
    return "\n".join([f"Cleared {total} from {root}" if clear else f"{total} in {root}", *lines])


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:  # A running command has just moved it.
        return 0


def _delete(folder: Path) -> None:
    if folder != cache_folder("locks"):
        shutil.rmtree(folder)
    for lock in folder.glob("*"):
        if lock.name != GATE:
            lock.unlink(missing_ok=True)
