"""The detector that a program holds. Every command goes through it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from finegrain._util.config import Overrides, as_list
from finegrain._util.distributed import using_device
from finegrain._util.errors import InputError, listed
from finegrain._util.paths import PathLike
from finegrain._util.progress import log
from finegrain.data.arguments import as_group_names, as_images, as_lineages
from finegrain.data.groups import BY_FOLDER
from finegrain.data.imageset import ImageSet
from finegrain.data.lineage import Lineage
from finegrain.data.names import check_spelling, with_known_spelling
from finegrain.data.reading import ReadOptions
from finegrain.detector.estimate import Estimate
from finegrain.detector.examples import nearest_examples
from finegrain.detector.info import DetectorInfo
from finegrain.detector.predictions import Predictions, judge_groups, judge_pictures
from finegrain.detector.rule import Rule
from finegrain.detector.thumbnails import Thumbnails
from finegrain.methods.base import Baseline, Method
from finegrain.models.encoder import Encoder

# Methods that fit, discover or save import their modules when called: a service that only predicts needs none of them.


@dataclass(frozen=True, eq=False, repr=False)
class Detector:
    """Says of each picture whether it is known, novel or foreign. It never changes, and threads may share it.

    Get one from `Detector.load`, `Detector.fit` or `Detector.from_run`.

    Examples:
        >>> detector = finegrain.Detector.load("out/detector")
        >>> detector.predict(["a.jpg", "b.jpg"]).answer
    """

    encoder: Encoder
    rule: Rule
    info: DetectorInfo
    examples: ImageSet | None = None
    """The features that it was fitted on. Only a plain classifier on a frozen backbone has them."""
    estimate: Estimate = field(default_factory=Estimate)
    """How good it is, as in `estimate.caught.value`. It is also the dictionary of `estimate.json`."""
    thumbnails: Thumbnails = field(default_factory=Thumbnails)
    calibration_set: ImageSet | None = None
    """What `calibrate` was given. Every later fit sets its thresholds on these again."""
    method: Method = Baseline()
    """What builds the network again when it is loaded."""
    origin: str = "This detector"
    """What messages call it."""
    changes: str = ""
    """If this detector was made from another: what it gained and lost, in words."""
    pool: ImageSet | None = None
    """The features of the unlabelled pictures that it has learnt from."""

    def __repr__(self) -> str:
        return f"<Detector of {len(self.classes):,} classes>"

    @property
    def classes(self) -> list[Lineage]:
        """Each known class, as its names from the top of the tree down."""
        return list(self.rule.classes)

    @property
    def levels(self) -> list[str]:
        """The names of the tree's levels."""
        return list(self.info.levels)

    @classmethod
    def load(cls, folder: PathLike, *, device: str | None = None) -> "Detector":
        """Open the folder that `fit`, `export` or `save` wrote.

        Args:
            folder: The detector's folder.
            device: Such as `cpu`, `cuda:1` or `mps`. By default $FINEGRAIN_DEVICE, or else the best there is.
        """
        from finegrain.detector.storage import load_detector

        with using_device(device):
            return load_detector(Path(folder))

    @classmethod
    def from_run(
        cls,
        run: PathLike,
        *,
        novel: str | None = None,
        accept: float | None = None,
        data: PathLike | None = None,
        thumbnails: bool = False,
    ) -> "Detector":
        """Make the detector of a study's trained run.

        Args:
            run: The run's folder.
            novel: A score to use in place of the recipe's.
            accept: The share of known pictures to accept, in place of the recipe's.
            data: The folder of the run's pictures, if they have moved.
            thumbnails: Whether to keep a few training pictures of each class.
        """
        from finegrain.study.export import detector_of_run

        return detector_of_run(Path(run), novel, accept, data, thumbnails)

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
        effort: str | None = None,
        irrelevant: Any = None,
        boxes: Any = None,
        unlabelled: Any = None,
        unlabelled_boxes: Any = None,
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
            effort: For pictures: `quick`, `standard` or `thorough`, as in `finegrain fit`, and with its default.
            irrelevant: Pictures or features of what is to be called foreign.
            boxes: As for `predict`. There is then one lineage for each box.
            unlabelled: Pictures or features without labels. It then catches far more of the new classes among them.
            unlabelled_boxes: The boxes in those pictures.
            set: Recipe keys that the search must keep, as in `{"model.image_size": 112}`.

        Examples:
            >>> detector = finegrain.Detector.fit(paths, species, groups=bursts, effort="quick")
            >>> detector.estimate["caught"]
        """
        from finegrain.detector.first_fit import fit_given
        from finegrain.detector.options import fit_options

        options = fit_options(effort, set, at="Detector.fit", accept=accept, precision=precision)
        return fit_given(features, lineages, options, groups, levels, irrelevant, boxes, unlabelled, unlabelled_boxes)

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
        images = self.read(pictures, banner, boxes)
        return self.judge(images, groups=groups, group_by=group_by, explain=explain).to_frame()

    def judge(
        self, images: ImageSet, *, groups: Any = None, group_by: str | None = None, explain: bool = False
    ) -> Predictions:
        """Do what `predict` does, for a set that has been read, and return the verdicts as `Predictions`."""
        rule, examples, by_group = self.rule, self.examples, groups is not None or bool(group_by)
        if by_group and rule.calibration.groups is None:
            raise InputError(
                f"{self.origin}: it has no thresholds for groups. Export its run again, with a score that does not "
                "run the model: finegrain export RUN --out DETECTOR"
            )
        if explain and not (examples and rule.calibration.groups):
            raise InputError(f"{self.origin}: it holds no examples to explain with. Make it with finegrain fit.")
        images = self.encode(images)
        outputs = self.encoder.outputs_of(images.usable)
        if groups is None and group_by:
            _warn_of_odd_groups(images, groups := images.groups_by(group_by), group_by)
        if by_group:
            found = judge_groups(rule, images, outputs, groups, self.info.settings.accept, examples)
        else:
            found = judge_pictures(rule, images, outputs, examples)
        if explain and examples and rule.calibration.groups:
            scale = rule.calibration.groups.scale
            return found.with_columns(nearest_examples(examples, found.outputs.features, scale, found.images.is_usable))
        return found

    def embed(self, pictures: Any) -> NDArray[np.float32]:
        """Compute the N x D features that the scores read, for pictures as `predict` takes them."""
        return self.encode(self.read(pictures)).require_sound().features.numpy()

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
            `attrs` hold `drift_p`, `has_moved`, and `unknown_share`: a lower bound, or NaN if the batch has moved.
        """
        from finegrain.detector.discovery.batch import discovered

        return discovered(self, self._grouped(self.encode(self.read(pictures, banner, boxes)), groups, group_by))

    def count(
        self,
        pictures: Any,
        samples: Any = None,
        *,
        checked: Mapping[int, Any] | None = None,
        groups: Any = None,
        level: str | None = None,
        banner: int | None = None,
        boxes: Any = None,
    ) -> pd.DataFrame:
        """Estimate how many of each class, and how many unknown, each sample holds.

        Args:
            pictures: As for `predict`.
            samples: For each picture or box, the name of its sample. By default they are all one sample.
            checked: True lineages by position, of a random draw from each sample. Any other name or None is unknown.
            groups: For each picture, the object that it shows. Objects are then counted.
            level: A level of the tree, to get the sums of its branches.
            banner: As for `predict`.
            boxes: As for `predict`. Boxes are then counted.

        Returns:
            A row for each sample and class, and one with the label `unknown`: the plain verdicts as `counted`, the
            corrected `estimate` with its 95% interval from `low` to `high`, and the same as shares.

        Examples:
            >>> detector.count(pictures, samples=nets, checked={17: ("copepod", "oithona")})
        """
        from finegrain.counting.given import count_given

        return count_given(
            self, self.read(pictures, banner, boxes), samples, {} if checked is None else checked, groups
        ).to_frame(level)

    def suggest(self, pictures: Any, count: int = 100, *, banner: int | None = None, boxes: Any = None) -> list[int]:
        """Choose the pictures whose labels would help most, new classes among them, and return their positions.

        Examples:
            >>> to_label = [heap[position] for position in detector.suggest(heap, 100)]
        """
        from finegrain.detector.suggest import suggested

        return suggested(self, self.judge(self.read(pictures, banner, boxes)), count).tolist()

    def add(
        self,
        pictures: Any = None,
        lineages: Any = None,
        *,
        groups: Any = None,
        banner: int | None = None,
        boxes: Any = None,
        unlabelled: Any = None,
        unlabelled_boxes: Any = None,
    ) -> "Detector":
        """Make a new detector that also knows these pictures. Its `changes` says what that did.

        Args:
            pictures: As for `predict`. One that the detector holds already gets its new label.
            lineages: For each picture, the names of its class, new or old, from the top down. None means irrelevant.
            groups: For each picture, the object that it shows. By default, by the pattern of the training pictures.
            banner: As for `predict`.
            boxes: As for `predict`. There is then one lineage for each box.
            unlabelled: Pictures or features without labels, which join those that it has.
            unlabelled_boxes: The boxes in those pictures.

        Examples:
            >>> detector.add(unlabelled="heap")
        """
        from finegrain.detector.edit import added, examples_of
        from finegrain.detector.pool_pictures import sampled

        stored, pool = examples_of(self), None
        if pictures is None and unlabelled is None:
            raise InputError("There is nothing to add. Give labelled pictures, unlabelled ones, or both.")
        if unlabelled is not None:
            pool = sampled(self._grouped(self.read(unlabelled, banner, unlabelled_boxes), None, None))
            pool = self.encode(pool.hashed() if pool.sources and not pool.outputs else pool)
        labelled = stored[:0] if pictures is None else self._labelled(pictures, lineages, groups, banner, boxes)
        return added(self, labelled, pool)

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
            forget: Examples or unlabelled pictures to drop: their ids, or as `predict` takes them.

        Examples:
            >>> detector.edit(rename={"747-4": "747-400"}, remove=["A380"])
        """
        from finegrain.detector.class_edits import edited_classes
        from finegrain.detector.edit import edited, examples_of

        examples_of(self)
        classes = edited_classes(self.classes, rename or {}, as_list(remove), as_list(keep))
        return edited(self, classes, None if forget is None else self.read(forget))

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
        from finegrain.detector.recalibrate import recalibrated

        if accept is not None and not 0 < accept < 1:
            raise InputError(f"accept is {accept}. Give a share between 0 and 1, such as 0.95.")
        given = self._labelled(pictures, lineages, groups, banner, boxes)
        return recalibrated(self, given, accept or self.info.settings.accept)

    def save(self, folder: PathLike, *, onnx: bool = False) -> Path:
        """Write this detector into a new folder, for `load` and the commands, and return the folder.

        With `onnx`, the folder also gets the graphs of `export --onnx`.
        """
        from finegrain.detector.storage import save_detector

        save_detector(self, Path(folder), onnx)
        return Path(folder)

    def reading(self, banner: int | None = None) -> ReadOptions:
        """How it reads pictures: as in training, but for another `banner` if one is given."""
        return self.encoder.reading if banner is None else replace(self.encoder.reading, banner=banner)

    def read(self, pictures: Any, banner: int | None = None, boxes: Any = None) -> ImageSet:
        """Turn the arguments of `predict` into a set. No picture is opened yet."""
        encoder = self.encoder
        width = encoder.width if encoder.takes_features else None
        return as_images(pictures, self.reading(banner), boxes, encoder.reads_pictures, width, self.info.feature_names)

    def encode(self, images: ImageSet, cache: bool = False) -> ImageSet:
        """Run its network on a set, unless that has been done. With `cache`, the outputs are kept on disk."""
        if images.sources and not images.outputs:
            if len(images) and not self.encoder.reads_pictures:
                raise InputError(
                    f"{self.origin}: it was fitted on embeddings, and cannot read pictures. Pass their embeddings."
                )
            if self.info.trained_on_boxes and images.table.box[images.is_usable].isna().any():
                _warn_once(
                    f"{self.origin} learnt from objects cropped to their boxes. Give it crops like those, or boxes."
                )
        elif "logits" not in images.outputs and not self.encoder.takes_features:
            raise InputError(f"{self.origin}: its verdicts need more than the features. Pass the pictures.")
        return self.encoder.encode(images, cache)

    def _labelled(self, pictures: Any, lineages: Any, groups: Any, banner: int | None, boxes: Any) -> ImageSet:
        """Encode pictures with their labels. A set from the reader has those already."""
        if not len(images := self.read(pictures, banner, boxes)):
            raise InputError("pictures: there are none. Pass at least one.")
        if not isinstance(pictures, ImageSet):
            labels = with_known_spelling(as_lineages(lineages, len(images), len(self.levels), True), self.classes)
            check_spelling(labels, self.classes, "lineages")
            images = images.assign(role="irrelevant").relabelled(dict(enumerate(labels))).hashed()
            images = self._grouped(images, groups, None)
        return self.encode(images).require_sound()

    def _grouped(self, images: ImageSet, groups: Any, pattern: str | None) -> ImageSet:
        """Name each picture's object: as given, or as its file of boxes says, or else as `grouped_by` does."""
        if groups is not None or pattern:
            images = images.assign(group=as_group_names(groups, len(images)))
        return images.grouped_by(pattern or self.info.group_pattern)


@cache
def _warn_once(text: str) -> None:
    log.warning("%s", text)


def _warn_of_odd_groups(images: ImageSet, groups: Sequence[str], pattern: str) -> None:
    if not any(groups):
        log.warning("No picture's name holds the pattern '%s', so each is judged alone.", pattern)
    folders = pd.Series([str(PurePath(path).parent) for path in images.table.name]).groupby(list(groups)).nunique()
    if pattern != BY_FOLDER and len(spread := folders[(folders > 1) & (folders.index != "")]):
        log.warning(
            "The pictures of %s lie in several folders, and are judged as one object. If each folder numbers its "
            "own, take the folder into the pattern, as in '([^/]+/burst\\d+)_'.",
            listed(spread.index, 3),
        )
