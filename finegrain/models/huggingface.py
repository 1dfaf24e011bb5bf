"""Vision models from transformers, as `hf:` backbones."""

import inspect
import json
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from finegrain.files.errors import needs_extra


class Transformer(nn.Module):
    """Images to one feature vector each: the class token, or the pooled map of a model that has none."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = getattr(model, "vision_model", model)
        self.config: dict[str, Any] = json.loads(model.config.to_json_string(use_diff=False))
        self.config.pop("_name_or_path", None)
        interpolates = "interpolate_pos_encoding" in inspect.signature(self.model.forward).parameters
        self.options = {"interpolate_pos_encoding": True} if interpolates else {}
        self.has_class_token = any(name.endswith("cls_token") for name, _ in self.model.named_parameters())
        if (
            self.has_class_token
            and getattr(self.model, "pooler", None)
            and self.config["model_type"] in ("vit", "deit")
        ):
            self.model.pooler = None  # Classification checkpoints leave it untrained.

    def forward(self, images: Tensor) -> Tensor:
        outputs = self.model(pixel_values=images, **self.options)
        pooled: Tensor | None = getattr(outputs, "pooler_output", None)
        if pooled is not None:
            return pooled.flatten(1)
        tokens: Tensor = outputs.last_hidden_state
        if tokens.ndim == 4:
            return tokens.mean(dim=(2, 3))
        return tokens[:, 0] if self.has_class_token else tokens.mean(dim=1)


def _transformers() -> Any:
    with needs_extra("transformers", "An `hf:` backbone"):
        import transformers
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers


def from_hub(name: str, pretrained: bool) -> tuple[Transformer, dict[str, Any]]:
    """The model, and the mean and standard deviation that it expects of its input."""
    library = _transformers()
    if pretrained:
        model = library.AutoModel.from_pretrained(name, use_safetensors=True, trust_remote_code=False)
    else:
        model = library.AutoModel.from_config(library.AutoConfig.from_pretrained(name, trust_remote_code=False))
    processor = json.loads(Path(library.utils.cached_file(name, "preprocessor_config.json")).read_text())
    normalises = processor.get("do_normalize", True) and "image_mean" in processor
    statistics = (
        {"mean": processor["image_mean"], "std": processor["image_std"]} if normalises else {"mean": 0, "std": 1}
    )
    return Transformer(model.float()), statistics


def from_config(config: dict[str, Any]) -> Transformer:
    library = _transformers()
    return Transformer(
        library.AutoModel.from_config(library.CONFIG_MAPPING[config["model_type"]].from_dict(config)).float()
    )
