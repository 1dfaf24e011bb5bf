"""Rows of arrays on disk, which are read only when they are asked for."""

import mmap
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray
from safetensors import SafetensorError, deserialize

from finegrain._util.errors import InputError, listed

_ROWS_AT_ONCE = 65_536


def read_vectors(path: Path, key: str | None) -> NDArray[Any]:
    """From `.npy`, safetensors or a Parquet column of lists. `key` chooses among several."""
    try:
        if path.suffix.lower() in (".parquet", ".pq"):
            vectors = _from_parquet(path, key)
        elif path.suffix.lower() == ".safetensors":
            tensors = dict(deserialize(path.read_bytes()))
            vectors = _from_safetensors(
                tensors[_chosen(path, key, [n for n in tensors if len(tensors[n]["shape"]) == 2])]
            )
        else:
            vectors = np.lib.format.open_memmap(path, "r")
    except InputError:
        raise
    except (OSError, ValueError, EOFError, KeyError, SafetensorError, pa.ArrowException) as error:
        raise InputError(
            f"{path}: cannot be read as an array of numbers ({error}). Save one with np.save(file, np.stack(rows)), "
            "or use safetensors or Parquet."
        ) from error
    if vectors.ndim != 2 or vectors.dtype.kind not in "fiu" or not vectors.size:
        raise InputError(
            f"{path}: it holds {vectors.dtype} of shape {vectors.shape}. Save N x D numbers, one row per image."
        )
    return vectors


def non_finite_rows(vectors: NDArray[Any]) -> NDArray[np.intp]:
    is_finite = np.ones(len(vectors), dtype=bool)
    for rows in (slice(start, start + _ROWS_AT_ONCE) for start in range(0, len(vectors), _ROWS_AT_ONCE)):
        with np.errstate(over="ignore"):
            is_finite[rows] = np.isfinite(vectors[rows].astype(np.float32, copy=False)).all(axis=1)
        release(vectors)
    return np.flatnonzero(~is_finite)


def _chosen(path: Path, key: str | None, names: list[str]) -> str:
    if key in names or (key is None and len(names) == 1):
        return key or names[0]
    raise InputError(f"{path}: its sets of vectors are {listed(names) or 'none'}. Name one with `key`.")


def _from_safetensors(tensor: dict[str, Any]) -> NDArray[Any]:
    if tensor["dtype"] == "BF16":  # NumPy has no such type. It is the upper half of a float32.
        return (np.frombuffer(tensor["data"], "<u2").astype("<u4") << 16).view("<f4").reshape(tensor["shape"])
    kinds = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "I64": "<i8", "I32": "<i4", "I8": "i1", "U8": "u1"}
    return np.frombuffer(tensor["data"], kinds[tensor["dtype"]]).reshape(tensor["shape"])


def _from_parquet(path: Path, key: str | None) -> NDArray[Any]:
    def holds_numbers(field: Any) -> bool:
        inner = getattr(field.type, "value_type", pa.null())
        return field.type.num_fields == 1 and (pa.types.is_floating(inner) or pa.types.is_integer(inner))

    name = _chosen(path, key, [field.name for field in pq.read_schema(path) if holds_numbers(field)])
    column = pq.read_table(path, columns=[name])[name]
    lengths = pc.list_value_length(column).fill_null(0).to_numpy()
    if len(odd := np.flatnonzero(lengths != lengths.max())):
        raise InputError(
            f"{path}: row {odd[0] + 1} of '{name}' has {lengths[odd[0]]} numbers, not {lengths.max()}. Correct it."
        )
    return pc.list_flatten(column).to_numpy().reshape(len(lengths), -1)


def release(array: NDArray[Any]) -> None:
    """Give back the pages of a mapped file that have been read, which would otherwise count as our memory."""
    if (mapped := getattr(array, "_mmap", None)) is not None and hasattr(mmap, "MADV_DONTNEED"):
        mapped.madvise(mmap.MADV_DONTNEED)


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
