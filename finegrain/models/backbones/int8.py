"""A backbone whose linear layers multiply 8-bit integers. Each token has its own scale, so no image affects another."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor, nn

from finegrain._util.hashing import digest
from finegrain._util.io import atomic_path
from finegrain._util.locks import locked
from finegrain._util.paths import cache_folder
from finegrain._util.progress import log
from finegrain.models.backbones.engines import Engine, fixed_copy, in_even_batches
from finegrain.models.graphs import onnx_model, onnx_session, without_idle_masks

HAS_GRAPH = hasattr(torch.onnx, "ops")
"""Whether this torch can write the integer product into an ONNX graph, as 2.8 and later can."""
_GRAPH_REVISION = 2
_WEIGHT_STEPS = 63
"""With 127, a CPU that lacks VNNI would overflow its sums, and so give other features."""


class Int8Linear(nn.Module):
    steps: Tensor
    scales: Tensor

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        weight = layer.weight.detach().float()
        self.register_buffer("scales", weight.abs().amax(dim=1).clamp_min(1e-20) / _WEIGHT_STEPS)
        self.register_buffer("steps", (weight.T / self.scales).round().to(torch.int8).contiguous())
        self.weight, self.bias = layer.weight, layer.bias  # Some models read a layer's weight for themselves.

    def forward(self, values: Tensor) -> Tensor:
        rows = values.flatten(0, -2)
        scale = torch.maximum(rows.amax(dim=1, keepdim=True), -rows.amin(dim=1, keepdim=True)).clamp_min(1e-20) / 127
        result = self._scaled_product(rows, scale) * scale
        return (result if self.bias is None else result + self.bias).view(*values.shape[:-1], len(self.scales))

    def _scaled_product(self, rows: Tensor, scale: Tensor) -> Tensor:
        return self._product(rows / scale) * self.scales

    def _product(self, rows: Tensor) -> Tensor:
        if HAS_GRAPH and torch.onnx.is_in_onnx_export():
            zero, operator = torch.tensor(128, dtype=torch.uint8), torch.onnx.ops.symbolic
            rounded = operator("QuantizeLinear", (rows, torch.tensor(1.0), zero), dtype=torch.uint8, shape=rows.shape)
            shape = rows.shape[0], len(self.scales)
            return operator("MatMulInteger", (rounded, self.steps, zero), dtype=torch.int32, shape=shape).float()
        if rows.is_cpu and torch.cpu._is_vnni_supported():
            return torch._int_mm(rows.round_().to(torch.int8), self.steps)
        return rows.round_() @ self.steps.float()  # The same whole numbers, at the speed of fp32.


class _FusedInt8Linear(Int8Linear):
    """The same numbers in fewer steps, with an operator that only onnxruntime has."""

    def _scaled_product(self, rows: Tensor, scale: Tensor) -> Tensor:
        if not torch.onnx.is_in_onnx_export():
            return super()._scaled_product(rows, scale)
        zero, operator = torch.tensor(128, dtype=torch.uint8), torch.onnx.ops.symbolic
        per_row = rows, scale.flatten(), zero.expand(len(rows))
        rounded = operator("QuantizeLinear", per_row, {"axis": 0}, dtype=torch.uint8, shape=rows.shape)
        parts, shape = (rounded, self.steps, torch.tensor(1.0), self.scales, zero), (len(rows), len(self.scales))
        return operator("com.microsoft::MatMulIntegerToFloat", parts, dtype=torch.float32, shape=shape, version=1)


def quantised(net: nn.Module, kind: type[Int8Linear] = Int8Linear) -> nn.Module:
    twin = fixed_copy(net)
    for parent in list(twin.modules()):
        for name, layer in parent.named_children():
            if type(layer) is nn.Linear:
                setattr(parent, name, kind(layer))
    return twin


def int8_engine(net: nn.Module, example: Tensor, key: str) -> Engine:
    """onnxruntime is the fastest on a CPU. Without it, torch does the same sums."""
    if not (example.is_cpu and HAS_GRAPH and find_spec("onnxruntime") and find_spec("onnxscript")):
        return in_even_batches(quantised(net))
    file = cache_folder("engines") / f"{digest(key, example.shape, _GRAPH_REVISION)}.onnx"
    with locked(file):
        if not file.is_file():
            log.info("Compiling the backbone for int8, once")
            (twin := quantised(net, _FusedInt8Linear))(example)
            graph = without_idle_masks(onnx_model(twin, example, "images", ["features"], None))
            with atomic_path(file) as scratch:
                scratch.write_bytes(graph.SerializeToString())
        return _one_image_per_core(str(file), torch.get_num_threads())


def _one_image_per_core(file: str, cores: int) -> Engine:
    """Cores that share an image wait for each other at every step, so they share only one that comes alone.

    Each way needs its own copy of the weights, which is loaded when that way is first taken.
    """
    session_of = cache(partial(onnx_session, file))

    def features(session: Any, image: Tensor) -> Tensor:
        return torch.from_numpy(session.run(None, {"images": image[None].contiguous().numpy()})[0])

    def run(images: Tensor) -> Tensor:
        if len(images) == 1:
            return features(session_of(cores), images[0])
        with ThreadPoolExecutor(cores) as pool:
            return torch.cat(list(pool.map(partial(features, session_of(1)), images)))

    return run
