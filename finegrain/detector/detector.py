"""The detector that a program holds."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import deepcopy
from functools import cache
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from finegrain.compute.distributed import using_device
from finegrain.config.lineage import Lineage
from finegrain.config.overrides import Overrides
from finegrain.config.settings import as_list
from finegrain.detector.embedder import EmbeddedBatch
from finegrain.detector.fitting.examples import Examples, row_hashes
from finegrain.detector.given_boxes import given_boxes
from finegrain.detector.inputs import Crop, Picture, as_pictures, by_frame, id_of, name_of
from finegrain.detector.labels import as_group_names, as_groups, as_lineages
from finegrain.detector.reader import Reader
from finegrain.detector.storage.bundle import Bundle
from finegrain.detector.stored_examples import nearest_examples, rows_named
from finegrain.detector.verdicts import group_verdicts, picture_verdicts, with_users_labels
from finegrain.files.folders import check_output
from finegrain.runtime.errors import InputError, listed
from finegrain.runtime.locks import locked
from finegrain.runtime.paths import PathLike
from finegrain.runtime.progress import log
from finegrain.sources.groups import BY_FOLDER, groups_of
from finegrain.splits.spellings import with_known_spelling


# Methods that fit, discover or save import their modules when called: a service that only predicts needs none of them.
class Detector:
    """Says of each picture whether it is known, novel or foreign. It never changes, and threads may share it.

    Examples:
        >>> detector = finegrain.Detector.load("out/detector")
        >>> detector.predict(["a.jpg", "b.jpg"]).answer
    """

    changes = ""
    """If this detector was made from another: what it gained and lost, in words."""

    def __init__(self, bundle: Bundle, origin: str = "This detector", changes: str = "") -> None:
        self.bundle, self._origin, self.changes = bundle, origin, changes

    def __repr__(self) -> str:
        return f"<Detector of {len(self.classes):,} classes>"

    @property
    def classes(self) -> list[Lineage]:
        """Each known class, as its names from the top of the tree down."""
        return list(self.bundle.rule.classes)

    @property
    def levels(self) -> list[str]:
        """The names of the tree's levels."""
        return list(self.bundle.info.levels)

    @property
    def estimate(self) -> Mapping[str, Any]:
        """How good it is, as `estimate.json` has it: `accuracy`, `accepted`, `caught`, `auroc` and more."""
        return deepcopy(self.bundle.estimate)

    @classmethod
    def load(cls, folder: PathLike, *, device: str | None = None) -> "Detector":
        """Open the folder that `fit`, `export` or `save` wrote.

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
        effort: str = "standard",
        irrelevant: Any = None,
        set: Overrides = (),
    ) -> "Detector":
        """Make a detector of labelled pictures, or of your own features.

        Args:
            features: Pictures, as `predict` takes them; or N x D numbers, from a model that has not seen these labels.
            lineages: For each, its names from the top of the tree down.
            accept: The share of known images to accept.
            precision: The share of named ancestors that must be right. By default 0.8.
            groups: For each, the object that it shows, if several show one. Copies count as one object anyway.
            levels: The names of the tree's levels.
            effort: For pictures: `quick`, `standard` or `thorough`, as in `finegrain fit`.
            irrelevant: Pictures or features of what is to be called foreign.
            set: Recipe keys that the search must keep, as in `{"model.image_size": 112}`.

        Examples:
            >>> detector = finegrain.Detector.fit(paths, species, groups=bursts, effort="quick")
            >>> detector.estimate["caught"]
        """
        from finegrain.detector.fitting.from_arguments import fit_given
        from finegrain.detector.fitting.options import fit_options

        options = fit_options(effort, set, at="Detector.fit", accept=accept, precision=precision)
        given = list(features) if isinstance(features, Iterator) else features
        return cls(fit_given(given, lineages, groups, levels, irrelevant, options))

    def predict(
        self,
        pictures: Any,
        *,
        groups: Any = None,
        group_by: str | None = None,
        banner: int | None = None,
        explain: bool = False,
        boxes: Any = None,
    ) -> pd.DataFrame:
        """Judge one picture or many.

        Args:
            pictures: Paths, folders, bytes, open files, PIL images or uint8 arrays; or N x D features.
            groups: For each picture, the object that it shows. Each object then gets one verdict.
            group_by: In place of `groups`: `folder`, or a pattern in the files' names.
            banner: Rows to cut off each picture's foot. By default, as many as in training.
            explain: Whether to add the ids of the three nearest stored examples.
            boxes: For each picture, a list of (left, top, width, height) in pixels, or of four corners' x and y.

        Returns:
            The table of `finegrain predict`. A broken picture's row has only its `path` and its `error`. With `boxes`
            there is a row for each, with `left`, `top`, `width`, `height` and the position of its `frame`.

        Examples:
            >>> detector.predict(["reef.jpg"], boxes=[[(40, 25, 120, 80), (300, 90, 64, 64)]]).answer
        """
        if boxes is not None:
            given = given_boxes(pictures, boxes)
            table = self.predict(given.crops, groups=groups, group_by=group_by, banner=banner, explain=explain)
            return table if groups is not None or group_by else table.join(given.columns())
        rule, examples = self.bundle.rule, self.bundle.examples
        if (groups is not None or group_by) and rule.calibration.groups is None:
            raise InputError(
                f"{self._origin}: it has no thresholds for groups. Export its run again, with a score that does not "
                "run the model: finegrain export RUN --out DETECTOR"
            )
        if explain and not (examples and rule.calibration.groups):
            raise InputError(f"{self._origin}: it holds no examples to explain with. Make it with `finegrain fit`.")
        batch = self._embed(pictures, banner)
        if groups is None and group_by:
            _warn_of_groups_across_folders(batch.names, groups := _groups_by(group_by, batch), group_by)
            if not any(groups):
                log.warning("No picture's name holds the pattern '%s', so each is judged alone.", group_by)
        if groups is None:
            table, features, rows = picture_verdicts(rule, batch), batch.outputs.features, None
        else:
            table, features = group_verdicts(rule, batch, groups, self.bundle.info.settings.accept)
            rows = as_groups(groups, len(batch.names))[0].numpy()[[not error for error in batch.errors]]
        if explain and examples and rule.calibration.groups:
            table = table.join(nearest_examples(examples, features, rule.calibration.groups.scale, table.error == ""))
        return with_users_labels(table, batch.outputs.features, examples, rows)

    def embed(self, pictures: Any) -> NDArray[np.float32]:
        """The N x D features that the scores read, for pictures as `predict` takes them."""
        return self._embed(pictures).features().numpy()

    def discover(
        self,
        pictures: Any,
        *,
        groups: Any = None,
        group_by: str | None = None,
        banner: int | None = None,
        boxes: Any = None,
    ) -> pd.DataFrame:
        """Judge a batch, and propose the new classes in it.

        Args:
            pictures: As for `predict`.
            groups: For each picture or box, the object that it shows, so that a burst counts once.
            group_by: As for `predict`. By default, the pattern of the training pictures.
            banner: As for `predict`.
            boxes: As for `predict`.

        Returns:
            `predict`'s table with `cluster`, which counts from 1 for the clearest proposed class and is missing for a
            picture in none; that class's `cluster_p` and `cluster_note`; and the picture's `object`. The table's
            `attrs` hold `drift_p`, `has_moved`, and `unknown_share`, which is NaN if the whole batch has moved.
        """
        from finegrain.detector.discovering import discovered

        given = None if boxes is None else given_boxes(pictures, boxes)
        batch = self._embed(given.crops if given else pictures, banner)
        if groups is None and (pattern := group_by or self.bundle.info.group_pattern):
            groups = _groups_by(pattern, batch)
        if any(isinstance(picture, Crop) for picture in batch.pictures):
            groups = _with_frames(as_group_names(groups, len(batch.names)), batch.pictures, self.bundle.embedder.reader)
        table = discovered(self.bundle, batch, groups)
        if given:
            table[list(given.columns())] = given.columns()
        return table

    def add(
        self, pictures: Any, lineages: Any, *, groups: Any = None, banner: int | None = None, boxes: Any = None
    ) -> "Detector":
        """Make a new detector that also knows these pictures. Its `changes` says what that did.

        Args:
            pictures: As for `predict`. One that the detector holds already gets its new label.
            lineages: For each picture, the names of its class, new or old, from the top down. None means irrelevant.
            groups: For each picture, the object that it shows. By default, by the pattern of the training pictures.
            banner: As for `predict`.
            boxes: As for `predict`. There is then one lineage for each box.
        """
        from finegrain.detector.editing import added, examples_of

        pictures = pictures if boxes is None else given_boxes(pictures, boxes).crops
        stored = examples_of(self.bundle, self._origin)
        given, draw = self._labelled(pictures, lineages, groups, banner)
        bundle, changes = added(self.bundle, stored, given, draw)
        return type(self)(bundle, changes=changes)

    def edit(
        self,
        *,
        rename: Mapping[str, str] | None = None,
        remove: str | Sequence[str] = (),
        keep: Sequence[str] | None = None,
        forget: Any = None,
    ) -> "Detector":
        """Make a new detector with other classes or fewer examples. Its `changes` says what that did.

        A name may be a class's or a whole branch's. Where two share one, write the path, as in `Boeing/747`.

        Args:
            rename: New names by the old. Renaming a class to the name of another merges them.
            remove: The classes to drop.
            keep: The only classes to keep, such as a region's list.
            forget: Examples to drop: their ids, or their pictures or features as `predict` takes them.

        Examples:
            >>> detector.edit(rename={"747-4": "747-400"}, remove=["A380"])
        """
        from finegrain.detector.class_edits import edited_classes
        from finegrain.detector.editing import edited, examples_of

        stored = examples_of(self.bundle, self._origin)
        classes = edited_classes(self.classes, rename or {}, as_list(remove), as_list(keep))
        site = self.bundle.site
        held = stored.joined(site) if site else stored
        is_forgotten = np.isin(np.arange(len(held)), [] if forget is None else self._rows_of(forget, held))
        site = site and site.without(is_forgotten[len(stored) :])
        bundle, changes = edited(self.bundle, stored, classes, is_forgotten[: len(stored)], site)
        return type(self)(bundle, changes=changes)

    def calibrate(
        self,
        pictures: Any,
        lineages: Any,
        *,
        groups: Any = None,
        accept: float | None = None,
        banner: int | None = None,
        boxes: Any = None,
    ) -> "Detector":
        """Make a new detector whose thresholds come from these pictures. Its `changes` says how the old one fared.

        Args:
            pictures: As for `predict`: a hundred or so from the new site, camera or season, which it has not learnt.
            lineages: As for `add`. A name that it does not know counts as a new class, and is not learnt.
            groups: As for `add`.
            accept: The share of known pictures to accept. By default, as before.
            banner: As for `predict`.
            boxes: As for `add`.
        """
        from finegrain.detector.recalibrating import recalibrated

        if accept is not None and not 0 < accept < 1:
            raise InputError(f"accept is {accept}. Give a share between 0 and 1, such as 0.95.")
        batch = self._embed(pictures if boxes is None else given_boxes(pictures, boxes).crops, banner)
        given, _ = self._labelled(batch, lineages, groups, banner)
        bundle, changes = recalibrated(self.bundle, given, batch.outputs, accept or self.bundle.info.settings.accept)
        return type(self)(bundle, changes=changes)

    def save(self, folder: PathLike) -> Path:
        """Write this detector into a new folder, for `load` and the commands. Returns the folder."""
        from finegrain.detector.storage.writing import write_detector

        with locked(Path(folder)):
            check_output(Path(folder), "detector", self.bundle.info.key)
            write_detector(self.bundle, Path(folder))
        return Path(folder)

    def _embed(self, pictures: Any, banner: int | None = None) -> EmbeddedBatch:
        info, embedder = self.bundle.info, self.bundle.embedder.with_banner(banner)
        if not isinstance(batch := pictures, EmbeddedBatch):
            batch = embedder.embed(pictures, self.bundle.rule.novel, self._origin, info.feature_names)
        if info.trained_on_boxes and not all(isinstance(picture, Crop) for picture in batch.pictures):
            _warn_once(
                f"{self._origin} learnt from objects cropped to their boxes. Give it crops like those, or boxes."
            )
        return batch

    def _rows_of(self, given: Any, stored: Examples) -> list[int]:
        """A picture is found by its content. If its file is gone, its name serves."""
        from finegrain.detector.fitting.objects import find_same

        pictures, rows = as_pictures(given, self.bundle.embedder.reads_pictures), list[int]()
        if pictures is not None:
            names = [name for name in map(name_of, pictures) if name and not Path(name).is_file()]
            rows = [row for name in names for row in rows_named(stored, name)]
            given = [picture for picture in pictures if name_of(picture) not in names]
        if len(given):
            rows += find_same(self._embed(given).features(), stored.features)[:, 1].tolist()
        rows += find_same(stored.features[rows], stored.features)[:, 1].tolist()  # It may be learnt and calibrated on.
        if not rows:
            raise InputError(
                f"forget: {self._origin} holds none of these. `predict --explain` shows its examples' ids."
            )
        if len(set(rows)) < len(pictures or ()):
            log.warning(
                "Only %d of the %d pictures to forget are among its examples.", len(set(rows)), len(pictures or ())
            )
        return rows

    def _labelled(
        self, pictures: Any, lineages: Any, groups: Any, banner: int | None
    ) -> tuple[Examples, Callable[[str], bytes | None]]:
        """Examples, and what draws their thumbnails."""
        batch, reader = self._embed(pictures, banner), self.bundle.embedder.with_banner(banner).reader
        if not len(features := batch.features()):
            raise InputError("pictures: there are none. Pass at least one.")
        labels = with_known_spelling(as_lineages(lineages, len(features), len(self.levels), True), self.classes)
        names, pattern = as_group_names(groups, len(features)), self.bundle.info.group_pattern
        if pattern:
            names = [given or found for given, found in zip(names, _groups_by(pattern, batch), strict=True)]
        hashes = reader.hashes_of(batch.pictures) or row_hashes(features)
        names = _with_frames(names, batch.pictures, reader) if batch.pictures else names
        by_hash = dict(zip(hashes, batch.pictures, strict=False))
        examples = Examples.of(
            features, labels, id=list(map(id_of, batch.pictures)) or batch.names, hash=hashes, group=names
        )
        return examples.without_private_paths(), lambda key: reader.thumbnail(by_hash[key]) if key in by_hash else None


@cache
def _warn_once(text: str) -> None:
    log.warning("%s", text)


def _with_frames(groups: Sequence[str], pictures: Sequence[Picture], reader: Reader) -> list[str]:
    """A box that has no group gets its frame's name."""
    frames: list[str] = []
    for run in by_frame(pictures):
        frames += [name_of(run[0]) or reader.hashes_of(run[:1])[0] if isinstance(run[0], Crop) else ""] * len(run)
    return [group or frame for group, frame in zip(groups, frames, strict=True)]


def _groups_by(pattern: str, batch: EmbeddedBatch) -> list[str]:
    groups = groups_of(list(map(PurePath, batch.names)), pattern)
    return [group if name else "" for group, name in zip(groups, batch.names, strict=True)]


def _warn_of_groups_across_folders(paths: Sequence[str], groups: Sequence[str], pattern: str) -> None:
    folders = pd.Series([str(PurePath(path).parent) for path in paths]).groupby(list(groups)).nunique()
    if pattern != BY_FOLDER and len(spread := folders[(folders > 1) & (folders.index != "")]):
        log.warning(
            "The pictures of %s lie in several folders, and are judged as one object. If each folder numbers its "
            "own, take the folder into the pattern, as in '([^/]+/burst\\d+)_'.",
            listed(spread.index, 3),
        )
