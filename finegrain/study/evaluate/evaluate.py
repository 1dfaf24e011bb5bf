"""Bringing a run's derived files in line with its weights and a request. What still holds is kept."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from finegrain._util import distributed
from finegrain._util.errors import InputError, RunError
from finegrain._util.hashing import digest
from finegrain._util.outputs import WEIGHTS
from finegrain._util.progress import log
from finegrain._util.tables import read_frame_info, write_csv, write_frame
from finegrain._util.tensors import read_tensor_info
from finegrain._util.yaml import write_document
from finegrain.detector.ancestors import DiscriminantAncestors
from finegrain.detector.calibrate import fit_rule
from finegrain.detector.thresholds import shortage
from finegrain.models.outputs import MAX_WIDTH, Outputs
from finegrain.scores.base import ModelScore, Score
from finegrain.scores.class_names import catalogue_score
from finegrain.study.evaluate.diagnostics import backwards_scores, doubtful_labels
from finegrain.study.evaluate.outputs import SavedOutputs, predictions
from finegrain.study.evaluate.prohoc import ProHOC
from finegrain.study.evaluate.request import Request, asked_of, score_of
from finegrain.study.evaluate.scorer import Model, Scorer
from finegrain.study.evaluate.shift import CorruptedTestSet
from finegrain.study.evaluate.verdicts import calibration_images, calibration_share, run_scores, validation_roles
from finegrain.study.results.comparisons import score_names
from finegrain.study.results.run import DOUBTFUL, OUTPUTS, PREDICTIONS, RECIPE, SCORES_FILE, VERDICTS_FILE, Run


def _weights_id(run: Run) -> str:
    training = (read_tensor_info(run.folder / WEIGHTS) or {}).get("training") or {}
    return str(training.get("id") or run.info.get("weights") or run.info["key"])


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
    kept_scores = (request.detector.novel, request.detector.foreign) if request.detector else ()
    scorer = Scorer(split, saved, roles_of(run, request)[0], model, copies, kept_scores)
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
    warnings = [*request.warnings, *failed.values(), *backwards_scores(run, scorer)]
    warnings += _write_verdicts(run, request, scorer, origin)
    if recipe := request.stored_recipe(list(failed)):
        write_document(run.folder / RECIPE, recipe)
    asked = request.digest(_weights_id(run), run.info["fingerprint"])
    run.update(finished=True, warnings=warnings, planning_warnings=request.warnings, asked=asked)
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
            described[name] |= _protocol(score)
            if any("unlabelled" in part.reads for part in score.parts()):
                described[name]["saw_unlabelled"] = True
        else:
            failed[name] = (
                f"The score '{name}' is not finite on {(~np.isfinite(values)).sum()} images, and is left out."
            )
    if not score_names(table):
        raise RunError(f"{run.folder}: {' '.join(failed.values())} No score is left. Choose another.")
    run.write_scores(table, {"origin": origin, "scores": described})
    run.update(scores=described, context=context)
    return failed


def _protocol(score: Score) -> dict[str, str]:
    """A report keeps scores that know the names of unseen classes apart, by their catalogue."""
    names = catalogue_score([score])
    return {"catalogue": names.revision() or str(names.catalogue)} if names else {}


def _write_verdicts(run: Run, request: Request, scorer: Scorer, origin: str) -> list[str]:
    settings, calibrates, split = request.detector, roles_of(run, request)[1], scorer.split
    if settings is None or split.is_multi_label:
        return []
    images, others = calibration_images(split, settings, calibrates), request.known_scores()
    used = [settings.novel, settings.foreign, *filter(None, [catalogue_score(others)])]
    origin, evaluated = digest(origin, settings.dump(), list(map(asked_of, used))), split.manifest.set != "train"
    stored = read_frame_info(run.folder / VERDICTS_FILE) or {}
    if images and stored.get("origin") != origin:
        (rule, _), outputs = (
            fit_rule(run_scores(scorer, settings, calibrates, others, run), settings),
            scorer.outputs(evaluated),
        )
        novel, foreign = (torch.tensor(scorer.values(fitted, evaluated)) for fitted in (rule.novel, rule.foreign))
        table = run.scores[["id", "set"]][: outputs.count].assign(**rule.columns(outputs, novel, foreign))
        if settings.prohoc:
            table["prohoc"] = ProHOC.fit(scorer.known).answers(outputs.features)
        stored = {"origin": origin, "calibration_images": len(rule.calibration.novel.calibration)}
        if isinstance(rule.ancestors, DiscriminantAncestors):
            stored |= {"precision": settings.precision, "named_depths": sorted(rule.ancestors.levels)}
        (run.folder / DOUBTFUL).unlink(missing_ok=True)
        write_frame(run.folder / VERDICTS_FILE, table, stored)
    if images:
        about = {"novel": settings.novel.name, "foreign": settings.foreign.name, "accept": settings.accept}
        about |= {key: value for key, value in stored.items() if key != "origin"} | _protocol(settings.novel)
        run.update(detector=about)
    has_features = 0 < scorer.saved.width <= MAX_WIDTH
    if has_features and not run.is_whole(DOUBTFUL):
        write_csv(run.folder / DOUBTFUL, doubtful_labels(scorer))
        run.note_text(DOUBTFUL)
    return list(
        filter(None, [shortage(stored.get("calibration_images", images), settings.accept, settings.uses_folds)])
    )
