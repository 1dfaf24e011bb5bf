"""The text half of a backbone that was trained on captions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from finegrain._util.cache import cached_rows
from finegrain._util.errors import InputError, install_command
from finegrain._util.hashing import digest
from finegrain._util.paths import cache_folder
from finegrain.models.backbones import huggingface
from finegrain.models.backbones.base import Backbone
from finegrain.models.backbones.side_by_side import SideBySide

_KINDS = ("siglip", "siglip2", "clip")


@dataclass(frozen=True)
class TextTower:
    name: str
    place: slice
    """Where the backbone's pooled output lies among the features."""
    centre: Tensor
    scale: Tensor
    """The features are (output - centre) * scale."""

    @staticmethod
    def of(backbone: Backbone | None) -> "TextTower | None":
        start = 0
        for member in backbone.members if backbone else ():
            readout = member.settings.readout
            if getattr(member.net, "kind", "") in _KINDS and "class" in readout:
                start += sum(member.widths[: readout.index("class")])
                width = member.widths[readout.index("class")]
                place, name = slice(start, start + width), member.settings.names[0].removeprefix("hf:")
                if not isinstance(backbone, SideBySide):
                    return TextTower(name, place, torch.zeros(width).double(), torch.ones(width).double())
                return TextTower(name, place, *(t[place].cpu().double() for t in (backbone.centre, backbone.scale)))
            start += member.width
        return None

    def embed(self, prompts: Sequence[str]) -> tuple[Tensor, Tensor, Tensor]:
        """Each prompt's unit vector times the model's scale, and W and b such that an image's is features W + b."""
        try:
            files = huggingface.files_digest(self.name, with_weights=True)
            # All of these learnt from lower case, though SigLIP 2's tokenizer leaves the case as it is.
            texts, projection = _embedded(self.name, files, tuple(prompt.lower() for prompt in prompts))
        except (OSError, ValueError, ImportError) as error:
            raise InputError(
                f"The text tower of 'hf:{self.name}' cannot be loaded ({str(error).strip().partition(chr(10))[0]}). "
                f"Check the network, and run: {install_command('transformers')}"
            ) from error
        undo = torch.where(self.scale > 0, 1 / self.scale, 0)
        return texts, undo.unsqueeze(1) * projection, self.centre @ projection


@lru_cache(maxsize=4)
@torch.no_grad()
def _embedded(name: str, files: str, prompts: tuple[str, ...]) -> tuple[Tensor, Tensor]:
    transformers = huggingface.library()
    options = {"use_safetensors": True, "trust_remote_code": False, **huggingface.AS_STORED}
    model = transformers.AutoModel.from_pretrained(name, **options).eval()
    is_clip = model.config.model_type == "clip"
    projection = model.visual_projection.weight.T if is_clip else torch.eye(model.config.vision_config.hidden_size)

    def compute(positions: list[int]) -> Iterator[Any]:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        length = model.config.text_config.max_position_embeddings  # SigLIP reads its last position, padded or not.
        for part in torch.tensor(positions).split(32):
            texts = [prompts[position] for position in part]
            tokens = tokenizer(texts, padding="max_length", max_length=length, truncation=True, return_tensors="pt")
            pooled = model.text_model(input_ids=tokens["input_ids"]).pooler_output
            yield from normalize(model.text_projection(pooled) if is_clip else pooled).numpy()

    keys, folder = list(map(digest, prompts)), cache_folder("features") / f"{files}-text"
    rows = cached_rows(folder, keys, (projection.shape[1],), np.float32, compute, "Embedding names")
    return torch.tensor(rows.take(range(len(keys)))).double() * model.logit_scale.exp(), projection.double()
