"""The exported detector: a folder that needs neither its run nor any training image."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from finegrain.compute.tensor_files import load_tensors, prefixed, save_tensors, under
from finegrain.detector.rule import Rule, Test
from finegrain.files.folders import read_info, write_info
from finegrain.files.pictures import decode
from finegrain.images.batches import as_input
from finegrain.images.store import centre_crop
from finegrain.methods import METHODS
from finegrain.methods.base import Method
from finegrain.methods.saving import load_network, save_network
from finegrain.models.network import Network
from finegrain.models.outputs import Outputs
from finegrain.models.settings import ModelSettings
from finegrain.runtime.errors import InputError
from finegrain.scores import SCORES
from finegrain.scores.fitted import Fitted


@dataclass(frozen=True)
class Detector:
    network: Network
    model: ModelSettings
    method: Method
    rule: Rule
    banner: int
    """Rows at the foot of each picture that the training source cut off."""

    def pixels(self, content: bytes, banner: int | None = None) -> NDArray[np.uint8]:
        picture = decode(content, self.model.stored_size, banner=self.banner if banner is None else banner)
        return centre_crop(picture, self.model.image_size)

    def judge(self, pictures: Sequence[NDArray[np.uint8]]) -> pd.DataFrame:
        images = as_input(np.stack(pictures), self.network.device)
        with torch.no_grad():
            outputs = Outputs({name: tensor.cpu() for name, tensor in self.network(images).items()})
        scores = (self.rule.novel.fitted, self.rule.foreign.fitted)
        return self.rule.table(
            outputs.logits, *(score(score.inputs(self.network, images) or outputs) for score in scores)
        )

    def save(self, folder: Path, about: dict[str, Any]) -> None:
        tensors, tests = {"doubts": self.rule.doubts}, {}
        for role, test in (("novel", self.rule.novel), ("foreign", self.rule.foreign)):
            tensors |= prefixed(f"{role}.state", test.fitted.state) | {f"{role}.calibration": test.calibration}
            tests[role] = {"score": test.fitted.score.dump("tune"), "threshold": test.threshold.item()}
        save_network(folder, self.network)
        save_tensors(folder / "scores.safetensors", tensors)
        settings = {"model": self.model.dump(), "method": self.method.dump(), "banner": self.banner}
        write_info(folder, "detector", about | settings | tests | {"classes": self.rule.classes})

    @staticmethod
    def load(folder: Path) -> "Detector":
        info, (tensors, _) = read_info(folder, "detector"), load_tensors(folder / "scores.safetensors")

        def test(role: str) -> Test:
            fitted = Fitted(SCORES.parse(info[role]["score"]), under(f"{role}.state", tensors))
            return Test(
                fitted, torch.tensor(info[role]["threshold"], dtype=torch.float64), tensors[f"{role}.calibration"]
            )

        try:
            model, method = ModelSettings.model_validate(info["model"]), METHODS.parse(info["method"])
            rule = Rule(list(map(tuple, info["classes"])), test("novel"), test("foreign"), tensors["doubts"])
            banner = int(info["banner"])
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"{folder / 'detector.json'}: cannot be used ({error}). If it names a method or score of your own, "
                "register that first; otherwise export the run again."
            ) from error
        return Detector(load_network(folder, model, method, rule.classes), model, method, rule, banner)
