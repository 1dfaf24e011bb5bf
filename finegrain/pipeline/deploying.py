"""`export` and `predict`."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from finegrain.detector.bundle import Detector
from finegrain.detector.calibration import calibration_share, fit_rule, shortage, validation_roles
from finegrain.detector.graph import write_onnx
from finegrain.detector.settings import DetectorSettings
from finegrain.evaluation.scorer import score_faults
from finegrain.files.atomic import atomic_path
from finegrain.files.documents import Document, Place, parse_override
from finegrain.files.errors import Faults, InputError
from finegrain.files.locations import PathLike, several
from finegrain.files.locks import locked, using_cache
from finegrain.files.pictures import PictureError, find_pictures, in_threads
from finegrain.files.progress import log, progress
from finegrain.files.settings import validate
from finegrain.files.stored import check_output, check_writable, read_info
from finegrain.files.tables import write_csv
from finegrain.measures.results import Run
from finegrain.models.inputs import batch_size_for
from finegrain.pipeline.evaluate_run import open_scorer
from finegrain.pipeline.evaluating import reopen, stored_recipe
from finegrain.pipeline.request import settings_in
from finegrain.splits.relocation import relocated
from finegrain.splits.tree import path_of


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
    faults.add(*score_faults(settings.novel, scorer.offer, opened.split, "--novel"))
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
    detector = Detector(scorer.model[0](), recipe.model, recipe.method, rule, opened.split.hierarchy.source.banner)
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


def predict(
    detector: PathLike,
    images: PathLike | Sequence[PathLike],
    out: PathLike | None = None,
    *,
    banner: int | None = None,
    skip_broken: bool = False,
) -> pd.DataFrame:
    """Each image's verdict. `banner` rows are cut off its foot: by default, as many as in training.

    A broken image gets a row with only its `error`. Unless `skip_broken`, it also raises, once `out` is written.
    """
    faults, paths = Faults(), []
    for given in map(Path, several(images)):
        found = list(find_pictures(given)) if given.is_dir() else [given] if given.is_file() else []
        paths += found
        if not found:
            faults.add(f"{given}: there is no image here. Name image files, or folders that hold some.")
    with faults.collect():
        if out is not None:
            _check_table(Path(out))
    with faults.collect():
        loaded = Detector.load(Path(detector))
    faults.raise_any()
    if read_info(Path(detector), "detector").get("trained_on_boxes"):
        log.warning("%s learnt from objects cropped to their boxes. Give it crops like those.", detector)

    def read(path: Path) -> NDArray[np.uint8] | str:
        try:
            return loaded.pixels(path.read_bytes(), banner)
        except (PictureError, OSError) as error:
            return str(error) or type(error).__name__

    pictures, parts, blank = in_threads(read, paths), [], np.zeros((*loaded.model.image_size, 3), np.uint8)
    with progress("Predicting", len(paths)) as advance:
        while batch := list(islice(pictures, batch_size_for(loaded.model.image_size, loaded.network.device))):
            errors = [picture if isinstance(picture, str) else "" for picture in batch]
            parts.append(loaded.judge([blank if isinstance(p, str) else p for p in batch]).assign(error=errors))
            advance(len(batch))
    if not parts:
        raise InputError("Name at least one image, or a folder of images.")
    table = pd.concat(parts, ignore_index=True)
    table.insert(0, "path", [str(path).encode(errors="backslashreplace").decode() for path in paths])
    table.insert(3, "answer", list(map(_in_words, table.itertuples())))
    table["lineage"] = table.lineage.map(path_of)
    broken = table.error != ""
    for column in table.columns[1:-1]:
        table[column] = table[column].mask(broken, np.nan if table[column].dtype == float else "")
    if out is not None:
        write_csv(Path(out), table)
    faults.add(*(f"{row.path}: the image is broken ({row.error})." for row in table[broken].itertuples()))
    if faults.found and not skip_broken:
        written = f"The other verdicts are in {out}. " * (out is not None)
        raise InputError(*faults.found, f"{written}Restore the broken image(s), or pass --skip-broken.")
    for fault in faults.found:
        log.warning("%s", fault)
    return table


def _check_table(path: Path) -> None:
    check_writable(path.parent)
    if path.is_dir():
        raise InputError(f"{path}: this is a folder. Name a file for --out, such as verdicts.csv.")
    if path.is_file() and path.stat().st_size:
        with path.open("rb") as file:
            if not file.read(40).startswith(b"path,verdict,"):
                raise InputError(f"{path}: this file exists, and holds no verdicts. Choose another --out.")


def _in_words(row: Any) -> str:
    if row.verdict == "novel":
        return f"an unknown {row.label}" if row.label else "an unknown class"
    return row.label if row.verdict == "known" else "something else altogether"
