"""The tables of a run's folder, which are the same however its scores were made."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from finegrain.files.errors import InputError
from finegrain.files.stored import read_info, write_info
from finegrain.files.tables import read_frame, write_csv, write_frame
from finegrain.files.version import __version__
from finegrain.measures.table import Comparisons, evaluated_rows, score_names
from finegrain.splits.manifest import Split

_TIED_SHARE = 0.1


@dataclass
class Run(os.PathLike[str]):
    """A run's folder. `scores` and `metrics` are its tables."""

    folder: Path
    info: dict[str, Any]

    def __fspath__(self) -> str:
        return str(self.folder)

    def __repr__(self) -> str:
        return f"Run('{self.folder}')"

    @staticmethod
    def start(folder: Path, split: Split, info: dict[str, Any]) -> "Run":
        about = {"finished": False, "fingerprint": split.fingerprint, "draw": split.draw, "finegrain": __version__}
        run = Run(folder, about)
        run.update(**info)
        split.save(folder / "split")
        return run

    @staticmethod
    def open(folder: Path) -> "Run":
        run = Run(folder, read_info(folder, "run"))
        if not run.info.get("finished"):
            raise InputError(f"{folder}: this run is not finished. Repeat the command that started it.")
        return run

    def update(self, **info: Any) -> None:
        self.info |= info
        write_info(self.folder, "run", self.info)

    @cached_property
    def split(self) -> Split:
        split = Split.load(self.folder / "split")
        if split.fingerprint != self.info["fingerprint"]:
            raise InputError(f"{self.folder / 'split'}: this is not the split of this run. Restore it.")
        return split

    @cached_property
    def scores(self) -> pd.DataFrame:
        path = self.folder / "scores.parquet"
        scores, rows = read_frame(path), evaluated_rows(self.split)
        own = scores[scores.role != "shift"] if "role" in scores else scores  # Corrupted copies come last.
        if any(key not in own or own[key].tolist() != rows[key].tolist() for key in ("id", "set")):
            raise InputError(f"{path}: its rows are no longer those of the split. Restore it, or make the run again.")
        return scores

    @cached_property
    def metrics(self) -> pd.DataFrame:
        return Comparisons(self.split).table(self.scores, self.optional("predictions"))

    @property
    def history(self) -> pd.DataFrame | None:
        path = self.folder / "history.csv"
        return pd.read_csv(path) if path.is_file() else None

    def optional(self, name: str) -> pd.DataFrame | None:
        path = self.folder / f"{name}.parquet"
        return read_frame(path) if path.is_file() else None

    def write_scores(self, scores: pd.DataFrame) -> None:
        self.scores = scores
        self.__dict__.pop("metrics", None)
        metrics = self.metrics
        write_frame(self.folder / "scores.parquet", scores)
        write_csv(self.folder / "metrics.csv", metrics)

    def warnings(self) -> list[str]:
        found = [*self.split.warnings, *self.info.get("warnings", [])]
        distinct = self.scores.drop_duplicates("id").dropna()
        for name in score_names(self.scores):
            tied = distinct[name].value_counts().iloc[0]
            if tied == len(distinct):
                found.append(f"The score '{name}' is the same for every image, so it detects nothing.")
            elif tied > max(2, _TIED_SHARE * len(distinct)):
                found.append(f"{tied / len(distinct):.0%} of the images tie on the score '{name}'. Ties count half.")
        return found
