"""A transformer's row of like blocks, which may be cut short."""

from typing import Any

from torch import nn

from finegrain.models.backbones.huggingface import Transformer
from finegrain.runtime.errors import InputError


def blocks_of(net: nn.Module) -> Any:
    """Empty for a network whose width changes from stage to stage."""
    if isinstance(net, Transformer):
        config = net.model.config
        count = None if hasattr(config, "depths") else getattr(config, "num_hidden_layers", None)
        rows = (module for module in net.modules() if isinstance(module, nn.ModuleList) and len(module) == count)
        return next(rows, [])
    return net.blocks if hasattr(net, "num_prefix_tokens") and hasattr(net, "blocks") else []


def cut(net: nn.Module, depth: int, name: str) -> None:
    """The layers after the blocks, such as a final norm, stay."""
    blocks = blocks_of(net)
    if depth > len(blocks):
        has = f"has {len(blocks)} blocks" if len(blocks) else "is no plain transformer, and cannot be cut"
        raise InputError(f"the backbone '{name}' {has}. Lower model.depth, or remove it.")
    del blocks[depth:]
    if isinstance(net, Transformer):
        net.model.config.num_hidden_layers = depth
