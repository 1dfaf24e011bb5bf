"""`cache`: seeing and clearing what finegrain keeps between runs."""

import shutil
from collections.abc import Sequence

from finegrain.files.errors import InputError, suggest
from finegrain.files.locations import CACHE_PARTS, cache_root
from finegrain.files.settings import as_list


def cache(parts: str | Sequence[str] = (), *, clear: bool = False) -> str:
    """Describe the cache, or some of its parts, and optionally delete them. Other files in its folder stay."""
    names, root = list(dict.fromkeys(as_list(parts))) or list(CACHE_PARTS), cache_root()
    if unknown := [name for name in names if name not in CACHE_PARTS]:
        raise InputError(*(f"The cache has no part '{name}'. {suggest(name, CACHE_PARTS)}" for name in unknown))
    sizes = {}
    for name in names:
        folders = list(root.glob(f"{name}-v[0-9]"))
        sizes[name] = sum(path.stat().st_size for folder in folders for path in folder.rglob("*") if path.is_file())
        for folder in folders if clear else ():
            shutil.rmtree(folder)
    lines = [f"  {name:10}{size / 1e6:>12,.1f} MB  {CACHE_PARTS[name]}" for name, size in sizes.items()]
    total = f"{sum(sizes.values()) / 1e6:,.1f} MB"
    return "\n".join([f"Cleared {total} from {root}" if clear else f"{total} in {root}", *lines])
