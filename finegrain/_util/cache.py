"""A disk cache of equal-shaped arrays by key, which decoded images and features share.

Rows are written in shards that appear atomically and never change. Locks only let processes divide the work.
"""

import shutil
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from finegrain._util.errors import RunError
from finegrain._util.hashing import digest
from finegrain._util.io import atomic_path, sweep, write_text
from finegrain._util.locks import locked
from finegrain._util.progress import log, progress
from finegrain._util.rows import Rows

SHARD_ROWS = 4096
_ANNOUNCED_BYTES = 100e6


def cached_rows(
    folder: Path,
    keys: Sequence[str],
    shape: tuple[int, ...],
    dtype: DTypeLike,
    compute: Callable[[list[int]], Iterable[Any]],
    doing: str,
    shard_rows: int | None = None,
) -> Rows:
    """The row of each key. `compute` yields those that are missing, given their positions in `keys`."""
    folder.mkdir(parents=True, exist_ok=True)
    shards: list[Path] = []
    places: dict[str, tuple[int, int]] = {}

    def add(shard: Path, shard_keys: Iterable[str]) -> None:
        places.update((key, (len(shards), row)) for row, key in enumerate(shard_keys))
        shards.append(shard)

    wanted = {key: position for position, key in enumerate(keys)}
    for index in sorted(folder.glob("[!.]*.keys")):
        stored = index.read_text().split()
        if not wanted.keys().isdisjoint(stored) and _is_whole(index.with_suffix(".npy"), (len(stored), *shape)):
            add(index.with_suffix(".npy"), stored)

    missing = [position for key, position in wanted.items() if key not in places]
    _check_space(folder, len(missing) * int(np.prod(shape)) * np.dtype(dtype).itemsize, doing)
    step = shard_rows or SHARD_ROWS
    pending = deque((missing[start : start + step], False) for start in range(0, len(missing), step))
    with progress(doing, len(missing)) as advance:
        while pending:
            positions, wait = pending.popleft()
            new_keys, full = [keys[position] for position in positions], (len(positions), *shape)
            shard = folder / f"{digest(new_keys)}.npy"
            with locked(shard, wait) as is_ours:
                if not is_ours:  # Another process is writing it, so do the others first.
                    pending.append((positions, True))
                    continue
                if _is_whole(shard, full):
                    advance(len(positions))
                else:
                    _write_shard(shard, full, np.dtype(dtype), compute(positions), advance)
                write_text(shard.with_suffix(".keys"), "\n".join(new_keys))
            add(shard, new_keys)
    return Rows(shards, np.array([places[key] for key in keys], dtype=np.int64).reshape(-1, 2))


def _write_shard(
    shard: Path, shape: tuple[int, ...], dtype: np.dtype[Any], rows: Iterable[Any], advance: Callable[[float], None]
) -> None:
    sweep(shard.parent, shard.stem)
    header = {"descr": np.lib.format.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
    with atomic_path(shard) as scratch, scratch.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        for _, row in zip(range(shape[0]), rows, strict=True):
            file.write(np.asarray(row, dtype).reshape(shape[1:]).tobytes())
            advance(1)


def _is_whole(shard: Path, shape: tuple[int, ...]) -> bool:
    try:
        return bool(np.load(shard, mmap_mode="r").shape == shape)
    except (OSError, ValueError, EOFError):
        return False


def _check_space(folder: Path, size: int, doing: str) -> None:
    free = shutil.disk_usage(folder).free
    if size > free:
        raise RunError(
            f"{folder}: the cache needs {size / 1e9:.1f} GB more, and {free / 1e9:.1f} GB are free. "
            "Free some space, or point FINEGRAIN_CACHE at a larger disk."
        )
    if size > _ANNOUNCED_BYTES:
        log.info("%s: adding %.1f GB to %s", doing, size / 1e9, folder)
