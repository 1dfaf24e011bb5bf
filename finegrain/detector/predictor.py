"""The detector that a program holds."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from finegrain.compute.distributed import using_device
from finegrain.compute.large_tensors import own_copy
from finegrain.config.lineage import Lineage
from finegrain.detector.bundle import Bundle
from finegrain.detector.discovery import discovered
from finegrain.detector.judging import group_verdicts, look_at, picture_verdicts
from finegrain.detector.reading import as_features, as_groups, as_lineages
from finegrain.detector.refitting import (
    best_settings,
    check_can_learn,
    extended_bundle,
    first_bundle,
    respelt,
    with_thumbnails,
)
from finegrain.files.folders import check_output
from finegrain.runtime.errors import InputError
from finegrain.runtime.locks import locked
from finegrain.runtime.paths import PathLike


class Detector:
    """Says of each picture whether it is known, novel or foreign. It never changes, and threads may share it.

    Example:
        >>> detector = finegrain.Detector.load("out/detector")
        >>> detector.predict(["a.jpg", "b.jpg"]).answer
    """

    changes = ""
    """If `add` made this detector: what it gained and lost, in words."""

    def __init__(self, bundle: Bundle, origin: str = "This detector") -> None:
        self._bundle, self._origin = bundle, origin

    def __repr__(self) -> str:
        return f"<Detector of {len(self.classes):,} classes>"

    @property
    def classes(self) -> list[Lineage]:
        """Each known class, as its names from the top of the tree down."""
        return list(self._bundle.rule.classes)

    @property
    def levels(self) -> list[str]:
        """The names of the tree's levels."""
        return list(self._bundle.about["levels"])

    @classmethod
    def load(cls, folder: PathLike, *, device: str | None = None) -> "Detector":
        """Open the folder that `export` or `save` wrote.

        Args:
            folder: The detector's folder.
            device: Such as `cpu`, `cuda:1` or `mps`. By default $FINEGRAIN_DEVICE, or else the best there is.
        """
        with using_device(device):
            return cls(Bundle.load(Path(folder)), str(folder))

    @classmethod
    def fit(
        cls,
        features: Any,
        lineages: Any,
        accept: float = 0.95,
        *,
        precision: float | None = None,
        groups: Any = None,
        levels: Sequence[str] | None = None,
    ) -> "Detector":
        """Make a detector of your own features, with the scores, thresholds and ancestors of `bases/best`.

        Args:
            features: N x D numbers, from a model that was not trained on these labels.
            lineages: For each row, its names from the top of the tree down.
            accept: The share of known images to accept.
            precision: The share of named ancestors that must be right. By default 0.8.
            groups: For each row, the object that it shows, if several rows show one.
            levels: The names of the tree's levels.
        """
        settings, rows = best_settings(accept, precision), as_features(features)
        paths = as_lineages(lineages, len(rows), len(levels) if levels else None)
        numbers = torch.arange(len(rows)) if groups is None else as_groups(groups, len(rows))[0]
        levels = levels or [*(f"level{depth}" for depth in range(1, len(paths[0]) if paths else 1)), "class"]
        return cls(first_bundle(own_copy(rows), paths, numbers, settings, levels))

    def predict(self, pictures: Any, *, groups: Any = None) -> pd.DataFrame:
        """Judge one picture or many.

        Args:
            pictures: Paths, folders, bytes, PIL images or uint8 arrays of height x width x 3; or N x D features.
            groups: For each picture, the object that it shows. Each object then gets one verdict.

        Returns:
            The table of `finegrain predict`. A broken picture's row has only its `path` and its `error`.
        """
        seen = look_at(self._bundle, pictures, self._origin)
        return (
            picture_verdicts(self._bundle, seen)
            if groups is None
            else group_verdicts(self._bundle, seen, groups, self._origin)
        )

    def embed(self, pictures: Any) -> NDArray[np.float32]:
        """The N x D features that the scores read, for pictures as `predict` takes them."""
        return look_at(self._bundle, pictures, self._origin).features().numpy()

    def discover(self, pictures: Any, *, groups: Any = None) -> pd.DataFrame:
        """Judge a batch, and group its unknowns into proposed classes.

        Args:
            pictures: As for `predict`.
            groups: For each picture, the object that it shows, so that the drift test counts a burst once.

        Returns:
            `predict`'s table with `cluster`, which is missing for a picture in no proposed class. The table's `attrs`
            hold `unknown_share` and `drift_p`.
        """
        return discovered(self._bundle, look_at(self._bundle, pictures, self._origin), groups)

    def add(self, pictures: Any, lineages: Any, *, groups: Any = None) -> "Detector":
        """Make a new detector that also knows these pictures. Its `changes` says what that did.

        Args:
            pictures: As for `predict`.
            lineages: For each picture, the names of its class, new or old, from the top down. None means irrelevant.
            groups: For each picture, the object that it shows.
        """
        old = self._bundle
        check_can_learn(old, self._origin)
        seen = look_at(old, pictures, self._origin)
        features, given = seen.features(), lineages.to_numpy() if isinstance(lineages, pd.DataFrame) else lineages
        if not len(features):
            raise InputError("pictures: there are none to add.")
        rows = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else given
        stand_ins = [self.classes[0] if row is None else row for row in rows] if isinstance(rows, list) else rows
        paths = respelt(as_lineages(stand_ins, len(features), len(self.levels)), self.classes)
        labels = [None if row is None else path for row, path in zip(rows, paths, strict=True)]
        numbers = torch.arange(len(features)) if groups is None else as_groups(groups, len(features))[0]
        new, changes = extended_bundle(old, features, labels, numbers)
        if old.thumbnails and seen.pictures:
            new = replace(new, thumbnails=with_thumbnails(old, seen.pictures, labels))
        bigger = type(self)(new)
        bigger.changes = changes
        return bigger

    def save(self, folder: PathLike) -> Path:
        """Write this detector into a new folder, for `load` and the commands. Returns the folder."""
        with locked(Path(folder)):
            check_output(Path(folder), "detector", self._bundle.about["key"])
            self._bundle.write(Path(folder))
        return Path(folder)
