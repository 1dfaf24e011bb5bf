"""A first detector, from labelled pictures or from a user's own features."""

from collections.abc import Sequence
from dataclasses import replace
from importlib.metadata import version
from typing import Any, cast

import numpy as np
import pandas as pd

from finegrain._util.errors import InputError, counted
from finegrain._util.hashing import digest
from finegrain._util.io import comma_list
from finegrain._util.locks import using_cache
from finegrain._util.plugins import plugins_of
from finegrain._util.progress import log
from finegrain._util.tensors import separate_copy
from finegrain.data.arguments import as_features, as_group_names, as_images, as_lineages, as_pictures, column_names
from finegrain.data.imageset import BLANK, ImageSet
from finegrain.data.lineage import IRRELEVANT, Lineage, default_levels
from finegrain.data.names import check_spelling, with_known_spelling
from finegrain.data.read import checked, with_irrelevant
from finegrain.data.reading import ReadOptions
from finegrain.data.sources.base import Record
from finegrain.data.sources.given import PictureList
from finegrain.detector.detector import Detector
from finegrain.detector.examples import examples_digest
from finegrain.detector.fit import fit_data, fit_detector
from finegrain.detector.folds import judge_in_folds
from finegrain.detector.hidden_classes import hide_in_turn
from finegrain.detector.info import DetectorInfo, DetectorSettings, Event
from finegrain.detector.irrelevant import blank_pictures
from finegrain.detector.options import FitOptions
from finegrain.detector.pool_pictures import as_pool, sampled
from finegrain.detector.search.search import Choice, choose_backbone, choose_score
from finegrain.detector.search.thorough import Tuned, tune
from finegrain.detector.thumbnails import Thumbnails
from finegrain.detector.trials import TrialReader
from finegrain.models.backbones.settings import TUNED
from finegrain.models.encoder import Encoder
from finegrain.models.features import frozen_backbone, frozen_features
from finegrain.models.heads.linear import Classifier
from finegrain.models.outputs import MAX_WIDTH
from finegrain.models.settings import ModelSettings, for_embeddings
from finegrain.scores.base import Score
from finegrain.scores.fit_data import FitData

_SEARCH_FOLDS = 5


def fit_given(
    given: Any,
    lineages: Any,
    options: FitOptions,
    groups: Any,
    levels: Sequence[str] | None,
    irrelevant: Any,
    boxes: Any,
    unlabelled: Any = None,
    unlabelled_boxes: Any = None,
) -> Detector:
    """Read the arguments of `Detector.fit`, and fit."""
    levels = comma_list(levels)
    is_grey_stack = isinstance(given, np.ndarray) and given.ndim == 3  # One picture alone could not be fitted on.
    images = as_images(list(given) if is_grey_stack else given, ReadOptions(), boxes, may_be_grey=False)
    labels = with_known_spelling(as_lineages(lineages, len(images), len(levels) if levels else None))
    if len(set(labels)) < 2:
        raise InputError(
            f"lineages: they name {counted(len(set(labels)), 'class', 'classes')}, and a detector needs two."
        )
    check_spelling(labels, (), "lineages")
    names, levels = as_group_names(groups, len(labels)), levels or default_levels(len(labels[0]))
    if images.sources:
        with using_cache():
            images = replace(_checked(images, labels, names, irrelevant), levels=tuple(levels))
            pool = None if unlabelled is None else as_images(unlabelled, images.reading, unlabelled_boxes)
            return fit_pictures(images, options, pool=pool_beside(images, pool))
    examples, columns = (
        ImageSet.of_features(separate_copy(images.features), lineage=labels, group=names),
        column_names(given),
    )
    if irrelevant is not None:
        rows = as_features(irrelevant, images.features.shape[1], columns)
        examples = examples.joined(ImageSet.of_features(rows, role=IRRELEVANT))
    pool = None
    if unlabelled is not None:
        pool = as_images(unlabelled, ReadOptions(), unlabelled_boxes, False, images.features.shape[1], columns)
    return fit_features(replace(examples.hashed(), levels=tuple(levels)), options, columns, pool_beside(examples, pool))


def pool_beside(images: ImageSet, unlabelled: ImageSet | None) -> ImageSet | None:
    """Sample the unlabelled pictures, and check that they are of the labelled ones' kind."""
    if unlabelled is None:
        return None
    if not len(unlabelled):
        raise InputError("unlabelled: there are none. Pass some, or leave the option out.")
    has_pictures = bool(images.sources) and not images.sources[""].has_vectors
    if has_pictures != bool(unlabelled.sources):
        kinds = ("pictures", "features") if has_pictures else ("features", "pictures")
        raise InputError(f"unlabelled: the labelled ones are {kinds[0]}, and these are {kinds[1]}. Give {kinds[0]}.")
    return sampled(unlabelled).grouped_by(images.group_pattern).hashed()


def _checked(images: ImageSet, labels: Sequence[Lineage], groups: Sequence[str], irrelevant: Any) -> ImageSet:
    rows = zip(images.table.itertuples(), labels, groups, strict=True)
    records = [
        Record(
            row.id or f"pictures[{row.Index}]",
            row.path,
            lineage,
            "",
            group or (row.name or f"frame {row.path}" if row.box else ""),
            row.box,
        )
        for row, lineage, group in rows
    ]
    images = checked(images.sources[""], records, "Detector.fit")
    if irrelevant is None:
        return images
    if (marked := as_pictures(irrelevant, may_be_grey=True)) is None:
        raise InputError("irrelevant: the others are pictures, and these are features. Pass pictures.")
    return with_irrelevant(images, IRRELEVANT, PictureList.of(marked))


def key_of(images: ImageSet, options: FitOptions, pool: ImageSet | None = None) -> str:
    """Hash the inputs and options."""
    columns = [images.table[name].tolist() for name in ("hash", "lineage", "role", "group", "taken")]
    pictures = digest(columns, images.domains.to_dict("list"), images.levels, images.group_pattern)
    return digest(pictures, options.effort, options.recipe.dump(), options.fixed_keys, *_hashes_of(pool))


def _hashes_of(pool: ImageSet | None) -> list[str]:
    return pool.table.hash.tolist() if pool else []


def choose(images: ImageSet, options: FitOptions) -> Choice | None:
    """Search for the best frozen backbone, unless the effort or the input leaves nothing to search."""
    if options.effort == "quick" or images.sources[""].has_vectors:
        return None
    return choose_backbone(images.labelled, options.candidates, options.recipe.detector.novel, _hide)


def _hide(known: FitData, score: Score, classes: Sequence[Lineage]) -> pd.DataFrame:
    reader, trial = TrialReader(known, DetectorSettings()), hide_in_turn(known, score, classes, _SEARCH_FOLDS)
    if not len(trial.known):  # Two classes leave none to hide, and are compared by their accuracy alone.
        trial = trial._replace(known=judge_in_folds(score, known, _SEARCH_FOLDS))
    return reader.table(trial)


def fit_pictures(
    images: ImageSet, options: FitOptions, choice: Choice | None = None, pool: ImageSet | None = None
) -> Detector:
    """Embed the pictures, and fit. `choice` is what `choose` gave, if that has been called already."""
    choice, source, info = choice or choose(images, options), images.sources[""], _info(images, options, pool)
    model = choice.model if choice else options.recipe.model
    if source.has_vectors:
        model = ModelSettings.model_validate(for_embeddings(source.vectors_of([]).width))
    else:
        images = with_irrelevant(images, BLANK, blank_pictures(), BLANK)
    if choice:
        images = images.assign(
            selects=np.where(images.table.lineage.isin(choice.selection_classes), "yes", "").tolist()
        )
    trunk = frozen_backbone(model)
    images = images.with_features(frozen_features(trunk, images))
    encoder = Encoder(Classifier(trunk, len(images.classes)), model, images.reading)
    if choice:
        encoder, info = _with_best_score(encoder, images, info, choice, options)
    if choice and options.effort == "thorough":
        tuned = tune(
            images.labelled, trunk, TrialReader(fit_data(encoder, images, info), info.settings), choice, options
        )
        log.info("%s", tuned.account)
        info = _with_tuning(info, tuned)
        if tuned.trunk:
            images = images.with_features(frozen_features(tuned.trunk, images))
            model = cast(ModelSettings, tuned.trunk.settings)
            encoder = Encoder(Classifier(tuned.trunk, len(images.classes)), model, images.reading, tuned.learnt_from)
    pool = pool and encoder.encode(pool, cache=True)
    detector = _first_detector(encoder, images, info, pool)
    if not options.thumbnails or source.has_vectors:
        return detector
    return replace(detector, thumbnails=Thumbnails().renewed(images, detector.estimate, images, pool))


def _info(images: ImageSet, options: FitOptions, pool: ImageSet | None) -> DetectorInfo:
    return DetectorInfo(
        key=key_of(images, options, pool),
        name=images.name,
        levels=list(images.levels),
        settings=options.recipe.detector,
        trained_on_boxes=images.has_boxes,
        group_pattern=images.group_pattern,
        group_column=images.group_column,
        history=[Event(action="fit", summary=f"{len(images):,} pictures, with the effort {options.effort}")],
    )


def _with_best_score(
    encoder: Encoder, examples: ImageSet, info: DetectorInfo, choice: Choice, options: FitOptions
) -> tuple[Encoder, DetectorInfo]:
    known = fit_data(encoder, examples, info)
    score, shrinkage, scores = choose_score(
        known, choice.selection_classes, options.given_score, options.given_shrinkage, _hide
    )
    model = encoder.model.model_copy(update={"shrinkage": shrinkage})
    settings = info.settings.model_copy(update={"novel": score})
    recipe = {
        "version": 1,
        "name": info.name,
        "model": model.model_dump(mode="json", exclude_defaults=True),
        "train": {"optimizer": "lda"},
        "scores": [settings.novel.dump("tune")],
        "detector": settings.model_dump(mode="json", exclude_defaults=True, exclude={"novel", "foreign"})
        | {"novel": settings.novel.dump("tune"), "foreign": settings.foreign.dump("tune")},
    }
    adaptation = {"tried": [*choice.tried, *scores], "pictures": choice.pictures, "recipe": recipe, "tuning": ""}
    changes = {"settings": settings, "adaptation": adaptation}
    return replace(encoder, model=model), info.model_copy(update=changes)


def _with_tuning(info: DetectorInfo, tuned: Tuned) -> DetectorInfo:
    """A tuned backbone has no class left to hide, and keeps the score that it was judged with."""
    adaptation = (info.adaptation or {}) | {"tuning": tuned.account, "hidden": tuned.hidden or {}}
    return info.model_copy(update={"settings": tuned.settings or info.settings, "adaptation": adaptation})


def fit_features(
    examples: ImageSet, options: FitOptions, names: list[str] | None = None, pool: ImageSet | None = None
) -> Detector:
    """Fit on a set that has its features. `names` are those of their columns."""
    settings = options.recipe.detector
    info = DetectorInfo(
        key=digest(examples_digest(examples), examples.levels, settings.dump(), names, *_hashes_of(pool)),
        levels=list(examples.levels),
        settings=settings,
        feature_names=names,
        history=[Event(action="fit", summary=f"{len(examples):,} rows of features")],
    )
    model = ModelSettings.model_validate(for_embeddings(examples.features.shape[1]))
    return _first_detector(
        Encoder(Classifier(frozen_backbone(model), len(examples.classes)), model), examples, info, pool
    )


def _first_detector(encoder: Encoder, examples: ImageSet, info: DetectorInfo, pool: ImageSet | None) -> Detector:
    if (width := examples.features.shape[1]) > MAX_WIDTH:
        raise InputError(f"features: {width:,} numbers to a row are over {MAX_WIDTH:,}. Reduce them, as by PCA.")
    uses_transformers = any(name.removeprefix(TUNED).startswith("hf:") for name in encoder.model.names)
    needs = {
        "transformers": version("transformers") if uses_transformers else None,
        "plugins": plugins_of([info.settings.novel, info.settings.foreign]),
    }
    return fit_detector(encoder, examples, info.model_copy(update=needs), pool=pool and as_pool(pool))[0]
