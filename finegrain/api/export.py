"""`export`: a run's detector, in a folder of its own."""

from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd

from finegrain.config.lineage import path_of
from finegrain.config.settings import validate
from finegrain.detector.embedder import Embedder
from finegrain.detector.fitting.examples import Examples
from finegrain.detector.fitting.fit import fit_detector
from finegrain.detector.info import DetectorInfo, Event
from finegrain.detector.reader import Reader
from finegrain.detector.settings import DetectorSettings
from finegrain.detector.storage.bundle import Bundle
from finegrain.detector.storage.thumbnails import PER_CLASS, Thumbnails
from finegrain.detector.storage.writing import write_detector
from finegrain.evaluation.evaluate_run import open_scorer
from finegrain.evaluation.request import settings_in
from finegrain.evaluation.scorer import score_faults
from finegrain.evaluation.verdicts import (
    calibration_images,
    calibration_share,
    detector_faults,
    run_scores,
    validation_roles,
)
from finegrain.execution.reopen import reopen, stored_recipe
from finegrain.files.folders import check_output
from finegrain.files.pictures import thumbnail
from finegrain.files.yaml import Document, Place, parse_override
from finegrain.images.store import image_keys
from finegrain.models.backbones.base import Backbone
from finegrain.models.heads.linear import trunk_of
from finegrain.models.network import Network
from finegrain.runs.run import Run
from finegrain.runtime.errors import Faults, InputError
from finegrain.runtime.locks import locked, using_cache
from finegrain.runtime.paths import PathLike
from finegrain.runtime.plugins import plugins_of
from finegrain.runtime.progress import log
from finegrain.sources.frames import cropping_of
from finegrain.splits.catalogue import find_catalogue
from finegrain.splits.manifest import Split, read_picture
from finegrain.splits.relocation import relocated


@using_cache()
def export(
    run: PathLike,
    out: PathLike,
    *,
    onnx: bool = False,
    novel: str | None = None,
    accept: float | None = None,
    data: PathLike | None = None,
    thumbnails: bool = False,
) -> Path:
    """Write a run's detector. `novel` and `accept` replace those of the recipe's `detector` block.

    With `thumbnails` it holds a few training pictures of each class, which the page of `discover` shows.
    """
    with locked(Path(run)), locked(Path(out)) if Path(out).resolve() != Path(run).resolve() else nullcontext():
        return _export(Run.open(Path(run)), Path(out), onnx, novel, accept, data, thumbnails)


def _export(
    opened: Run,
    folder: Path,
    onnx: bool,
    novel: str | None,
    accept: float | None,
    data: PathLike | None,
    thumbnails: bool,
) -> Path:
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
    with faults.collect():
        check_output(folder, "detector", opened.info["key"])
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
    hashes, examples = image_keys(train, split.sources), None
    if trunk_of(network):
        examples = Examples.of(
            scorer.known.outputs.features, train.lineage, id=train.id, hash=hashes, group=train.group
        )
    reader = Reader(recipe.model, source.banner, source.value_range, cropping_of(source))
    embedder = Embedder(network, reader, recipe.method, frozenset(hashes if is_tuned and examples else ()))
    scores = run_scores(scorer, settings, calibrates, list(others.values()), opened)
    bundle, _ = fit_detector(embedder, examples, info, run=scores)
    if thumbnails:
        bundle = replace(
            bundle, thumbnails=_thumbnails(split, bundle, dict(zip(hashes, train.itertuples(), strict=True)))
        )
    if onnx:
        _without_bf16(network)
    write_detector(bundle, folder, onnx)
    return folder


def _is_tuned(recipe: dict[str, Any]) -> bool:
    """Of a stored recipe, which holds its inits whole."""
    return recipe["model"].get("freeze") != "all" or bool(recipe.get("init") and _is_tuned(recipe["init"]))


def _thumbnails(split: Split, bundle: Bundle, rows: dict[str, Any]) -> Thumbnails:
    def draw(key: str) -> bytes:
        return thumbnail(read_picture(rows[key], split.sources, None))

    if bundle.examples:
        return Thumbnails().renewed(bundle.examples, (row["hash"] for row in bundle.estimate.get("doubtful", [])), draw)
    keys = pd.Series(list(rows)).groupby([path_of(row.lineage) for row in rows.values()]).head(PER_CLASS)
    found = Thumbnails()
    for key in keys:
        found.by_class.setdefault(rows[key].lineage, []).append(draw(key))
    return found


def _without_bf16(network: Network) -> None:
    """A graph has none, and it must give the answers that `predict` gives."""
    for backbone in (module for module in network.modules() if isinstance(module, Backbone)):
        if backbone.settings.inference == "bf16":
            backbone.settings = backbone.settings.model_copy(update={"inference": "fp32"})


def _as_evaluated(run: Run, score: str) -> Any:
    """A bare name stands for the score as the run has it, so that what was measured is what is shipped."""
    if about := run.info["scores"].get(score):
        return settings_in(about["asked"])
    return parse_override(f"novel={score}").data["novel"]
