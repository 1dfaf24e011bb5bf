"""The exported detector: a folder that needs neither its run nor any training image."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from finegrain.compute.tensor_files import load_tensors, prefixed, save_tensors, under
from finegrain.config.lineage import Lineage
from finegrain.detector.ancestors import DiscriminantAncestors, PathAncestors
from finegrain.detector.examples import Examples
from finegrain.detector.groups import GroupCalibration
from finegrain.detector.reading import Reader
from finegrain.detector.rule import Rule, Test
from finegrain.files.folders import read_info, write_info
from finegrain.methods import METHODS
from finegrain.methods.base import Method
from finegrain.methods.saving import load_network, save_network
from finegrain.models.heads.linear import trunk_of
from finegrain.models.network import Network
from finegrain.models.settings import ModelSettings
from finegrain.runtime.atomic import atomic_path
from finegrain.runtime.errors import InputError
from finegrain.runtime.plugins import require_plugins
from finegrain.scores import SCORES
from finegrain.scores.fit_data import FitData
from finegrain.scores.fitted import Fitted
from finegrain.scores.hierarchical import node_numbers

_SCORES, _EXAMPLES, _THUMBNAILS = "scores.safetensors", "examples.safetensors", "thumbnails.safetensors"
GRAPHS = ("detector.onnx", "pictures.onnx")
_ROLES = ("novel", "foreign")


@dataclass(frozen=True)
class Bundle:
    network: Network
    method: Method
    reader: Reader
    rule: Rule
    about: dict[str, Any]
    """`key`, `name`, `levels`, `accept` and more, as `detector.json` has them."""
    examples: Examples | None = None
    """Only a frozen backbone's."""
    thumbnails: dict[Lineage, list[bytes]] = field(default_factory=dict)

    def known(self) -> FitData:
        assert self.examples
        return self.examples.fit_data(self.rule.classes, self.about["levels"], trunk_of(self.network))

    def save(self, folder: Path) -> None:
        """Into an empty folder."""
        rule, tensors, scores = self.rule, {}, dict[str, Any]()

        def store(role: str, fitted: Fitted) -> None:
            tensors.update(prefixed(f"{role}.state", fitted.state))
            scores[role] = {"score": fitted.score.located(partial(_copied_in, folder)).dump("tune")}

        for role, test in zip(_ROLES, (rule.novel, rule.foreign), strict=True):
            store(role, test.fitted)
            tensors[f"{role}.calibration"], scores[role]["threshold"] = test.calibration, test.threshold.item()
        if rule.novel.independent is not None:
            tensors["novel.independent"] = rule.novel.independent
        if rule.names:
            store("names", rule.names)
        if isinstance(rule.ancestors, PathAncestors):
            tensors["doubts"] = rule.ancestors.doubts
        else:
            tensors |= {
                f"ancestors.{d}.{name}": t for d, own in rule.ancestors.levels.items() for name, t in own.items()
            }
            tensors |= prefixed("leaves", rule.ancestors.leaves)
        if rule.groups:
            tensors |= prefixed("groups", {str(size): t for size, t in rule.groups.scores.items()})
            tensors["group_scale"] = rule.groups.scale
        save_network(folder, self.network)
        save_tensors(folder / _SCORES, tensors | prefixed("irrelevant", rule.irrelevant))
        if self.examples:
            save_tensors(folder / _EXAMPLES, vars(self.examples))
        if self.thumbnails:
            jpegs = [(lineage, jpeg) for lineage, own in self.thumbnails.items() for jpeg in own]
            named = {str(n): torch.frombuffer(bytearray(jpeg), dtype=torch.uint8) for n, (_, jpeg) in enumerate(jpegs)}
            save_tensors(folder / _THUMBNAILS, named, [lineage for lineage, _ in jpegs])
        reading = {"banner": self.reader.banner, "value_range": self.reader.value_range}
        model = self.reader.model.dump() | {"inference": self.network.architecture()["inference"]}
        settings = {"model": model, "method": self.method.dump(), "has_examples": bool(self.examples)}
        write_info(folder, "detector", self.about | settings | reading | scores | {"classes": rule.classes})

    def write(self, folder: Path, more: Callable[[Path], None] = lambda scratch: None) -> None:
        """In place of the same detector's earlier files, of which none is left: its thumbnails may be private."""
        with atomic_path(folder) as scratch:
            scratch.mkdir()
            self.save(scratch)
            more(scratch)
            stale = {_EXAMPLES, _THUMBNAILS, *GRAPHS} - {path.name for path in scratch.iterdir()}
        for name in stale:
            (folder / name).unlink(missing_ok=True)

    @staticmethod
    def load(folder: Path) -> "Bundle":
        info, (tensors, _) = read_info(folder, "detector"), load_tensors(folder / _SCORES)
        require_plugins(info.get("plugins", {}), info.get("plugins", {}).keys() - {*METHODS, *SCORES}, folder)
        try:
            model, method = ModelSettings.model_validate(info["model"]), METHODS.parse(info["method"])
            rule = _rule(folder, info, tensors)
            reader = Reader(model, int(info["banner"]), info.get("value_range") and tuple(info["value_range"]))
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"{folder / 'detector.json'}: cannot be used ({error}). If it names a method or score of your own, "
                "register that first, as with --plugin; otherwise export the run again."
            ) from error
        thumbnails: dict[Lineage, list[bytes]] = {}
        jpegs, owners = load_tensors(folder / _THUMBNAILS) if (folder / _THUMBNAILS).is_file() else ({}, [])
        for number, lineage in enumerate(owners):
            thumbnails.setdefault(tuple(lineage), []).append(jpegs[str(number)].numpy().tobytes())
        examples = None
        if info.get("has_examples") and (folder / _EXAMPLES).is_file():
            examples = Examples(**load_tensors(folder / _EXAMPLES)[0])
        about = {key: value for key, value in info.items() if key != "names"}
        return Bundle(
            load_network(folder, model, method, rule.classes), method, reader, rule, about, examples, thumbnails
        )


def _copied_in(folder: Path, catalogue: str) -> str:
    if not Path(catalogue).is_file():
        return catalogue
    return shutil.copyfile(catalogue, folder / f"catalogue{Path(catalogue).suffix}").name


def _rule(folder: Path, info: dict[str, Any], tensors: dict[str, Tensor]) -> Rule:
    def fitted(role: str) -> Fitted:
        score = SCORES.parse(info[role]["score"])
        score = score.located(lambda name: str((folder / name).resolve()) if (folder / name).is_file() else name)
        return Fitted(score, under(f"{role}.state", tensors))

    def test(role: str) -> Test:
        threshold = torch.tensor(info[role]["threshold"], dtype=torch.float64)
        return Test(fitted(role), threshold, tensors[f"{role}.calibration"], tensors.get(f"{role}.independent"))

    classes, groups = list(map(tuple, info["classes"])), None
    levels = {depth: own for depth in range(len(classes[0])) if (own := under(f"ancestors.{depth}", tensors))}
    ancestors = (
        PathAncestors(node_numbers(classes), tensors["doubts"])
        if "doubts" in tensors
        else DiscriminantAncestors(levels, under("leaves", tensors))
    )
    if "group_scale" in tensors:
        groups = GroupCalibration(
            tensors["group_scale"], {int(size): t for size, t in under("groups", tensors).items()}
        )
    names = fitted("names") if "names" in info else None
    return Rule(classes, test("novel"), test("foreign"), ancestors, groups, under("irrelevant", tensors), names)
