"""Modules as ONNX graphs."""

import logging
import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn


def onnx_model(
    module: nn.Module, example: Tensor, name: str, outputs: Sequence[str], sizes: dict[int, Any] | None
) -> Any:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        options: dict[str, Any] = {"input_names": [name], "output_names": outputs, "dynamic_shapes": sizes and (sizes,)}
        program = torch.onnx.export(module.eval(), (example.contiguous(),), dynamo=True, verbose=False, **options)
    assert program is not None
    return program.model_proto


def onnx_session(model: str | bytes) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, torch.get_num_threads()
    options.add_session_config_entry("session.force_spinning_stop", "1")  # Idle threads would slow the decoding.
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
