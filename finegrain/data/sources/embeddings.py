"""Features from a model that finegrain need not run: a table of labels, and a vector for each of its rows."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from finegrain._util.errors import InputError, counted
from finegrain._util.io import clean_name
from finegrain._util.rows import ArrayRows, non_finite_rows, read_vectors
from finegrain.data.finding import PictureIndex
from finegrain.data.sources.base import Record
from finegrain.data.sources.table import LabelTable


class Embeddings(LabelTable):
    kind: str = "embeddings"
    file: Path
    vectors: Path | None = None
    """By default the table itself, if it is Parquet with a column of lists."""
    key: str | None = None
    """The tensor or the column, if the file has several."""

    has_vectors = True
    names_rows_by = "id"

    @property
    def _vector_file(self) -> Path:
        return self.root / (self.vectors or self.file).expanduser()

    @cached_property
    def _array(self) -> NDArray[Any]:
        if not self.vectors and self.file.suffix.lower() not in (".parquet", ".pq"):
            raise InputError(
                f"{self._vector_file}: name the file of its embeddings too, as in `vectors: features.npy`."
            )
        return read_vectors(self._vector_file, self.key)

    def records(self, levels: Sequence[str]) -> list[Record]:
        records = super().records(levels)
        if len(records) != len(self._array):
            raise InputError(
                f"{self._vector_file}: it has {len(self._array):,} vectors, and {self.file} has {len(records):,} rows. "
                "They must match row for row."
            )
        bad = non_finite_rows(self._array).tolist()
        if bad and not self.skips("broken"):
            raise InputError(
                f"{self._vector_file}: {counted(len(bad), 'vector holds', 'vectors hold')} NaN or infinity, such "
                f"as '{records[bad[0]].id}' "
                f"in row {bad[0] + 1}. Compute them again, or add `broken: skip` to this source."
            )
        for row in bad:
            records[row] = records[row]._replace(dropped="broken vector")
        return records

    def _located(self, record: Record, row: int, index: PictureIndex) -> Record:
        return Record(clean_name(record.id), str(row), *record[2:5])

    def vectors_of(self, paths: Sequence[str]) -> ArrayRows:
        return ArrayRows(self._array, np.array(paths, dtype=np.int64))

    def read(self, path: str) -> bytes:
        if int(path) >= len(self._array):
            raise FileNotFoundError(f"there is no row {path}")
        return (self.vectors_of([path]).take([0]) + 0.0).tobytes()

    def locate(self, path: str) -> str:
        return f"{self._vector_file}, row {int(path) + 1}"

    def pixels(self, *arguments: Any, **options: Any) -> NoReturn:
        raise InputError(f"{self._vector_file}: this source holds embeddings, and that needs pictures.")
