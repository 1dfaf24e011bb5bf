"""`export`: a run's detector, in a folder of its own."""

from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from finegrain.config.settings import validate
from finegrain.detector.bundle import Detector
from finegrain.detector.calibration import shortage
from finegrain.detector.onnx import write_onnx
from finegrain.detector.settings import DetectorSettings
from finegrain.evaluation.evaluate_run import open_scorer
from finegrain.evaluation.request import settings_in
from finegrain.evaluation.scorer import score_faults
from finegrain.evaluation.verdicts import calibration_share, fit_rule, validation_roles
from finegrain.execution.reopen import reopen, stored_recipe
from finegrain.files.folders import check_output
from finegrain.files.yaml import Document, Place, parse_override
from finegrain.runs.run import Run
from finegrain.runtime.atomic import atomic_path
from finegrain.runtime.errors import Faults, InputError
from finegrain.runtime.locks import locked, using_cache
from finegrain.runtime.paths import PathLike
from finegrain.runtime.progress import log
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
) -> Path:
    """Write a run's detector. `novel` and `accept` replace those of the recipe's `detector` block."""
    with locked(Path(run)), locked(Path(out)) if Path(out).resolve() != Path(run).resolve() else nullcontext():
        return _export(Run.open(Path(run)), Path(out), onnx, novel, accept, data)


def _export(
    opened: Run, folder: Path, onnx: bool, novel: str | None, accept: float | None, data: PathLike | None
) -> Path:
    run, faults = opened.folder, Faults()
    if "backbone" not in opened.info:
        raise InputError(f"{run}: finegrain did not train this run, so it lacks the model. Export a trained run.")
    opened.split = relocated(opened.split, data)
    recipe, (scorer, _) = stored_recipe(opened), open_scorer(opened, *reopen(opened))
    assert scorer.model
    if opened.split.is_multi_label:
        raise InputError(
            f"{run}: a detector names a class or its ancestor, and this run is multi-label. Export another."
        )
    changes: dict[str, Any] = {} if accept is None else {"accept": accept}
    if novel is not None:
        changes["novel"] = _as_evaluated(opened, novel)
    settings = validate(DetectorSettings, Document(recipe.detector.dump() | changes, {(): Place("export")}), faults)
    faults.add(*score_faults(settings.novel, scorer.capabilities, opened.split, "--novel"))
    with faults.collect():
        check_output(folder, "detector", opened.info["key"])
    faults.raise_any()

    share = calibration_share(opened.split, settings, opened.info["chose_on_val"])
    selection, calibrates = validation_roles(opened.split, share)
    if not (images := int(calibrates.sum())):
        raise InputError(
            f"{run}: no validation image is left to set thresholds on. Raise val_fraction, and train again."
        )
    if warning := shortage(images, settings.accept):
        log.warning("%s", warning)
    rule = fit_rule(replace(scorer, selection=selection), settings, calibrates)
    detector = Detector(scorer.model.load(), recipe.model, recipe.method, rule, opened.split.hierarchy.source.banner)
    about = {
        "key": opened.info["key"],
        "name": opened.info["name"],
        "levels": opened.split.hierarchy.levels,
        "accept": settings.accept,
        "calibration_images": images,
        "trained_on_boxes": bool(opened.split.manifest.box[calibrates].notna().any()),
        "warnings": [warning] if warning else [],
    }
    with atomic_path(folder) as scratch:
        detector.save(scratch, about)
        if onnx:
            noise = torch.rand(3, 3, *recipe.model.image_size, generator=torch.Generator().manual_seed(0))
            write_onnx(detector, scratch / "detector.onnx", noise)
    if not onnx:
        (folder / "detector.onnx").unlink(missing_ok=True)  # It would hold the thresholds of an earlier export.
    return folder


def _as_evaluated(run: Run, score: str) -> Any:
    """A bare name stands for the score as the run has it, so that what was measured is what is shipped."""
    if about := run.info["scores"].get(score):
        return settings_in(about["asked"])
    return parse_override(f"novel={score}").data["novel"]
