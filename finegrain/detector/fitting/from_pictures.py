"""A first detector from labelled pictures, or from a user's own features."""

from collections.abc import Sequence
from dataclasses import replace
from importlib.metadata import version

import numpy as np
import pandas as pd

from finegrain.adaptation.search import Choice, choose_backbone, choose_score
from finegrain.config.lineage import Lineage
from finegrain.detector.embedder import Embedder
from finegrain.detector.fitting.blanks import blank_pictures
from finegrain.detector.fitting.estimate import TrialReader
from finegrain.detector.fitting.examples import BLANK, CHOOSER, Examples
from finegrain.detector.fitting.fit import fit_data, fit_detector
from finegrain.detector.fitting.hidden_classes import hide_in_turn
from finegrain.detector.fitting.options import FitOptions
from finegrain.detector.fitting.out_of_fold import judge_in_folds
from finegrain.detector.fitting.thorough import Tuned, tune
from finegrain.detector.info import DetectorInfo, Event
from finegrain.detector.reader import Reader
from finegrain.detector.settings import DetectorSettings
from finegrain.detector.storage.bundle import Bundle
from finegrain.detector.storage.thumbnails import Thumbnails
from finegrain.files.pictures import thumbnail
from finegrain.images.store import image_keys
from finegrain.inference.frozen import frozen_backbone, frozen_features
from finegrain.models.backbones.base import Backbone
from finegrain.models.heads.linear import Classifier
from finegrain.models.outputs import MAX_WIDTH
from finegrain.models.settings import ModelSettings, for_embeddings
from finegrain.runtime.errors import InputError
from finegrain.runtime.hashing import digest
from finegrain.runtime.plugins import plugins_of
from finegrain.runtime.progress import log
from finegrain.scores.base import Score
from finegrain.scores.fit_data import FitData
from finegrain.sources.frames import cropping_of
from finegrain.splits.labelled import UNIT, LabelledPictures
from finegrain.splits.manifest import read_picture

_SEARCH_FOLDS = 5


def key_of(pictures: LabelledPictures, options: FitOptions) -> str:
    """It is known before any work is done, so that a folder can be refused at once."""
    return digest(pictures.fingerprint, options.effort, options.recipe.dump(), options.fixed_keys)


def choose(pictures: LabelledPictures, options: FitOptions) -> Choice | None:
    """None if there is nothing to search."""
    if options.effort == "quick" or pictures.sources[""].has_vectors:
        return None
    return choose_backbone(pictures, options.candidates, options.recipe.detector.novel, _hide)


def _hide(known: FitData, score: Score, classes: Sequence[Lineage]) -> pd.DataFrame:
    reader, trial = TrialReader(known, DetectorSettings()), hide_in_turn(known, score, classes, _SEARCH_FOLDS)
    if not len(trial.known):  # Two classes leave none to hide, and are compared by their accuracy alone.
        trial = trial._replace(known=judge_in_folds(score, known, _SEARCH_FOLDS))
    return reader.table(trial)


def fit_pictures(pictures: LabelledPictures, options: FitOptions, choice: Choice | None = None) -> Bundle:
    """`choice` is what `choose` gave, if that has been called already."""
    choice, source, info = choice or choose(pictures, options), pictures.sources[""], _info(pictures, options)
    model, choosers = (choice.model, choice.choosers) if choice else (options.recipe.model, [])
    if source.has_vectors:
        model = ModelSettings.model_validate(for_embeddings(source.vectors_of([]).width))
    else:
        pictures = pictures.with_irrelevant(BLANK, blank_pictures())
    trunk = frozen_backbone(model)
    examples = _examples(trunk, pictures, choosers)
    reader = Reader(model, source.banner, source.value_range, cropping_of(source))
    embedder = Embedder(Classifier(trunk, len(examples.classes)), reader)
    if choice:
        embedder, info = _with_best_score(embedder, examples, info, choice, options)
    if choice and options.effort == "thorough":
        tuned = tune(pictures, trunk, TrialReader(fit_data(embedder, examples, info), info.settings), choice, options)
        log.info("%s", tuned.account)
        info = _with_tuning(info, tuned, options)
        if tuned.trunk:
            examples = _examples(tuned.trunk, pictures, choosers)
            reader = replace(reader, model=model.model_copy(update={"backbone": tuned.trunk.settings.backbone}))
            embedder = Embedder(Classifier(tuned.trunk, len(examples.classes)), reader, learnt_from=tuned.learnt_from)
    bundle = _first_detector(embedder, examples, info)
    if not options.thumbnails or source.has_vectors:
        return bundle
    rows = dict(zip(examples.table.hash, pictures.table.itertuples(), strict=True))

    def draw(key: str) -> bytes:
        return thumbnail(read_picture(rows[key], pictures.sources, None))

    doubtful = (row["hash"] for row in bundle.estimate["doubtful"])
    return replace(bundle, thumbnails=Thumbnails().renewed(examples, doubtful, draw))


def _info(pictures: LabelledPictures, options: FitOptions) -> DetectorInfo:
    return DetectorInfo(
        key=key_of(pictures, options),
        name=pictures.name,
        levels=pictures.levels,
        settings=options.recipe.detector,
        trained_on_boxes=bool(pictures.table.box.notna().any()),
        group_pattern=pictures.group_pattern,
        group_column=pictures.group_column,
        history=[Event(action="fit", summary=f"{len(pictures.table):,} pictures, with the effort {options.effort}")],
    )


def _examples(trunk: Backbone, pictures: LabelledPictures, choosers: Sequence[Lineage]) -> Examples:
    table = pictures.table
    features = frozen_features(trunk, table, pictures.sources, table.lineage.map(bool).tolist())
    texts = {name: table[name] for name in table if name in ("id", "group", "taken") or name.startswith(UNIT)}
    roles = np.select([table.origin == BLANK, table.lineage.isin(choosers)], [BLANK, CHOOSER], "")
    return Examples.of(features, table.lineage, hash=image_keys(table, pictures.sources), role=roles.tolist(), **texts)


def _with_best_score(
    embedder: Embedder, examples: Examples, info: DetectorInfo, choice: Choice, options: FitOptions
) -> tuple[Embedder, DetectorInfo]:
    known = fit_data(embedder, examples, info)
    score, shrinkage, scores = choose_score(known, choice.choosers, options.given_score, options.given_shrinkage, _hide)
    model = embedder.reader.model.model_copy(update={"shrinkage": shrinkage})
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
    return replace(embedder, reader=replace(embedder.reader, model=model)), info.model_copy(update=changes)


def _with_tuning(info: DetectorInfo, tuned: Tuned, options: FitOptions) -> DetectorInfo:
    """A tuned backbone has no class left to hide, and keeps the score that it was judged with."""
    adaptation = (info.adaptation or {}) | {"tuning": tuned.account, "hidden": tuned.hidden or {}}
    settings = options.recipe.detector if tuned.trunk else info.settings
    return info.model_copy(update={"settings": settings, "adaptation": adaptation})


def fit_features(examples: Examples, levels: Sequence[str], options: FitOptions, names: list[str] | None) -> Bundle:
    settings = options.recipe.detector
    info = DetectorInfo(
        key=digest(examples.digest(), list(levels), settings.dump(), names),
        levels=list(levels),
        settings=settings,
        feature_names=names,
        history=[Event(action="fit", summary=f"{len(examples):,} rows of features")],
    )
    model = ModelSettings.model_validate(for_embeddings(examples.features.shape[1]))
    embedder = Embedder(Classifier(frozen_backbone(model), len(examples.classes)), Reader(model))
    return _first_detector(embedder, examples, info)


def _first_detector(embedder: Embedder, examples: Examples, info: DetectorInfo) -> Bundle:
    if (width := examples.features.shape[1]) > MAX_WIDTH:
        raise InputError(f"features: {width:,} numbers to a row are over {MAX_WIDTH:,}. Reduce them, as by PCA.")
    uses_transformers = any(name.startswith("hf:") for name in embedder.reader.model.names)
    needs = {
        "transformers": version("transformers") if uses_transformers else None,
        "plugins": plugins_of([info.settings.novel, info.settings.foreign]),
    }
    return fit_detector(embedder, examples, info.model_copy(update=needs))[0]
