"""What is read out of a backbone beside its pooled output."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm

from finegrain.models.backbones.huggingface import Transformer
from finegrain.runtime.errors import InputError

_BLOCKS = 3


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
        pooled, patches, blocks = (_of_transformers if isinstance(self.net, Transformer) else _of_timm)(
            self.net, images
        )
        # Unlike the last block's tokens, these have passed no final norm, and their size varies widely.
        blocks = [layer_norm(block.float(), block.shape[1:]) for block in blocks[-_BLOCKS - 1 : -1]]
        readers = {
            "class": pooled.float,
            "patches": lambda: patches.float().mean(dim=1),
            "spread": lambda: (patches.float().var(dim=1, correction=0) + 1e-8).sqrt(),
            "blocks": lambda: torch.cat(blocks, dim=1),
        }
        return [readers[name]() for name in self.names]

    def forward(self, images: Tensor) -> Tensor:
        return torch.cat(self.parts(images), dim=1)


def _of_transformers(net: Transformer, images: Tensor) -> tuple[Tensor, Tensor, list[Tensor]]:
    """The pooled output, the last patches, and each block's class token, or else the mean of its tokens."""
    outputs = net.outputs(images, output_hidden_states=True)
    last = outputs.last_hidden_state.float()
    skipped = net.has_class_token + getattr(net.model.config, "num_register_tokens", 0) + (net.kind == "deit")
    patches = last.flatten(2).mT if last.ndim == 4 else last[:, skipped:]
    return (
        net.pooled(outputs),
        patches,
        [net.summary(tokens.float()) for tokens in outputs.hidden_states[-_BLOCKS - 1 :]],
    )


def _of_timm(net: Any, images: Tensor) -> tuple[Tensor, Tensor, list[Tensor]]:
    if prefix := getattr(net, "num_prefix_tokens", 0):
        last, blocks = net.forward_intermediates(images, return_prefix_tokens=True)
        return net.forward_head(last), last[:, prefix:], [tokens[:, 0] for _, tokens in blocks]
    last, maps = net.forward_intermediates(images)
    return net.forward_head(last), maps[-1].flatten(2).mT, [stage.mean(dim=(2, 3)) for stage in maps]
