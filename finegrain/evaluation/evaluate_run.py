"""Bringing a run's derived files in line with its weights and a request. What still holds is kept."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from finegrain.compute import distributed
from finegrain.compute.tensor_files import read_tensor_info
from finegrain.detector.calibration import shortage
from finegrain.evaluation.outputs import SavedOutputs
from finegrain.evaluation.predictions import predictions
from finegrain.evaluation.request import Request, asked_of, score_of
from finegrain.evaluation.scorer import Model, Scorer
from finegrain.evaluation.shift import CorruptedTestSet
from finegrain.evaluation.verdicts import calibration_share, fit_rule, validation_roles
from finegrain.files.tables import read_frame_info, write_frame
from finegrain.files.yaml import write_document
from finegrain.models.outputs import Outputs
from finegrain.runs.comparisons import score_names
from finegrain.runs.run import OUTPUTS, PREDICTIONS, RECIPE, SCORES_FILE, VERDICTS_FILE, WEIGHTS, Run
from finegrain.runtime.errors import InputError, RunError
from finegrain.runtime.hashing import digest
from finegrain.runtime.progress import log
from finegrain.scores.base import ModelScore

_OWN_WARNINGS = ("The score '", "The detector ")
"""How the warnings start that each evaluation makes anew."""


def other_warnings(run: Run) -> list[str]:
    return [warning for warning in run.info.get("warnings", []) if not warning.startswith(_OWN_WARNINGS)]


def _weights_id(run: Run) -> str:
    training = (read_tensor_info(run.folder / WEIGHTS) or {}).get("training") or {}
    return str(training.get("id", run.info["key"]))


def is_evaluated(run: Run, request: Request) -> bool:
    asked = request.digest(_weights_id(run), run.info["fingerprint"])
    return run.info["finished"] and run.info.get("asked") == asked and not run.damaged()


def open_scorer(run: Run, request: Request, model: Model | None) -> tuple[Scorer, bool]:
    """The scorer, and whether the model had to run. Processes that work together all call this."""
    split, origin = run.split, digest(_weights_id(run), run.info["fingerprint"])
    stored = SavedOutputs.load(run.folder / OUTPUTS) if run.is_whole(OUTPUTS) else None
    if stored and stored.origin in (None, origin):
        saved = stored
    elif model:
        saved = replace(SavedOutputs.compute(model.load(), split, model.settings), origin=origin)
    else:
        raise InputError(f"{run.folder / OUTPUTS}: this file is missing or cut. Call evaluate_model again.")
    copies = CorruptedTestSet(split, request.shift, model.settings) if request.shift and model else None
    if model and saved.shift != (shift := request.shift.dump() if request.shift else None):
        saved = replace(saved, shifted=copies.outputs(model.load()) if copies else Outputs(), shift=shift)
    twice = (request.detector.novel, request.detector.foreign) if request.detector else ()
    scorer = Scorer(split, saved, roles_of(run, request)[0], model, copies, twice)
    return scorer, saved is not stored


def roles_of(run: Run, request: Request) -> tuple[pd.Series, pd.Series]:
    share = calibration_share(run.split, request.detector, run.info["chose_on_val"]) if request.detector else None
    return validation_roles(run.split, share)


def evaluate_run(run: Run, request: Request, model: Model | None, opened: tuple[Scorer, bool] | None = None) -> None:
    """The caller holds the run's lock."""
    scorer, is_new = opened or open_scorer(run, request, model)
    distributed.on_main_process(lambda: _write(run, request, scorer, is_new))


def _write(run: Run, request: Request, scorer: Scorer, is_new: bool) -> None:
    if is_new:
        scorer.saved.save(run.folder / OUTPUTS)
    context = digest(request.shift and request.shift.dump(), scorer.selection.tolist()) if request.recipe else None
    origin = digest(_weights_id(run), run.info["fingerprint"], context)
    run.update(asked=None)
    failed = _write_scores(run, request, scorer, origin, context)
    warnings = [*request.warnings, *failed.values(), *_write_verdicts(run, request, scorer, origin)]
    if recipe := request.stored_recipe(list(failed)):
        write_document(run.folder / RECIPE, recipe)
    run.update(finished=True, warnings=warnings, asked=request.digest(_weights_id(run), run.info["fingerprint"]))
    for warning in run.warnings():
        log.warning("%s: %s", run.info["name"], warning)


def _write_predictions(run: Run, scorer: Scorer) -> pd.DataFrame:
    split, evaluated = scorer.split, scorer.split.manifest.set != "train"
    parts = [predictions(split, split.manifest[evaluated], scorer.outputs(evaluated))]
    if scorer.copies:
        parts.append(predictions(split, scorer.copies.rows(), scorer.saved.shifted))
    table, details = (pd.concat(frames, ignore_index=True) for frames in zip(*parts, strict=True))
    write_frame(run.folder / PREDICTIONS, details)
    return table


def _still_valid(run: Run, origin: str, context: str | None) -> dict[str, Any]:
    """What is known of each stored column that these weights and images gave. One may have taken hours."""
    info = read_frame_info(run.folder / SCORES_FILE)
    if info == {} and run.info.get("context") == context:  # Format 1.
        return {name: about for name, about in run.info.get("scores", {}).items() if name in run.scores}
    return info["scores"] if info and info["origin"] == origin else {}


def _write_scores(run: Run, request: Request, scorer: Scorer, origin: str, context: str | None) -> dict[str, str]:
    """Returns why each score that failed did so."""
    table, valid, described, failed = _write_predictions(run, scorer), _still_valid(run, origin, context), {}, {}
    for name, wanted in request.scores.items():
        if name in valid and valid[name]["asked"] == wanted["asked"]:
            table[name], described[name] = run.scores[name], valid[name] | wanted
            continue
        score = score_of(wanted["asked"])
        if score is None or (isinstance(score, ModelScore) and not scorer.model):
            failed[name] = f"The score '{name}' is out of date and cannot be computed here, so it is left out."
            continue
        fitted = scorer.fit(score)
        values = scorer.column(fitted)
        if values.shape != (len(table),):
            raise InputError(f"The score '{name}' gave an array of {values.shape}. Return one value per image.")
        if np.isfinite(values).all():
            table[name] = values
            described[name] = wanted | {"used": fitted.score.dump("name", "tune")} | fitted.score.describe(fitted.state)
        else:
            failed[name] = (
                f"The score '{name}' is not finite on {(~np.isfinite(values)).sum()} images, and is left out."
            )
    if not score_names(table):
        raise RunError(f"{run.folder}: {' '.join(failed.values())} No score is left. Choose another.")
    run.write_scores(table, {"origin": origin, "scores": described})
    run.update(scores=described, context=context)
    return failed


def _write_verdicts(run: Run, request: Request, scorer: Scorer, origin: str) -> list[str]:
    settings, calibrates = request.detector, roles_of(run, request)[1]
    if settings is None or scorer.split.is_multi_label:
        return []
    images = int(calibrates.sum())
    origin = digest(origin, settings.dump(), asked_of(settings.novel), asked_of(settings.foreign))
    if images and read_frame_info(run.folder / VERDICTS_FILE) != {"origin": origin}:
        rule, evaluated = fit_rule(scorer, settings, calibrates), scorer.split.manifest.set != "train"
        values = (torch.tensor(scorer.values(test.fitted, evaluated)) for test in (rule.novel, rule.foreign))
        verdicts = rule.table(scorer.outputs(evaluated).logits, *values)
        table = pd.concat([run.scores[["id", "set"]][: len(verdicts)], verdicts], axis=1)
        write_frame(run.folder / VERDICTS_FILE, table, {"origin": origin})
    if images:
        names = {"novel": settings.novel.name, "foreign": settings.foreign.name}
        run.update(detector=names | {"accept": settings.accept, "calibration_images": images})
    return list(filter(None, [shortage(images, settings.accept)]))
