"""Making the detector of a trained run."""

from dataclasses import replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from finegrain._util.config import validate
from finegrain._util.errors import Faults, InputError
from finegrain._util.locks import locked, using_cache
from finegrain._util.paths import PathLike
from finegrain._util.plugins import plugins_of
from finegrain._util.progress import log
from finegrain._util.yaml import Document, Place, parse_override
from finegrain.data.catalogue import find_catalogue
from finegrain.data.imageset import ImageSet
from finegrain.detector.detector import Detector
from finegrain.detector.fit import fit_detector
from finegrain.detector.info import DetectorInfo, DetectorSettings, Event
from finegrain.detector.thumbnails import PER_CLASS, Thumbnails
from finegrain.models.encoder import Encoder
from finegrain.models.heads.linear import trunk_of
from finegrain.study.evaluate.evaluate import open_scorer
from finegrain.study.evaluate.request import settings_in
from finegrain.study.evaluate.scorer import score_faults
from finegrain.study.evaluate.verdicts import (
    calibration_images,
    calibration_share,
    detector_faults,
    run_scores,
    validation_roles,
)
from finegrain.study.images import images_of
from finegrain.study.results.run import Run
from finegrain.study.run.reopen import reopen, stored_recipe
from finegrain.study.splits.relocation import relocated


def detector_of_run(
    run: Path, novel: str | None, accept: float | None, data: PathLike | None, thumbnails: bool
) -> Detector:
    """Take a run's network and scores, with `novel` and `accept` in place of the recipe's if they are given."""
    with using_cache(), locked(run):
        return _detector(Run.open(run), novel, accept, data, thumbnails)


def _detector(
    opened: Run, novel: str | None, accept: float | None, data: PathLike | None, thumbnails: bool
) -> Detector:
    run, faults = opened.folder, Faults()
    if "backbone" not in opened.info:
        what = "finegrain did not train this run" if "scores" in opened.info else "this run holds scores alone"
        raise InputError(f"{run}: {what}, so it lacks the model. Export a trained run.")
    opened.split = relocated(opened.split, data)
    recipe, (request, model) = stored_recipe(opened), reopen(opened)
    scorer, _ = open_scorer(opened, request, model)
    assert scorer.model
    if opened.split.is_multi_label:
        raise InputError(
            f"{run}: a detector names a class or its ancestor, and this run is multi-label. Export another."
        )
    changes: dict[str, Any] = {} if accept is None else {"accept": accept}
    is_tuned = _is_tuned(recipe.dump())
    if is_tuned and recipe.detector.uses_folds:
        log.warning("%s: its init has seen every fold, so the validation images set the thresholds instead.", run)
        changes["thresholds"] = "validation"
    if novel is not None:
        changes["novel"] = _as_evaluated(opened, novel)
    settings = validate(DetectorSettings, Document(recipe.detector.dump() | changes, {(): Place("export")}), faults)
    others = {score.name: score for score in request.known_scores()}
    linked = settings.novel.located(partial(find_catalogue, folders=[Path()], at="--novel")).linked(others)
    settings = settings.model_copy(update={"novel": linked})
    faults.add(*detector_faults(settings, is_tuned, recipe.train, lambda _: "--novel"))
    if thumbnails and recipe.model.given_width:
        faults.add(f"--thumbnails: {run} was trained on embeddings, and has no pictures. Leave the flag out.")
    faults.add(*score_faults(settings.novel, scorer.capabilities, opened.split, "--novel"))
    faults.raise_any()

    share = calibration_share(opened.split, settings, opened.info["chose_on_val"])
    selection, calibrates = validation_roles(opened.split, share)
    if not calibration_images(opened.split, settings, calibrates):
        raise InputError(
            f"{run}: no validation image is left to set thresholds on. Raise val_fraction, and train again."
        )
    network, split, scorer = scorer.model.load(), opened.split, replace(scorer, selection=selection)
    source, train = split.hierarchy.source, split.manifest[split.manifest.set == "train"]
    info = DetectorInfo(
        key=opened.info["key"],
        name=opened.info["name"],
        levels=split.hierarchy.levels,
        settings=settings,
        trained_on_boxes=bool(train.box.notna().any()),
        group_pattern=source.dump().get("group_pattern"),
        transformers=version("transformers") if "hf:" in opened.info["backbone"] else None,
        plugins=plugins_of([recipe.method, settings.novel, settings.foreign]),
        history=[Event(action="export", summary=f"The run '{opened.info['name']}', with {len(train):,} pictures")],
    )
    images = images_of(train, split.sources)
    examples = images.with_features(scorer.known.outputs.features) if trunk_of(network) else None
    encoder = Encoder(
        network, recipe.model, source.reading, frozenset(images.table.hash if is_tuned and examples else ())
    )
    scores = run_scores(scorer, settings, calibrates, list(others.values()), opened)
    detector = replace(fit_detector(encoder, examples, info, run=scores)[0], method=recipe.method)
    return replace(detector, thumbnails=_thumbnails(images, detector)) if thumbnails else detector


def _is_tuned(recipe: dict[str, Any]) -> bool:
    """Of a stored recipe, which holds its inits whole."""
    return recipe["model"].get("freeze") != "all" or bool(recipe.get("init") and _is_tuned(recipe["init"]))


def _thumbnails(images: ImageSet, detector: Detector) -> Thumbnails:
    if detector.examples:
        return Thumbnails().renewed(detector.examples, detector.estimate, images)
    found = Thumbnails()
    for row in images.table.drop_duplicates("hash").groupby("lineage").head(PER_CLASS).itertuples():
        found.by_class.setdefault(row.lineage, []).append(images.thumbnail(row.Index))
    return found


def _as_evaluated(run: Run, score: str) -> Any:
    """A bare name stands for the score as the run has it, so that what was measured is what is shipped."""
    if about := run.info["scores"].get(score):
        return settings_in(about["asked"])
    return parse_override(f"novel={score}").data["novel"]
