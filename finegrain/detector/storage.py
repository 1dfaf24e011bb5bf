"""A detector's folder, which needs neither a run nor any training picture. Earlier formats are read as they are."""

import json
import shutil
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from finegrain._util.errors import InputError
from finegrain._util.hashing import file_digest
from finegrain._util.io import swapped_folder, write_json, write_text
from finegrain._util.locks import locked
from finegrain._util.outputs import check_output, read_info, record_folder, write_info
from finegrain._util.plugins import require_plugins
from finegrain._util.tables import write_csv
from finegrain._util.tensors import load_tensors, save_tensors, under
from finegrain._util.yaml import write_document
from finegrain.data.boxes.cropping import Cropping
from finegrain.data.lineage import path_of
from finegrain.data.reading import ReadOptions
from finegrain.detector.ancestors import load_ancestors
from finegrain.detector.detector import Detector
from finegrain.detector.estimate import Estimate
from finegrain.detector.examples import example_tensors, load_examples
from finegrain.detector.info import DetectorInfo
from finegrain.detector.rule import Rule
from finegrain.detector.thresholds import Calibration
from finegrain.detector.thumbnails import Thumbnails
from finegrain.methods import METHODS
from finegrain.methods.saving import load_network, save_network
from finegrain.models.encoder import Encoder
from finegrain.models.settings import ModelSettings
from finegrain.scores import SCORES
from finegrain.scores.base import Fitted, State
from finegrain.scores.pool.walk import Crowding

_SCORES, _EXAMPLES, _THUMBNAILS = "scores.safetensors", "examples.safetensors", "thumbnails.safetensors"
_SITE, _POOL = "site.safetensors", "pool.safetensors"
TO_LABEL = "to_label.csv"
ESTIMATE, CARD, RECIPE, DOUBTFUL = "estimate.json", "card.html", "recipe.yaml", "doubtful_labels.csv"
GRAPHS = ("detector.onnx", "pictures.onnx")
_FOR_PEOPLE = (ESTIMATE, CARD, RECIPE, DOUBTFUL, TO_LABEL)
_OPTIONAL = (_EXAMPLES, _THUMBNAILS, _SITE, _POOL, *_FOR_PEOPLE, *GRAPHS)


def save_detector(detector: Detector, folder: Path, onnx: bool = False) -> None:
    """Write the whole folder. Of an earlier copy no file is left, since its thumbnails may be private."""
    if onnx:
        from finegrain.detector.onnx import as_in_a_graph, write_onnx

        detector = as_in_a_graph(detector)
    with locked(folder):
        check_output(folder, "detector", detector.info.key)
        with swapped_folder(folder, _OPTIONAL) as scratch:
            _write_tensors(detector, scratch)
            _write_info(detector, scratch)
            _write_for_people(detector, scratch)
            if onnx:
                write_onnx(detector, *(scratch / name for name in GRAPHS))
            record_folder(scratch, _FOR_PEOPLE)


def _write_tensors(detector: Detector, folder: Path) -> None:
    save_network(folder, detector.encoder.network)
    save_tensors(folder / _SCORES, detector.rule.tensors())
    if detector.examples:
        about = {"learnt_from": sorted(detector.encoder.learnt_from)}
        save_tensors(folder / _EXAMPLES, example_tensors(detector.examples), about)
    if site := detector.calibration_set:
        save_tensors(folder / _SITE, example_tensors(site), site.classes)
    if detector.pool:
        save_tensors(folder / _POOL, example_tensors(detector.pool))
    if detector.thumbnails:
        detector.thumbnails.save(folder / _THUMBNAILS)


def _write_info(detector: Detector, folder: Path) -> None:
    encoder, rule, info = detector.encoder, detector.rule, detector.info
    scores: dict[str, Any] = {
        role: {"score": fitted.score.located(partial(_copied_in, folder)).dump("tune")}
        for role, fitted in rule.scores.items()
    }
    scores["novel"]["threshold"] = rule.calibration.novel.limit.item()
    scores["foreign"]["threshold"] = rule.calibration.foreign.limit.item()
    stored = info.dump() | {
        "settings": info.settings.dump("novel", "foreign"),
        "accept": info.settings.accept,
        "precision": info.settings.precision,
        "calibration_images": len(rule.calibration.novel.calibration),
        "model": encoder.model.dump() | {"inference": encoder.network.architecture().get("inference", "fp32")},
        "method": detector.method.dump(),
        "has_examples": bool(detector.examples),
        "banner": encoder.reading.banner,
        "value_range": encoder.reading.value_range,
        "cropping": (encoder.reading.cropping or Cropping()).dump(),
        **scores,
        "classes": rule.classes,
        "files": {path.name: file_digest(path) for path in sorted(folder.glob("*.safetensors"))},
    }
    write_info(folder, "detector", stored)


def _write_for_people(detector: Detector, folder: Path) -> None:
    from finegrain.detector.card import card_of

    if detector.estimate:
        write_json(folder / ESTIMATE, detector.estimate.to_json())
        write_text(folder / CARD, card_of(detector))
    if detector.examples and detector.estimate.doubtful:
        write_csv(folder / DOUBTFUL, _doubtful_table(detector))
    if (pool := detector.estimate.pool) and pool.to_label:
        rows = ({"path": row.id, **dict.fromkeys(detector.levels, ""), "example": row.hash} for row in pool.to_label)
        write_csv(folder / TO_LABEL, pd.DataFrame(rows))
    if recipe := (detector.info.adaptation or {}).get("recipe"):
        write_document(folder / RECIPE, recipe)


def _doubtful_table(detector: Detector) -> pd.DataFrame:
    """Its level columns hold the present labels, so that `add` changes only what a person has corrected."""
    lineages = {path_of(lineage): lineage for lineage in detector.classes}
    return pd.DataFrame(
        {"path": row.id, **dict(zip(detector.levels, lineages[row.label], strict=True))}
        | {"looks_like": row.rival, "doubt": round(row.doubt, 1), "example": row.hash}
        for row in detector.estimate.doubtful
    )


def load_detector(folder: Path) -> Detector:
    stored = read_info(folder, "detector")
    _check_files(folder, stored.get("files", {}))
    require_plugins(stored.get("plugins", {}), stored.get("plugins", {}).keys() - {*METHODS, *SCORES}, folder)
    tensors, _ = load_tensors(folder / _SCORES)
    try:
        model, method = ModelSettings.model_validate(stored["model"]), METHODS.parse(stored["method"])
        value_range = stored.get("value_range") and tuple(stored["value_range"])
        reading = ReadOptions(int(stored["banner"]), value_range, Cropping(**stored.get("cropping", {})))
        rule = _rule(folder, stored, tensors)
        settings = _settings(stored, tensors) | {"novel": rule.novel.score, "foreign": rule.foreign.score}
        given = {key: value for key, value in stored.items() if key in DetectorInfo.model_fields}
        info = DetectorInfo.model_validate(given | {"settings": settings})
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{folder / 'detector.json'}: cannot be used ({error}). If it names a method or score of your own, "
            "register that first, as with --plugin; otherwise make the detector again."
        ) from error
    examples, site, about = None, None, None
    if stored.get("has_examples") and (folder / _EXAMPLES).is_file():
        tensors, about = load_tensors(folder / _EXAMPLES)
        examples = load_examples(tensors, rule.classes)
    if (folder / _SITE).is_file():
        tensors, classes = load_tensors(folder / _SITE)
        site = load_examples(tensors, list(map(tuple, classes)))
    learnt_from = frozenset(about["learnt_from"] if about else ())
    encoder = Encoder(load_network(folder, model, method, rule.classes), model, reading, learnt_from, rule.probe())
    thumbnails = Thumbnails.load(folder / _THUMBNAILS)
    pool = load_examples(load_tensors(folder / _POOL)[0], []) if (folder / _POOL).is_file() else None
    return Detector(encoder, rule, info, examples, _estimate(folder), thumbnails, site, method, str(folder), pool=pool)


def _settings(stored: dict[str, Any], tensors: State) -> dict[str, Any]:
    """Formats 1 and 2 have no block of settings."""
    if "settings" in stored:
        return dict(stored["settings"])
    given = {name: stored[name] for name in ("accept", "precision") if name in stored}
    return given | {"thresholds": "validation" if "doubts" in tensors else "out_of_fold"}


def _check_files(folder: Path, checksums: dict[str, str]) -> None:
    """Examples, the pool and thumbnails may have been deleted, for privacy: the verdicts need neither."""
    for name, checksum in checksums.items():
        if (folder / name).is_file() and file_digest(folder / name) != checksum:
            raise InputError(
                f"{folder / name}: this file is damaged, or belongs to another detector. Copy the whole folder "
                "again, or repeat the command that made it."
            )


def _estimate(folder: Path) -> Estimate:
    try:
        return (
            Estimate.from_json(json.loads((folder / ESTIMATE).read_bytes()))
            if (folder / ESTIMATE).is_file()
            else Estimate()
        )
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{folder / ESTIMATE}: this file is damaged ({error}). Restore or delete it.") from error


def _copied_in(folder: Path, catalogue: str) -> str:
    if not Path(catalogue).is_file():
        return catalogue
    return shutil.copyfile(catalogue, folder / f"catalogue{Path(catalogue).suffix}").name


def _rule(folder: Path, stored: dict[str, Any], tensors: State) -> Rule:
    def fitted(role: str) -> Fitted:
        score = SCORES.parse(stored[role]["score"])
        score = score.located(lambda name: str((folder / name).resolve()) if (folder / name).is_file() else name)
        return Fitted(score, under(f"{role}.state", tensors))

    classes = list(map(tuple, stored["classes"]))
    return Rule(
        classes,
        fitted("novel"),
        fitted("foreign"),
        Calibration.load(stored["novel"]["threshold"], stored["foreign"]["threshold"], tensors),
        load_ancestors(tensors, classes),
        under("irrelevant", tensors),
        fitted("names") if "names" in stored else None,
        Crowding.load(pool) if (pool := under("pool", tensors)) else None,
        float(tensors.get("temperature", 1.0)),
    )
