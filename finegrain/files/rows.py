"""Rows of arrays on disk, which are read only when they are asked for."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from finegrain.files.vectors import release

_OPEN_SHARDS = 96
"""In the whole process. Each takes a file handle, and macOS allows 256."""


@lru_cache(maxsize=_OPEN_SHARDS)
def _mapped(shard: Path, reader: object) -> NDArray[Any]:
    """By `reader` too, since a damaged shard may have been written anew by the time of the next."""
    return np.asarray(np.load(shard, mmap_mode="r"))


class Rows:
    """Memory-mapped rows, in the order of the keys that they were fetched by."""

    def __init__(self, shards: list[Path], places: NDArray[np.int64]) -> None:
        self._shards, self._places, self._reader = shards, places, object()

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, index: int) -> NDArray[Any]:
        shard, row = self._places[index]
        return _mapped(self._shards[shard], self._reader)[row].copy()  # A view would keep its shard open.

    def __reduce__(self) -> tuple[Any, ...]:
        return Rows, (self._shards, self._places)  # A loader's worker maps the files itself.

    def take(self, indices: Iterable[int]) -> NDArray[Any]:
        return np.stack([self[index] for index in indices])

    def subset(self, indices: Any) -> "Rows":
        return Rows(self._shards, self._places[indices])


class JoinedRows(Rows):
    """Vectors from several caches, end to end."""

    def __init__(self, parts: Sequence[Rows]) -> None:
        self._parts = parts

    def __len__(self) -> int:
        return len(self._parts[0])

    def __getitem__(self, index: int) -> NDArray[Any]:
        return np.concatenate([part[index] for part in self._parts])

    def __reduce__(self) -> tuple[Any, ...]:
        return JoinedRows, (self._parts,)

    def subset(self, indices: Any) -> Rows:
        return JoinedRows([part.subset(indices) for part in self._parts])


class ArrayRows(Rows):
    """Some rows of one array."""

    def __init__(self, array: NDArray[Any], places: NDArray[np.int64]) -> None:
        self._array, self._places, self.width = array, places, array.shape[1]

    def __reduce__(self) -> tuple[Any, ...]:
        return ArrayRows, (self._array, self._places)

    def take(self, indices: Iterable[int]) -> NDArray[Any]:
        rows = np.asarray(self._array[self._places[list(indices)]], np.float32)
        release(self._array)
        return rows

    def subset(self, indices: Any) -> Rows:
        return ArrayRows(self._array, self._places[indices])


class StackedRows(Rows):
    """Some of the rows of several arrays, counted through one after another."""

    def __init__(self, parts: Sequence[ArrayRows], places: NDArray[np.int64]) -> None:
        self._parts, self._places, self._starts = parts, places, np.cumsum([0, *map(len, parts)])

    def __reduce__(self) -> tuple[Any, ...]:
        return StackedRows, (self._parts, self._places)

    def take(self, indices: Iterable[int]) -> NDArray[Any]:
        places = self._places[list(indices)]
        owners, rows = (
            np.searchsorted(self._starts, places, "right") - 1,
            np.empty((len(places), self._parts[0].width), np.float32),
        )
        for owner in np.unique(owners):
            rows[owners == owner] = self._parts[owner].take(places[owners == owner] - self._starts[owner])
        return rows

    def subset(self, indices: Any) -> Rows:
        return StackedRows(self._parts, self._places[indices])
