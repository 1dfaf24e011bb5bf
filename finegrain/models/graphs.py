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


def without_idle_masks(model: Any) -> Any:
    """Attention is exported with a mask that hides nothing, and a guard for rows that a mask hides in full."""
    from onnx.numpy_helper import to_array
    from onnxscript.optimizer import remove_unused_nodes

    constants = {tensor.name: tensor for tensor in model.graph.initializer}
    makers = {name: node for node in model.graph.node for name in node.output}

    def made_by(name: str, operator: str) -> Any:
        return makers[name] if name in makers and makers[name].op_type == operator else None

    def is_zero(name: str) -> bool:
        if choice := made_by(name, "Where"):
            shown, added = choice.input[:2]
            return shown in constants and to_array(constants[shown]).all() and is_zero(added)
        return name in constants and not to_array(constants[name]).any()

    for node in model.graph.node:
        if node.op_type == "Softmax" and (masking := made_by(node.input[0], "Add")) and is_zero(masking.input[1]):
            node.input[0] = masking.input[0]
        is_guard = node.op_type == "Where" and made_by(node.input[0], "IsNaN")
        if is_guard and (softmax := made_by(node.input[2], "Softmax")) and not made_by(softmax.input[0], "Add"):
            node.op_type = "Identity"
            del node.input[:2]
    remove_unused_nodes(model)
    return model


def onnx_session(model: str | bytes, threads: int | None = None) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, threads or torch.get_num_threads()
    options.add_session_config_entry("session.force_spinning_stop", "1")  # Idle threads would slow the decoding.
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
