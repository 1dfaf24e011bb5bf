"""The whole detector as one ONNX graph."""

import logging
import warnings
from pathlib import Path

import torch
from torch import Tensor, nn

from finegrain.detector.bundle import Detector
from finegrain.runtime.errors import InputError, RunError, needs_extra
from finegrain.scores.base import ModelScore
from finegrain.scores.hierarchical import node_numbers

_OUTPUTS = ("verdict", "class_index", "depth", "novel_score", "foreign_score", "logits")


class _Graph(nn.Module):
    def __init__(self, detector: Detector) -> None:
        super().__init__()
        self.network, self.rule = detector.network.cpu(), detector.rule
        self.nodes = node_numbers(self.rule.classes)

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        outputs = self.network(images)
        tests = (self.rule.novel.fitted, self.rule.foreign.fitted)
        novel, foreign = (test.score.compute(outputs.double(), test.state) for test in tests)
        verdict, depth = self.rule.decide(outputs.logits, novel, foreign, self.nodes)
        return verdict, outputs.logits.argmax(dim=1), depth, novel, foreign, outputs.logits


def write_onnx(detector: Detector, path: Path, sample: Tensor) -> None:
    """Export, and check on the `sample` images that onnxruntime gives what torch gives."""
    with needs_extra("onnx", "--onnx"):
        import onnxruntime
        import onnxscript  # noqa: F401
    if isinstance(score := detector.rule.novel.fitted.score, ModelScore):
        raise InputError(f"--onnx: '{score.name}' needs gradients, which a graph lacks. Choose another with --novel.")
    graph = _Graph(detector).eval()
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            batch = ({0: torch.export.Dim.DYNAMIC},)
            names = {"input_names": ["images"], "output_names": _OUTPUTS}
            example = torch.zeros(2, *sample.shape[1:])
            program = torch.onnx.export(graph, (example,), dynamo=True, dynamic_shapes=batch, verbose=False, **names)  # type: ignore[arg-type]
            assert program is not None
            program.save(path)
            options = onnxruntime.SessionOptions()
            options.log_severity_level = 3
            session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
            theirs, ours = session.run(None, {"images": sample.contiguous().numpy()}), graph(sample)
    except Exception as error:  # The exporter and the runtime raise many kinds.
        reason = str(error).strip().partition("\n")[0][:300]
        raise RunError(f"This detector cannot be written as ONNX ({reason}). Export it without --onnx.") from error
    for name, mine, other in zip(_OUTPUTS[3:], ours[3:], theirs[3:], strict=True):
        if not torch.allclose(mine, torch.tensor(other), rtol=1e-2, atol=1e-3 * float(mine.abs().max())):
            raise RunError(f"onnxruntime and torch disagree on {name}. Export this detector without --onnx.")
