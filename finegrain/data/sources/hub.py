"""A Hugging Face dataset, or local Parquet files in that form."""

from bisect import bisect_right
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any, Literal, Self

import pyarrow as pa
from pydantic import model_validator

from finegrain._util.config import Names
from finegrain._util.errors import InputError, listed, suggest
from finegrain._util.hashing import digest, file_stamp
from finegrain._util.paths import cache_folder
from finegrain._util.progress import log
from finegrain.data.sources.base import PARTITION_NAMES, Record, Source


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
        for name, shards in self._parts.items():
            if levels and name not in PARTITION_NAMES and name != "all":
                raise InputError(f"{self._origin}: '{name}' is no partition. List train, val and test in `splits`.")
            choices = [list(levels), list(levels[-1:]), ["label"]]
            present = set(shards[0].column_names)
            labels = self.labels or next((c for c in choices if c and set(c) <= present), choices[1])
            columns = [self._texts(name, column, are_labels=True) for column in labels]
            groups = self._texts(name, self.group) if self.group else [""] * sum(map(len, shards))
            for row, group in enumerate(groups):
                lineage = tuple(column[row] for column in columns)
                record = Record(f"{name}/{row}", f"{name}/{row}", lineage, PARTITION_NAMES.get(name, ""), group)
                if not all(lineage):
                    record = record._replace(lineage=(), dropped="no label" if levels else "")
                records.append(record)
        return records

    def read(self, path: str) -> bytes:
        cell = self._cell(path).as_py()
        if isinstance(cell, dict) and not cell["bytes"] and (cell["path"] or "").startswith("zip://"):
            from datasets.utils.file_utils import xopen

            with xopen(cell["path"], "rb") as file:
                return bytes(file.read())
        if isinstance(cell, dict):
            cell = cell["bytes"] or Path(cell["path"] or "").read_bytes()
        return cell if isinstance(cell, bytes) else b""

    def stamp(self, path: str) -> str:
        stamp, cell = f"{self._stamps[path.rsplit('/', 1)[0]]}|{path}", self._cell(path)
        if cell.is_valid and pa.types.is_struct(cell.type) and not cell["bytes"].is_valid:  # It lies in a file.
            file = Path((cell["path"].as_py() or "").rpartition("::")[2])
            return f"{stamp}|{file_stamp(file) if file.is_file() else ''}"
        return stamp

    def locate(self, path: str) -> str:
        return f"{self._origin}, row {path}"

    @property
    def _origin(self) -> str:
        return self.dataset or str(self.root)

    @cached_property
    def _parts(self) -> dict[str, list[Any]]:
        """Each partition's shards. They stay apart, since each has its own names for its labels."""
        import datasets  # Slow to import, and only this source needs it.

        def shard(file: Path) -> Any:
            # datasets would know a file by its name and date alone.
            cache = cache_folder("datasets") / digest(file_stamp(file))
            return datasets.Dataset.from_parquet(str(file), cache_dir=str(cache))

        files = self._local_files(self.root) if self.root else {}
        try:
            if files:
                parts = {name: list(map(shard, paths)) for name, paths in files.items()}
            else:
                loaded = datasets.load_dataset(self.dataset, self.config, revision=self.revision)
                parts = {name: [part] for name, part in loaded.items()}
        except Exception as error:  # datasets passes on the errors of many libraries.
            fix = "Check that these are Parquet files." if files else "Check the id, the network and `hf auth login`."
            raise InputError(f"{self._origin}: cannot be loaded ({error.__cause__ or error}). {fix}") from error
        if unknown := [name for name in self.splits if name not in parts]:
            raise InputError(f"{self._origin}: there is no split '{unknown[0]}'. {suggest(unknown[0], parts)}")
        return {name: parts[name] for name in self.splits or parts}

    def _local_files(self, root: Path) -> dict[str, list[Path]]:
        """Files by partition: `train.parquet`, `train-00000-of-00002.parquet` or `train/0.parquet`."""
        found = [root] if root.is_file() else sorted(root.rglob("[!.]*.parquet"))
        if not found:
            raise InputError(f"{root}: expected Parquet files, such as train.parquet. Check `root` and --data.")
        folders = {file: set(file.relative_to(root).parts[:-1]) - {"data", *PARTITION_NAMES} for file in found}
        configs = sorted(set().union(*folders.values()))
        if self.config and configs and self.config not in configs:
            raise InputError(f"{root}: there is no folder for config '{self.config}'. {suggest(self.config, configs)}")
        if not self.config and len(configs) > 1:
            log.warning("%s: the folders %s are read as one set. Choose one with `config`.", root, listed(configs))
        files: dict[str, list[Path]] = {}
        for file in found:
            if not (self.config and configs) or self.config in folders[file]:
                names = [*file.relative_to(root).parts[:-1], file.stem.split("-")[0]]
                files.setdefault(next((name for name in names if name in PARTITION_NAMES), "all"), []).append(file)
        if "all" in files and len(files) > 1:
            raise InputError(f"{root}: name {listed(files['all'])} after a partition too: train, val or test.")
        return files

    @cached_property
    def _images(self) -> dict[str, tuple[list[int], list[Any]]]:
        """For each partition, the row that each shard starts at, and its column of images."""

        def column(shard: Any) -> Any:
            typed = [name for name, feature in shard.features.items() if type(feature).__name__ == "Image"]
            return self._column(shard, self.image or (*typed, "image")[0])

        return {
            name: ([0, *accumulate(map(len, shards))], list(map(column, shards)))
            for name, shards in self._parts.items()
        }

    def _cell(self, path: str) -> Any:
        name, row = path.rsplit("/", 1)
        starts, columns = self._images.get(name, ([0], []))
        if (shard := bisect_right(starts, int(row)) - 1) >= len(columns):
            raise FileNotFoundError(f"there is no row {path}")
        return columns[shard][int(row) - starts[shard]]

    @cached_property
    def _stamps(self) -> dict[str, str]:
        return {
            name: digest(self.image, [file_stamp(Path(f["filename"])) for shard in shards for f in shard.cache_files])
            for name, shards in self._parts.items()
        }

    def _column(self, shard: Any, column: str) -> Any:
        if column not in shard.column_names:
            raise InputError(
                f"{self._origin}: there is no column '{column}'; set `image`, `labels` or `group` to match. "
                + suggest(column, shard.column_names)
            )
        return shard.data.column(column)

    def _texts(self, part: str, column: str, are_labels: bool = False) -> list[str]:
        """A missing value is empty, and so is a negative label, which is how the Hub writes none."""
        texts: list[str] = []
        for shard in self._parts[part]:
            values, feature = self._column(shard, column).to_pylist(), shard.features[column]
            names = getattr(getattr(feature, "feature", feature), "names", None)
            for value in values:
                at = self.locate(f"{part}/{len(texts)}")
                if isinstance(value, dict) or (isinstance(value, list) and len(value) > 1):
                    raise InputError(f"{at}: '{column}' holds several values. Name a column with one per image.")
                value = next(iter(value), None) if isinstance(value, list) else value
                is_negative = bool(are_labels or names) and isinstance(value, int | float) and not value >= 0
                if names and value is not None and value >= len(names):
                    raise InputError(
                        f"{at}: '{column}' is {value}, and only {len(names)} classes have names. Correct it."
                    )
                texts.append("" if value is None or is_negative else names[value] if names else str(value))
        return texts
