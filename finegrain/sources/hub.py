"""A Hugging Face dataset, or local Parquet files in that form."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import model_validator

from finegrain.files.errors import InputError, listed, suggest
from finegrain.files.locations import cache_folder
from finegrain.files.settings import Names
from finegrain.sources.base import PARTITION_NAMES, Record, Source


class Hub(Source):
    kind: str = "hub"
    dataset: str | None = None
    config: str | None = None
    revision: str | None = None
    root: Path | None = None
    """A Parquet file, or a folder of them, in place of `dataset`."""
    splits: Names = []
    image: str | None = None
    labels: Names = []
    """One column per level, or the finest alone. By default, the columns named like the levels, else `label`."""
    group: str | None = None
    broken: Literal["error", "skip"] = "error"

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if (self.dataset is None) == (self.root is None):
            raise ValueError("give either `dataset` (a Hugging Face id) or `root` (local Parquet files).")
        return self

    def rooted(self, folder: Path) -> Self:
        return self.model_copy(update={"root": folder / self.root.expanduser()}) if self.root else self

    def skips(self, problem: Literal["missing", "broken"]) -> bool:
        return problem == "broken" and self.broken == "skip"

    def records(self, levels: Sequence[str]) -> list[Record]:
        records = []
        for name, part in self._parts.items():
            if levels and name not in PARTITION_NAMES and name != "all":
                raise InputError(f"{self._origin}: '{name}' is no partition. List train, val and test in `splits`.")
            choices = [list(levels), list(levels[-1:]), ["label"]]
            labels = self.labels or next((c for c in choices if c and set(c) <= set(part.column_names)), choices[1])
            columns = [self._texts(part, column) for column in labels]
            groups = self._texts(part, self.group) if self.group else [""] * len(part)
            for row, group in enumerate(groups):
                lineage = tuple(column[row] for column in columns)
                record = Record(f"{name}/{row}", f"{name}/{row}", lineage, PARTITION_NAMES.get(name, ""), group)
                if not all(lineage):
                    record = record._replace(lineage=(), dropped="no label" if levels else "")
                records.append(record)
        return records

    def read(self, path: str) -> bytes:
        name, row = path.rsplit("/", 1)
        cell = self._images[name][int(row)].as_py()
        if isinstance(cell, dict):
            cell = cell["bytes"] or Path(cell["path"] or "").read_bytes()
        return cell if isinstance(cell, bytes) else b""

    def stamp(self, path: str) -> str:
        return f"{self._stamps[path.rsplit('/', 1)[0]]}|{path}"

    def locate(self, path: str) -> str:
        return f"{self._origin}, row {path}"

    @property
    def _origin(self) -> str:
        return self.dataset or str(self.root)

    @cached_property
    def _parts(self) -> dict[str, Any]:
        import datasets  # Slow to import, and only this source needs it.

        files = self._local_files(self.root) if self.root else {}
        try:
            if files:
                cache = str(cache_folder("datasets"))
                parts = {name: datasets.Dataset.from_parquet(paths, cache_dir=cache) for name, paths in files.items()}
            else:
                parts = dict(datasets.load_dataset(self.dataset, self.config, revision=self.revision))
        except Exception as error:  # datasets passes on the errors of many libraries.
            fix = "Check that these are Parquet files." if files else "Check the id, the network and `hf auth login`."
            raise InputError(f"{self._origin}: cannot be loaded ({error.__cause__ or error}). {fix}") from error
        if unknown := [name for name in self.splits if name not in parts]:
            raise InputError(f"{self._origin}: there is no split '{unknown[0]}'. {suggest(unknown[0], parts)}")
        return {name: parts[name] for name in self.splits or parts}

    @staticmethod
    def _local_files(root: Path) -> dict[str, list[str]]:
        """Files by partition: `train.parquet`, `train-00000-of-00002.parquet` or `train/0.parquet`."""
        files: dict[str, list[str]] = {}
        for file in [root] if root.is_file() else sorted(root.rglob("[!.]*.parquet")):
            names = [*file.relative_to(root).parts[:-1], file.stem.split("-")[0]]
            files.setdefault(next((name for name in names if name in PARTITION_NAMES), "all"), []).append(str(file))
        if not files:
            raise InputError(f"{root}: expected Parquet files, such as train.parquet. Check `root` and --data.")
        if "all" in files and len(files) > 1:
            raise InputError(f"{root}: name {listed(files['all'])} after a partition too: train, val or test.")
        return files

    @cached_property
    def _images(self) -> dict[str, Any]:
        columns = {}
        for name, part in self._parts.items():
            typed = [column for column, feature in part.features.items() if type(feature).__name__ == "Image"]
            columns[name] = part.data.column(self._column(part, self.image or (*typed, "image")[0]))
        return columns

    @cached_property
    def _stamps(self) -> dict[str, str]:
        return {
            name: f"{self.image}|{[(f['filename'], Path(f['filename']).stat().st_mtime_ns) for f in part.cache_files]}"
            for name, part in self._parts.items()
        }

    def _column(self, part: Any, column: str) -> str:
        if column not in part.column_names:
            raise InputError(
                f"{self._origin}: there is no column '{column}'; set `image`, `labels` or `group` to match. "
                + suggest(column, part.column_names)
            )
        return column

    def _texts(self, part: Any, column: str) -> list[str]:
        values = part.data.column(self._column(part, column)).to_pylist()
        if names := getattr(part.features[column], "names", None):
            return ["" if value is None or value < 0 else names[value] for value in values]
        return ["" if value is None else str(value) for value in values]
