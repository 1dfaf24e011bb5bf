"""Reading features from a backbone's blocks, and cutting it off after one."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm

from finegrain._util.errors import InputError
from finegrain.models.backbones.huggingface import Transformer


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


_BLOCKS = 3
_EARLY = 2 / 3


class _Block(NamedTuple):
    summary: Tensor
    """Its class token, or else the mean of its tokens."""
    patches: Tensor


def has_readouts(net: nn.Module) -> bool:
    return isinstance(net, Transformer) or hasattr(net, "forward_intermediates")


class Readouts(nn.Module):
    """Images to the chosen read-outs, end to end."""

    def __init__(self, net: Any, names: Sequence[str]) -> None:
        super().__init__()
        if not has_readouts(net):
            raise InputError("this backbone gives its pooled output alone. Set model.readout to [class].")
        self.net, self.names = net, names

    def parts(self, images: Tensor) -> list[Tensor]:
        read = _of_transformers if isinstance(self.net, Transformer) else _of_timm
        pooled, patches, blocks = read(self.net, images)
        embeddings = int(isinstance(self.net, Transformer))  # transformers lists them before the first block.
        early = blocks[embeddings + round(_EARLY * (len(blocks) - embeddings)) - 1]
        readers = {
            "class": pooled.float,
            "patches": lambda: patches.float().mean(dim=1),
            "spread": lambda: (patches.float().var(dim=1, correction=0) + 1e-8).sqrt(),
            "blocks": lambda: torch.cat([_normed(block.summary) for block in blocks[-_BLOCKS - 1 : -1]], dim=1),
            "early_class": lambda: _normed(early.summary),
            "early_patches": lambda: _normed(early.patches).mean(dim=1),
        }
        return [readers[name]() for name in self.names]

    def forward(self, images: Tensor) -> Tensor:
        return torch.cat(self.parts(images), dim=1)


def _normed(tokens: Tensor) -> Tensor:
    """Unlike the last block's tokens, earlier ones have passed no final norm, and their size varies widely."""
    return layer_norm(tokens.float(), tokens.shape[-1:])


def _of_transformers(net: Transformer, images: Tensor) -> tuple[Tensor, Tensor, list[_Block]]:
    """The pooled output, the last patches, and the tokens of the embedding and of each block."""
    outputs = net.outputs(images, output_hidden_states=True)
    skipped = net.has_class_token + getattr(net.model.config, "num_register_tokens", 0) + (net.kind == "deit")

    def patches_of(tokens: Tensor) -> Tensor:
        return tokens.flatten(2).mT if tokens.ndim == 4 else tokens[:, skipped:]

    blocks = [_Block(net.summary(tokens.float()), patches_of(tokens)) for tokens in outputs.hidden_states]
    return net.pooled(outputs), patches_of(outputs.last_hidden_state), blocks


def _of_timm(net: Any, images: Tensor) -> tuple[Tensor, Tensor, list[_Block]]:
    if prefix := getattr(net, "num_prefix_tokens", 0):
        last, outputs = net.forward_intermediates(images, return_prefix_tokens=True)
        blocks = [_Block(tokens[:, 0], grid.flatten(2).mT) for grid, tokens in outputs]
        return net.forward_head(last), last[:, prefix:], blocks
    last, maps = net.forward_intermediates(images)
    blocks = [_Block(stage.mean(dim=(2, 3)), stage.flatten(2).mT) for stage in maps]
    return net.forward_head(last), blocks[-1].patches, blocks
