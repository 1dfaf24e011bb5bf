"""All that a detector consists of, and its folder, which needs neither a run nor any training image."""

import json
import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from finegrain.boxes.cropping import Cropping
from finegrain.compute.tensor_files import load_tensors, save_tensors, under
from finegrain.detector.embedder import Embedder
from finegrain.detector.fitting.examples import Examples
from finegrain.detector.info import DetectorInfo
from finegrain.detector.reader import Reader
from finegrain.detector.rule.ancestors import load_ancestors
from finegrain.detector.rule.calibration import Calibration
from finegrain.detector.rule.rule import Rule
from finegrain.detector.storage.migrations import migrated_examples, migrated_info
from finegrain.detector.storage.thumbnails import Thumbnails
from finegrain.files.folders import read_info, write_info
from finegrain.files.written import Written, record_folder
from finegrain.methods import METHODS
from finegrain.methods.saving import load_network, save_network
from finegrain.models.settings import ModelSettings
from finegrain.runtime.atomic import swapped_folder, write_json
from finegrain.runtime.errors import InputError
from finegrain.runtime.hashing import file_digest
from finegrain.runtime.plugins import require_plugins
from finegrain.scores import SCORES
from finegrain.scores.base import State
from finegrain.scores.fitted import Fitted

_SCORES, _EXAMPLES, _THUMBNAILS = "scores.safetensors", "examples.safetensors", "thumbnails.safetensors"
_SITE = "site.safetensors"
ESTIMATE, CARD, RECIPE = "estimate.json", "card.html", "recipe.yaml"
GRAPHS = ("detector.onnx", "pictures.onnx")
DOUBTFUL = "doubtful_labels.csv"
_FOR_PEOPLE = (ESTIMATE, CARD, RECIPE, DOUBTFUL)
_OPTIONAL = (_EXAMPLES, _THUMBNAILS, _SITE, *_FOR_PEOPLE, *GRAPHS)


@dataclass(frozen=True)
class Bundle:
    embedder: Embedder
    rule: Rule
    info: DetectorInfo
    examples: Examples | None = None
    """Only those of a plain classifier on a frozen backbone."""
    estimate: dict[str, Any] = field(default_factory=dict)
    thumbnails: Thumbnails = field(default_factory=Thumbnails)
    site: Examples | None = None
    """What `calibrate` was given. Every later fit sets its thresholds on these again."""

    def write(self, folder: Path, more: Callable[[Path], None]) -> None:
        """In place of the same detector's earlier files, of which none is left: its thumbnails may be private."""
        with swapped_folder(folder, _OPTIONAL) as scratch:
            self._save(scratch)
            more(scratch)
            Written.in_folder(folder).check()
            record_folder(scratch, _FOR_PEOPLE)

    def _save(self, folder: Path) -> None:
        embedder, rule, reader = self.embedder, self.rule, self.embedder.reader
        save_network(folder, embedder.network)
        save_tensors(folder / _SCORES, rule.tensors())
        if self.examples:
            save_tensors(folder / _EXAMPLES, self.examples.tensors(), {"learnt_from": sorted(embedder.learnt_from)})
        if self.site:
            save_tensors(folder / _SITE, self.site.tensors(), self.site.classes)
        if self.thumbnails:
            self.thumbnails.save(folder / _THUMBNAILS)
        if self.estimate:
            write_json(folder / ESTIMATE, self.estimate)
        scores: dict[str, Any] = {
            role: {"score": fitted.score.located(partial(_copied_in, folder)).dump("tune")}
            for role, fitted in rule.scores.items()
        }
        scores["novel"]["threshold"] = rule.calibration.novel.limit.item()
        scores["foreign"]["threshold"] = rule.calibration.foreign.limit.item()
        stored = self.info.dump() | {
            "settings": self.info.settings.dump("novel", "foreign"),
            "accept": self.info.settings.accept,
            "precision": self.info.settings.precision,
            "calibration_images": len(rule.calibration.novel.calibration),
            "model": reader.model.dump() | {"inference": embedder.network.architecture().get("inference", "fp32")},
            "method": embedder.method.dump(),
            "has_examples": bool(self.examples),
            "banner": reader.banner,
            "value_range": reader.value_range,
            "cropping": reader.cropping.dump(),
            **scores,
            "classes": rule.classes,
            "files": {path.name: file_digest(path) for path in sorted(folder.glob("*.safetensors"))},
        }
        write_info(folder, "detector", stored)

    @staticmethod
    def load(folder: Path) -> "Bundle":
        stored = read_info(folder, "detector")
        _check_files(folder, stored.get("files", {}))
        require_plugins(stored.get("plugins", {}), stored.get("plugins", {}).keys() - {*METHODS, *SCORES}, folder)
        tensors, _ = load_tensors(folder / _SCORES)
        try:
            stored = migrated_info(stored, tensors)
            model, method = ModelSettings.model_validate(stored["model"]), METHODS.parse(stored["method"])
            value_range = stored.get("value_range") and tuple(stored["value_range"])
            reader = Reader(model, int(stored["banner"]), value_range, Cropping(**stored.get("cropping", {})))
            rule = _rule(folder, stored, tensors)
            settings = stored["settings"] | {"novel": rule.novel.score, "foreign": rule.foreign.score}
            given = {key: value for key, value in stored.items() if key in DetectorInfo.model_fields}
            info = DetectorInfo.model_validate(given | {"settings": settings})
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"{folder / 'detector.json'}: cannot be used ({error}). If it names a method or score of your own, "
                "register that first, as with --plugin; otherwise make the detector again."
            ) from error
        examples, learnt_from = None, list[str]()
        if stored.get("has_examples") and (folder / _EXAMPLES).is_file():
            tensors, about = load_tensors(folder / _EXAMPLES)
            examples, learnt_from = (
                migrated_examples(tensors, list(rule.classes)),
                about["learnt_from"] if about else [],
            )
        embedder = Embedder(load_network(folder, model, method, rule.classes), reader, method, frozenset(learnt_from))
        return Bundle(
            embedder, rule, info, examples, _estimate(folder), Thumbnails.load(folder / _THUMBNAILS), _site(folder)
        )


def _check_files(folder: Path, checksums: dict[str, str]) -> None:
    """Examples and thumbnails may have been deleted, for privacy: the verdicts need neither."""
    for name, checksum in checksums.items():
        if (folder / name).is_file() and file_digest(folder / name) != checksum:
            raise InputError(
                f"{folder / name}: this file is damaged, or belongs to another detector. Copy the whole folder "
                "again, or repeat the command that made it."
            )


def _site(folder: Path) -> Examples | None:
    if not (folder / _SITE).is_file():
        return None
    tensors, classes = load_tensors(folder / _SITE)
    return Examples.load(tensors, list(map(tuple, classes)))


def _estimate(folder: Path) -> dict[str, Any]:
    try:
        return json.loads((folder / ESTIMATE).read_bytes()) if (folder / ESTIMATE).is_file() else {}
    except ValueError as error:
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
    )
