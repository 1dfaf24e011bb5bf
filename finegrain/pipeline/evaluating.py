"""`evaluate`: scores from a run's saved outputs, and the same for a user's own module."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from timm.data.constants import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import nn

from finegrain.detector.calibration import calibration_share, fit_rule, validation_roles
from finegrain.detector.settings import DetectorSettings
from finegrain.evaluation.predictions import predictions
from finegrain.evaluation.saved import SavedOutputs
from finegrain.evaluation.scorer import Scorer, score_faults
from finegrain.evaluation.shifted import Copies
from finegrain.evaluation.wrapped import Wrapped
from finegrain.files.digests import code_digest, digest
from finegrain.files.documents import Document, Place, parse_override, read_document
from finegrain.files.errors import Faults, InputError, RunError, listed
from finegrain.files.locations import PathLike
from finegrain.files.progress import log
from finegrain.files.settings import validate
from finegrain.files.stored import check_output
from finegrain.files.tables import write_frame
from finegrain.measures.results import Run
from finegrain.measures.table import score_names
from finegrain.methods.base import Method
from finegrain.models.backbones import Normalise
from finegrain.models.settings import ModelSettings
from finegrain.models.weights import tensors_digest
from finegrain.pipeline.recipe import Recipe, ScoreList
from finegrain.pipeline.splitting import load_split
from finegrain.scores import SCORES
from finegrain.scores.base import ModelScore, Offer, Score
from finegrain.splits.manifest import Split
from finegrain.splits.tree import Tree, path_of
from finegrain.training.saving import load_network

OUTPUTS = "outputs.safetensors"
Scores = str | Sequence[str | dict[str, Any] | Score]


def evaluate(run: PathLike, scores: Scores | None = None) -> Run:
    """Add scores to a run, without training. `"all"` adds every one that suits it and reads its saved outputs."""
    opened = Run.open(Path(run))
    if scores is None:
        opened.write_scores(opened.scores)
        return opened
    scorer, _ = reopen(opened)
    add_scores(opened, scorer, opened.scores, _chosen(scores, scorer.offer, scorer.split, opened.scores.columns))
    return opened


def evaluate_model(
    model: nn.Module,
    split: PathLike | Split,
    out: PathLike,
    *,
    image_size: int | Sequence[int] = 224,
    resize: int | Sequence[int] | None = None,
    mean: Sequence[float] = IMAGENET_DEFAULT_MEAN,
    std: Sequence[float] = IMAGENET_DEFAULT_STD,
    classes: Sequence[str] | None = None,
    scores: Scores = Method.default_scores,
    name: str | None = None,
) -> Run:
    """Evaluate a classifier that was trained elsewhere, on the split's `train` set alone, into a run.

    `model` maps normalised images to logits, in the order of `classes`: by default that of the split's.
    """
    split, folder, faults = load_split(split), Path(out), Faults()
    sizes = Document({"image_size": image_size, "resize": resize}, {(): Place("evaluate_model")})
    settings = validate(ModelSettings, sizes, faults)
    faults.raise_any()
    modes = [(module, module.training) for module in model.modules()]
    try:
        network = Wrapped(model, Normalise(mean, std), _class_order(split, classes), settings.image_size)
        network.is_multi_label = split.is_multi_label
        key = digest(tensors_digest(network.state_dict()), network.order, settings.dump(), split.fingerprint)
        check_output(folder, "run", key)
        saved = SavedOutputs.compute(network, split, settings)
        scorer = Scorer(split, saved, split.manifest.set == "val", (lambda: network, settings))
        chosen = _chosen(scores, scorer.offer, split, [])
        label = name or folder.resolve().name
        run = Run.start(folder, split, {"key": key, "family": label, "name": label, "method": type(model).__name__})
        saved.save(folder / OUTPUTS)
        add_scores(run, scorer, record_predictions(run, scorer), chosen)
    finally:
        for module, was_training in modes:
            module.training = was_training
    run.update(finished=True)
    return run


def _class_order(split: Split, classes: Sequence[str] | None) -> list[int]:
    """For each class of the split, its position among the model's outputs."""
    if classes is None:
        return list(range(len(split.classes)))
    tree = Tree(split.classes, split.hierarchy.levels)
    given = [tree.find(name, "classes", len(tree.levels))[0] for name in classes]
    if sorted(given) != split.classes:
        lacking = listed(path_of(lineage) for lineage in split.classes if given.count(lineage) != 1)
        raise InputError(f"classes: name each known class of the split once. Check {lacking}.")
    return [given.index(lineage) for lineage in split.classes]


def _chosen(scores: Scores, offer: Offer, split: Split, present: Sequence[str]) -> list[Score]:
    if scores == "all":
        every = [SCORES.parse(name) for name in SCORES if name not in present]
        return [score for score in every if not score.refusal(offer) and not isinstance(score, ModelScore)]
    faults = Faults()
    if isinstance(scores, str):  # Read as YAML, so that `msp,{name: knn, k: 5}` works.
        scores = parse_override(f"scores={scores if scores.lstrip().startswith('[') else f'[{scores}]'}").data["scores"]
    chosen = validate(ScoreList, Document({"scores": list(scores)}, {(): Place("--scores")}), faults).scores
    for score in chosen:
        faults.add(*score_faults(score, offer, split, "--scores"))
    if not chosen and not faults.found:
        faults.add("--scores: name at least one score, as in --scores knn,energy.")
    faults.raise_any()
    return chosen


def reopen(run: Run) -> tuple[Scorer, Recipe | None]:
    """The scorer of a finished run, and its recipe if finegrain trained it."""
    if not (run.folder / OUTPUTS).is_file():
        raise InputError(f"{run.folder}: this run holds scores alone, and no {OUTPUTS}. Name a run that has a model.")
    saved, split = SavedOutputs.load(run.folder / OUTPUTS), run.split
    if not (run.folder / "recipe.yaml").is_file():
        return Scorer(split, saved, split.manifest.set == "val", None), None
    faults = Faults()
    recipe = validate(Recipe, read_document(run.folder / "recipe.yaml").without("scores"), faults)
    faults.raise_any()
    selection, _ = validation_roles(split, calibration_share(split, recipe.detector, run.info["chose_on_val"]))
    network = cache(lambda: load_network(run.folder, recipe.model, recipe.method, split.classes, split.is_multi_label))
    copies = Copies(split, recipe.shift, recipe.model) if recipe.shift else None
    return Scorer(split, saved, selection, (network, recipe.model), copies), recipe


def record_predictions(run: Run, scorer: Scorer) -> pd.DataFrame:
    split, evaluated = scorer.split, scorer.split.manifest.set != "train"
    parts = [predictions(split, split.manifest[evaluated], scorer.outputs(evaluated))]
    if scorer.copies:
        parts.append(predictions(split, scorer.copies.rows(), scorer.saved.shifted))
    table, details = (pd.concat(frames, ignore_index=True) for frames in zip(*parts, strict=True))
    write_frame(run.folder / "predictions.parquet", details)
    return table


def request_of(score: Score) -> dict[str, Any]:
    """What a stored column must have been asked with, to stand for this score."""
    return score.dump() | ({"code": code} if (code := code_digest(score)) else {})


def settings_in(request: dict[str, Any]) -> dict[str, Any]:
    """A stored request, as a recipe would write the score."""
    return {key: value for key, value in request.items() if key != "code"}


def add_scores(run: Run, scorer: Scorer, table: pd.DataFrame, scores: Sequence[Score]) -> None:
    table, settings, warnings = table.copy(), dict(run.info.get("scores", {})), list(run.info.get("warnings", []))
    for score in scores:
        fitted = scorer.fit(score)
        values = scorer.column(fitted)
        if values.shape != (len(table),):
            raise InputError(f"The score '{score.name}' gave an array of {values.shape}. Return one value per image.")
        if np.isfinite(values).all():
            table[score.name] = values
            settings[score.name] = {
                "asked": request_of(score),
                "used": fitted.score.dump("name", "tune"),
                **fitted.score.describe(fitted.state),
            }
        else:
            table = table.drop(columns=score.name, errors="ignore")
            settings.pop(score.name, None)
            warnings.append(
                f"The score '{score.name}' is not finite on {(~np.isfinite(values)).sum()} images, and is left out."
            )
    if not score_names(table):
        raise RunError(f"{run.folder}: {warnings[-1]} No score is left. Choose another.")
    run.write_scores(table)
    run.update(scores=settings, warnings=warnings)
    for warning in run.warnings():
        log.warning("%s: %s", run.info["name"], warning)


def record_verdicts(run: Run, scorer: Scorer, settings: DetectorSettings, calibrates: pd.Series) -> None:
    if scorer.split.is_multi_label or not calibrates.any():
        return
    rule, evaluated = fit_rule(scorer, settings, calibrates), scorer.split.manifest.set != "train"
    values = (torch.tensor(scorer.values(test.fitted, evaluated)) for test in (rule.novel, rule.foreign))
    verdicts = rule.table(scorer.outputs(evaluated).logits, *values)
    write_frame(
        run.folder / "verdicts.parquet", pd.concat([run.scores[["id", "set"]][: len(verdicts)], verdicts], axis=1)
    )
    names = {"novel": settings.novel.name, "foreign": settings.foreign.name}
    run.update(detector=names | {"accept": settings.accept, "calibration_images": int(calibrates.sum())})
