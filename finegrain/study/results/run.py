"""A run's folder: what it knows of itself, its tables, and how earlier formats are read."""

import os
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypedDict, cast

import pandas as pd
from safetensors import SafetensorError, safe_open

from finegrain._util.errors import InputError
from finegrain._util.hashing import file_digest
from finegrain._util.outputs import FORMAT_VERSIONS, WEIGHTS, read_info, write_info
from finegrain._util.plugins import require_plugins
from finegrain._util.tables import read_frame, read_frame_info, write_csv, write_frame
from finegrain._util.version import __version__
from finegrain.data.sources import SOURCES
from finegrain.study.results.comparisons import Comparisons, evaluated_rows, score_names
from finegrain.study.splits.manifest import Split, source_kinds


class ScoreInfo(TypedDict, total=False):
    asked: dict[str, Any]
    """Its settings, with the digest of its code where that can change."""
    used: dict[str, Any]
    """Its settings after tuning."""
    catalogue: str
    part: str
    covered: int
    memory: int
    added: bool
    """Whether `evaluate` asked for it, and not the recipe."""


class RunInfo(TypedDict, total=False):
    version: int
    finegrain: str
    finished: bool
    name: str
    key: str
    """It never changes, and marks the detectors that come from this run."""
    training: str
    """All that decides the weights. Format 1 has only `key`."""
    family: str
    """What the repeats of a recipe over seeds and draws share."""
    first_version: int
    """The format that the run was started in."""
    """What format 1 has for that."""
    fingerprint: str
    draw: int
    seed: int
    point: str
    """Its place in a grid, which ends its name."""
    init: str | None
    """The family of the run that it started from."""
    report: dict[str, Any]
    plugins: dict[str, str]
    """The file that each name of a user's own came from."""
    method: str
    backbone: str
    pretrained: bool
    precision: str
    inference: str
    weights: str
    """Differs each time that they are trained."""
    outliers: dict[str, Any] | None
    chose_on_val: bool
    chosen_epoch: int
    seconds: float
    network: dict[str, Any]
    cost: dict[str, float]
    versions: dict[str, str]
    hardware: dict[str, Any]
    scores: dict[str, ScoreInfo]
    context: str
    """What every score depends on, beside the model and its own settings."""
    detector: dict[str, Any]
    higher_is_known: bool
    asked: str
    """The digest of all that the last evaluation was asked for."""
    texts: dict[str, str]
    """The digest of each text file, since a cut one may still parse."""
    warnings: list[str]
    planning_warnings: list[str]
    """Those of the warnings that another evaluation would not make again."""


_MADE_BY_EVALUATION = ("The score '", "The detector ")


def migrated_info(info: Any) -> RunInfo:
    info.setdefault("first_version", info["version"])
    if "warnings" in info and "planning_warnings" not in info:
        info["planning_warnings"] = [text for text in info["warnings"] if not text.startswith(_MADE_BY_EVALUATION)]
    return info


def migrated_verdicts(verdicts: pd.DataFrame, info: RunInfo) -> pd.DataFrame:
    """Format 1 has the novel score under its own name alone."""
    return verdicts if "novelty" in verdicts else verdicts.assign(novelty=verdicts[info["detector"]["novel"]])


def has_cautious_thresholds(info: RunInfo) -> bool:
    """Tell whether a run dates from before format 4, when thresholds were rounded towards accepting."""
    return info.get("first_version", 4) < 4


OUTPUTS, RECIPE, HISTORY = "outputs.safetensors", "recipe.yaml", "history.csv"
SCORES_FILE, PREDICTIONS, VERDICTS_FILE = "scores.parquet", "predictions.parquet", "verdicts.parquet"
METRICS = "metrics.csv"
DOUBTFUL = "doubtful_labels.csv"
_TIED_SHARE = 0.1


@dataclass
class Run(os.PathLike[str]):
    """A run's folder. `scores` and `metrics` are its tables."""

    folder: Path
    info: RunInfo

    def __fspath__(self) -> str:
        return str(self.folder)

    def __repr__(self) -> str:
        return f"Run('{self.folder}')"

    @staticmethod
    def start(folder: Path, split: Split, info: dict[str, Any]) -> "Run":
        """Make the folder; or take it over, with all in it that may still hold."""
        try:
            run = Run.read(folder)
        except InputError:
            run = Run(folder, {"finished": False, "finegrain": __version__, "first_version": FORMAT_VERSIONS["run"]})
        if run.info.get("fingerprint", split.fingerprint) != split.fingerprint:
            run.discard_evaluation()
        run.update(**info | {"fingerprint": split.fingerprint, "draw": split.draw})
        run.store_split(split)
        return run

    @staticmethod
    def read(folder: Path) -> "Run":
        """Finished or not."""
        return Run(folder, migrated_info(read_info(folder, "run")))

    @staticmethod
    def open(folder: Path) -> "Run":
        run = Run.read(folder)
        if not run.info.get("finished"):
            raise InputError(f"{folder}: this run is not finished. Repeat the command that started it.")
        return run

    def update(self, **info: Any) -> None:
        self.info.update(cast(RunInfo, info))
        write_info(self.folder, "run", dict(self.info))

    def store_split(self, split: Split) -> None:
        self.split = split
        if not split.is_saved_in(self.folder / "split"):
            split.save(self.folder / "split")

    def discard_evaluation(self) -> None:
        """For new weights or other images. Files of format 1 cannot say for themselves that they are stale."""
        self.update(finished=False)
        for name in (OUTPUTS, SCORES_FILE, PREDICTIONS, VERDICTS_FILE, METRICS, DOUBTFUL):
            (self.folder / name).unlink(missing_ok=True)

    def note_text(self, name: str) -> None:
        self.update(texts=self.info.get("texts", {}) | {name: file_digest(self.folder / name)})

    def is_whole(self, name: str) -> bool:
        path = self.folder / name
        if not path.is_file():
            return False
        if path.suffix == ".parquet":
            return read_frame_info(path) is not None
        if path.suffix == ".safetensors":
            with suppress(SafetensorError), safe_open(path, "np"):
                return True
            return False
        if name == RECIPE:  # Its owner may edit it, so it is only checked for its last key.
            return b"\ninit:" in path.read_bytes()
        if noted := self.info.get("texts", {}).get(name):
            return file_digest(path) == noted
        text = path.read_bytes()
        return text.endswith(b"\n") and text.count(b"\n") > self.info.get("chosen_epoch", 1)

    def damaged(self) -> list[str]:
        """The files that this kind of run has, and that are missing or cut."""
        is_expected = {
            SCORES_FILE: True,
            METRICS: True,
            OUTPUTS: "scores" in self.info,
            PREDICTIONS: "scores" in self.info,
            WEIGHTS: "backbone" in self.info,
            RECIPE: "backbone" in self.info,
            VERDICTS_FILE: bool(self.info.get("detector")),
            HISTORY: "chosen_epoch" in self.info,
            DOUBTFUL: "precision" in self.info.get("detector", {}),
        }
        return [name for name in is_expected if is_expected[name] and not self.is_whole(name)]

    def require(self, *names: str) -> None:
        if damaged := [name for name in self.damaged() if name in names]:
            fix = "Repeat the command that made this run, which makes it again."
            raise InputError(*(f"{self.folder / name}: this file is missing or cut. {fix}" for name in damaged))

    @cached_property
    def split(self) -> Split:
        if plugins := self.info.get("plugins"):
            require_plugins(plugins, source_kinds(self.folder / "split") - set(SOURCES), self.folder)
        split = Split.load(self.folder / "split")
        if split.fingerprint != self.info["fingerprint"]:
            raise InputError(f"{self.folder / 'split'}: this is not the split of this run. Restore it.")
        return split

    @cached_property
    def scores(self) -> pd.DataFrame:
        self.require(SCORES_FILE)
        path = self.folder / SCORES_FILE
        scores, rows = read_frame(path), evaluated_rows(self.split)
        clean = scores[scores.role != "shift"] if "role" in scores else scores  # Corrupted copies come last.
        if any(key not in clean or clean[key].tolist() != rows[key].tolist() for key in ("id", "set")):
            raise InputError(f"{path}: its rows are no longer those of the split. Restore it, or make the run again.")
        return scores

    @cached_property
    def metrics(self) -> pd.DataFrame:
        return Comparisons(self.split).table(self.scores, self.optional("predictions"))

    @property
    def history(self) -> pd.DataFrame | None:
        return pd.read_csv(self.folder / HISTORY) if self.is_whole(HISTORY) else None

    def optional(self, name: str) -> pd.DataFrame | None:
        path = self.folder / f"{name}.parquet"
        if read_frame_info(path) is None:
            self.require(path.name)
        if not path.is_file():
            return None
        return migrated_verdicts(read_frame(path), self.info) if path.name == VERDICTS_FILE else read_frame(path)

    def write_scores(self, scores: pd.DataFrame, origin: Any = None) -> None:
        """`origin` goes into the file, and says what its columns were made from."""
        self.scores = scores
        self.__dict__.pop("metrics", None)
        metrics = self.metrics
        write_frame(self.folder / SCORES_FILE, scores, origin)
        write_csv(self.folder / METRICS, metrics)
        self.note_text(METRICS)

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
