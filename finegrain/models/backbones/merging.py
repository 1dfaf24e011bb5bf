"""DINOv2 on fewer and fewer tokens, after Bolya et al., 2023, arXiv:2210.09461.

In four blocks, the patches that matter least join the kept patch that is most like them. A patch matters if the class
token attends to it, and no patch that gets more attention is like it. Attention counts a merged patch as many.
"""

import re
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from finegrain.models.backbones.blocks import blocks_of

_KEPT = {3: 0.8, 5: 0.65, 7: 0.55, 9: 0.45}
"""By block, of twelve: the share of the patches that is left after it."""
_PROJECTIONS = ("q_proj|query", "k_proj|key", "v_proj|value", "o_proj|dense")


class MergingTransformer(nn.Module):
    """Images to the class token. It shares the weights of the network that it is given."""

    def __init__(self, net: Any) -> None:
        super().__init__()
        self.net, self.heads = net, net.model.config.num_attention_heads

    def forward(self, images: Tensor) -> Tensor:
        model, blocks = self.net.model, blocks_of(self.net)
        tokens = model.embeddings(images)
        sizes, patches = tokens.new_ones(tokens.shape[:2]), tokens.shape[1] - 1
        shares = {round(number * len(blocks) / 12): share for number, share in _KEPT.items()}
        for number, block in enumerate(blocks, start=1):
            asking = 1 if number == len(blocks) else tokens.shape[1]  # Only the class token is read in the end.
            change, attention, keys = self._attend(block, block.norm1(tokens), sizes, asking)
            tokens = tokens[:, :asking] + block.layer_scale1(change)
            if number in shares and asking > 1:
                tokens, sizes = _merged(tokens, sizes, attention, keys, max(1, round(shares[number] * patches)))
            tokens = tokens + block.layer_scale2(block.mlp(block.norm2(tokens)))
        return model.layernorm(tokens[:, 0])

    def _attend(self, block: Any, tokens: Tensor, sizes: Tensor, asking: int) -> tuple[Tensor, Tensor, Tensor]:
        """What attention adds to the first tokens; the class token's weights; and the keys."""
        layers = dict(block.attention.named_modules())  # Versions of transformers name them differently.
        query, key, value, output = (
            next(layer for name, layer in layers.items() if re.search(f"({names})$", name)) for names in _PROJECTIONS
        )
        keys = key(tokens)
        queries, keyed, values = (
            part.unflatten(2, (self.heads, -1)).transpose(1, 2)
            for part in (query(tokens[:, :asking] if asking == 1 else tokens), keys, value(tokens))
        )
        weights = ((queries * queries.shape[-1] ** -0.5) @ keyed.mT + sizes.log()[:, None, None]).softmax(dim=-1)
        return output((weights @ values).transpose(1, 2).flatten(2)), weights[:, :, 0].mean(dim=1), keys


def _merged(tokens: Tensor, sizes: Tensor, attention: Tensor, keys: Tensor, count: int) -> tuple[Tensor, Tensor]:
    patches, weights, attention, keys = tokens[:, 1:], sizes[:, 1:], attention[:, 1:], normalize(keys[:, 1:], dim=2)
    likeness = keys @ keys.mT
    redundancy = likeness.masked_fill(attention.unsqueeze(1) <= attention.unsqueeze(2), -1).amax(dim=2)
    kept = ((1 - redundancy) * attention).topk(count).indices
    # Each kept patch is most like itself, and so is its own home.
    homes = likeness.gather(2, kept.unsqueeze(1).expand(-1, len(likeness[0]), -1)).argmax(dim=2)
    members = (homes.unsqueeze(1) == torch.arange(count, device=homes.device).unsqueeze(1)) * weights.unsqueeze(1)
    totals = members.sum(dim=2).clamp_min(1e-6)
    merged = members @ patches / totals.unsqueeze(2)
    return torch.cat([tokens[:, :1], merged], dim=1), torch.cat([sizes[:, :1], totals], dim=1)
