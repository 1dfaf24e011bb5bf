"""What is read out of a backbone beside its pooled output."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm

from finegrain.models.backbones.huggingface import Transformer
from finegrain.runtime.errors import InputError

_BLOCKS = 3


class Readouts(nn.Module):
    """Images to the chosen read-outs, end to end."""

    def __init__(self, net: Any, names: Sequence[str]) -> None:
        super().__init__()
        if not isinstance(net, Transformer) and not hasattr(net, "forward_intermediates"):
            raise InputError("this backbone gives its pooled output alone. Set model.readout to [class].")
        self.net, self.names = net, names

    def parts(self, images: Tensor) -> list[Tensor]:
        pooled, patches, blocks = (_of_transformers if isinstance(self.net, Transformer) else _of_timm)(
            self.net, images
        )
        # Unlike the last block's tokens, these have passed no final norm, and their size varies widely.
        blocks = [layer_norm(block.float(), block.shape[1:]) for block in blocks[-_BLOCKS - 1 : -1]]
        found = {"class": pooled.float(), "patches": patches.float(), "blocks": torch.cat(blocks, dim=1)}
        return [found[name] for name in self.names]

    def forward(self, images: Tensor) -> Tensor:
        return torch.cat(self.parts(images), dim=1)


def _of_transformers(net: Transformer, images: Tensor) -> tuple[Tensor, Tensor, list[Tensor]]:
    """A model with no class token gives the mean of a block's tokens in its place."""
    outputs = net.outputs(images, output_hidden_states=True)
    last = outputs.last_hidden_state.float()
    skipped = net.has_class_token + getattr(net.model.config, "num_register_tokens", 0) + (net.kind == "deit")
    patches = last.mean(dim=(2, 3)) if last.ndim == 4 else last[:, skipped:].mean(dim=1)
    return (
        net.pooled(outputs),
        patches,
        [net.summary(tokens.float()) for tokens in outputs.hidden_states[-_BLOCKS - 1 :]],
    )


def _of_timm(net: Any, images: Tensor) -> tuple[Tensor, Tensor, list[Tensor]]:
    if prefix := getattr(net, "num_prefix_tokens", 0):
        last, blocks = net.forward_intermediates(images, return_prefix_tokens=True)
        return net.forward_head(last), last[:, prefix:].mean(dim=1), [tokens[:, 0] for _, tokens in blocks]
    last, maps = net.forward_intermediates(images)
    means = [own.mean(dim=(2, 3)) for own in maps]
    return net.forward_head(last), means[-1], means
