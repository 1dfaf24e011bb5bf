"""The whole detector as one ONNX graph."""

import copy
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from finegrain._util.errors import InputError, RunError, needs_extra
from finegrain._util.progress import log
from finegrain.data.decode import SQUEEZED
from finegrain.detector.detector import Detector
from finegrain.detector.rule import CROWDING
from finegrain.models.backbones.base import Backbone
from finegrain.models.backbones.int8 import HAS_GRAPH, quantised
from finegrain.models.encoder import Encoder
from finegrain.models.graphs import onnx_model, onnx_session
from finegrain.models.outputs import Outputs
from finegrain.scores.base import ModelScore

_OUTPUTS = ("verdict", "class_index", "depth", "novel_score", "foreign_score", "logits")


def as_in_a_graph(detector: Detector) -> Detector:
    """Copy it to the CPU, with fp32 for bf16: a graph has none, and must give the answers that `predict` gives."""
    network = copy.deepcopy(detector.encoder.network).cpu()
    for backbone in (module for module in network.modules() if isinstance(module, Backbone)):
        if backbone.settings.inference in ("bf16", "auto"):
            backbone.settings = backbone.settings.model_copy(update={"inference": "fp32"})
    return replace(detector, encoder=replace(detector.encoder, network=network))


class _Graph(nn.Module):
    def __init__(self, detector: Detector) -> None:
        super().__init__()
        self.network, self.rule = detector.encoder.network, detector.rule
        if (trunk := self.network.frozen_trunk()) and trunk.arithmetic == "int8":
            if not HAS_GRAPH:
                raise InputError("--onnx: a backbone in int8 needs torch 2.8 or later. Upgrade torch.")
            swaps = {id(member.net): quantised(member.net) for member in trunk.members}
            self.network = copy.deepcopy(self.network, swaps)
            self.network(detector.encoder.model.blank(1))  # Its position embeddings become constants.

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        outputs = self.network(images)
        exact, rule = outputs.double(), self.rule
        novel, foreign = (fitted.score.compute(exact, fitted.state) for fitted in (rule.novel, rule.foreign))
        novel = novel + rule.crowding.compute(exact.features) if rule.crowding else novel
        is_novel = rule.calibration.novel.rejects(rule.calibration.comparable(novel, exact.logits.argmax(dim=1)))
        return *rule.decide(exact, is_novel, foreign), novel, foreign, outputs.logits


class _Preparation(nn.Module):
    """Bytes of any size to the model's input, as the encoder makes it."""

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.model, self.banner = encoder.model, encoder.reading.banner

    def forward(self, pictures: Tensor) -> Tensor:
        model, values = self.model, pictures.double()
        # Pillow rounds after each axis, the width first.
        for axis, banner, product in ((1, 0, "nhwc,wx->nhxc"), (0, self.banner, "nhxc,hy->ncyx")):
            weights = _triangle(pictures.shape[1 + axis], banner, model.stored_size[axis])
            start = (model.stored_size[axis] - model.image_size[axis]) // 2
            values = torch.einsum(product, values, weights[:, start : start + model.image_size[axis]])
            values = (values + 0.5).floor().clamp(0, 255)
        return values.float() / 255


def _triangle(length: int, ignored: int, size: int) -> Tensor:
    """Pillow's antialiased bilinear filter as a matrix, which passes over the last `ignored` places."""
    places = torch.arange(length).double() + 0.5
    used = places.max() + 0.5 - ignored
    centres = (torch.arange(size).double() + 0.5) * (used / size)
    weights = (1 - (places.unsqueeze(1) - centres).abs() / (used / size).clamp_min(1)).clamp_min(0)
    weights = weights * (places < used).unsqueeze(1)
    return (weights / weights.sum(dim=0) * 2**22 + 0.5).floor() / 2**22


def write_onnx(detector: Detector, images: Path, pictures: Path) -> None:
    """Write the graphs, and check on noise that onnxruntime gives what the detector gives."""
    with needs_extra("onnx", "--onnx"):
        import onnx
        import onnxscript  # noqa: F401
    if isinstance(score := detector.rule.novel.score, ModelScore):
        raise InputError(f"--onnx: '{score.name}' needs gradients, which a graph lacks. Choose another with --novel.")
    encoder, rule = detector.encoder, detector.rule
    model, any_size = encoder.model, torch.export.Dim.DYNAMIC
    noise = np.random.default_rng(0).integers(256, size=(2, 301 + encoder.reading.banner, 403, 3), dtype=np.uint8)
    try:
        whole = onnx_model(_Graph(detector), model.blank(2), "images", _OUTPUTS, {0: any_size})
        onnx.save(whole, images)
        file, sample = images, model.blank(2).numpy()
        if model.framing != SQUEEZED:
            log.warning(
                "%s is left out, as a graph cannot pad or trim. Give %s pictures so prepared.",
                pictures.name,
                images.name,
            )
        elif not model.given_width:
            sizes = dict.fromkeys(range(3), any_size)
            before = onnx_model(_Preparation(encoder), torch.tensor(noise), "pictures", ["prepared"], sizes)
            onnx.save(_one_after_another(before, whole), pictures)
            file, sample = pictures, noise
        session = onnx_session(str(file))
        theirs = session.run(None, {session.get_inputs()[0].name: sample})
    except InputError:
        raise
    except Exception as error:  # The exporter and the runtime raise many kinds.
        reason = str(error).strip().partition("\n")[0][:300]
        raise RunError(f"This detector cannot be written as ONNX ({reason}). Export it without --onnx.") from error
    if file == images and not model.given_width:
        outputs = Outputs(
            {name: part.cpu() for name, part in detector.encoder.network.infer(torch.tensor(sample)).items()}
        )
    else:
        outputs = detector.judge(detector.read(sample)).outputs
    ours = rule.novel(outputs) + rule.with_crowding(outputs).get(CROWDING, 0), rule.foreign(outputs), outputs.logits
    for name, mine, other in zip(_OUTPUTS[3:], ours, theirs[3:], strict=True):
        slack = 100 if model.inference == "int8" else 1  # One value that rounds the other way moves all later ones.
        spread = float(rule.calibration.novel.calibration.std()) if name == "novel_score" else 0.0
        scale = max(float(mine.abs().max()), spread)
        if not torch.allclose(mine, torch.tensor(other), rtol=1e-2, atol=1e-3 * slack * scale):
            raise RunError(f"onnxruntime and torch disagree on {name}. Export this detector without --onnx.")


def _one_after_another(first: Any, second: Any) -> Any:
    from onnx.compose import add_prefix, merge_models

    first = add_prefix(first, "prepare/")
    first.graph.input[0].name = "pictures"
    for node in first.graph.node:
        node.input[:] = ["pictures" if name == "prepare/pictures" else name for name in node.input]
    return merge_models(first, second, [("prepare/prepared", "images")])
