"""Vision models from transformers, as `hf:` backbones."""

import copy
import inspect
import json
import math
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from safetensors.torch import load_file
from torch import Tensor, nn

from finegrain._util.errors import InputError, listed, needs_extra
from finegrain._util.hashing import digest, file_digest
from finegrain.data.decode import Size

_CLASS_TOKENS = ("cls_token", "class_embedding")
AS_STORED: dict[str, Any] = {"torch_dtype": torch.float32, "use_kernels": False}
"""transformers 5 would round the weights to their configuration's type, and swap layers for code from the Hub."""
_OURS = "finegrain"
"""The key of a stored configuration under which our own choices are."""


class Transformer(nn.Module):
    """Images to one feature vector each: the class token, or the pooled map of a model that has none."""

    def __init__(self, model: Any, config: dict[str, Any]) -> None:
        super().__init__()
        self.model, self.config = getattr(model, "vision_model", model), config
        self.arguments = set(inspect.signature(self.model.forward).parameters)
        self.kind: str = config["model_type"]
        self.has_class_token = any(name.endswith(_CLASS_TOKENS) for name, _ in self.model.named_parameters())
        if hasattr(self.model.config, "mask_ratio"):
            self.model.config.mask_ratio = 0.0
        # The classification checkpoints of these two leave their pooler untrained.
        if self.kind in ("vit", "deit") or not config.get(_OURS, {}).get("has_pooler", True):
            self.model.pooler = None

    def outputs(self, images: Tensor, **options: Any) -> Any:
        if self.config.get(_OURS, {}).get("is_bgr"):
            images = images.flip(1)
        if "interpolate_pos_encoding" in self.arguments:
            options["interpolate_pos_encoding"] = True
        if "noise" in self.arguments:  # A masked autoencoder would shuffle its patches at random.
            patches = math.prod(side // self.model.config.patch_size for side in images.shape[-2:])
            options["noise"] = torch.arange(patches, device=images.device).float().expand(images.shape[0], -1)
        if "spatial_shapes" in self.arguments:
            return self._of_patches(images, options)
        return self.model(pixel_values=images, **options)

    def _of_patches(self, images: Tensor, options: dict[str, Any]) -> Any:
        """SigLIP 2's NaFlex takes the patches already cut, with the shape of their grid."""
        side = self.model.config.patch_size
        grid = images.unfold(2, side, side).unfold(3, side, side).permute(0, 2, 3, 4, 5, 1)
        patches, shapes = grid.flatten(3).flatten(1, 2), torch.tensor([grid.shape[1:3]] * len(images))
        mask = "pixel_attention_mask" if "pixel_attention_mask" in self.arguments else "attention_mask"
        return self.model(pixel_values=patches, spatial_shapes=shapes, **{mask: None}, **options)

    def pooled(self, outputs: Any) -> Tensor:
        pooled: Tensor | None = getattr(outputs, "pooler_output", None)
        return self.summary(outputs.last_hidden_state) if pooled is None else pooled.flatten(1)

    def summary(self, tokens: Tensor) -> Tensor:
        if tokens.ndim == 4:
            return tokens.mean(dim=(2, 3))
        return tokens[:, 0] if self.has_class_token else tokens.mean(dim=1)

    def forward(self, images: Tensor) -> Tensor:
        return self.pooled(self.outputs(images))

    def to_checkpoint(self) -> dict[str, Tensor]:
        """The weights as the Hub has them. Every version of transformers loads that form, whatever it renames."""
        if not hasattr(self.model, "save_pretrained"):
            return self.model.state_dict()
        with tempfile.TemporaryDirectory() as folder:
            self.model.save_pretrained(folder, state_dict={n: t.cpu() for n, t in self.model.state_dict().items()})
            parts = [load_file(path) for path in Path(folder).glob("*.safetensors")]
            return {name.removeprefix("vision_model."): t.clone() for part in parts for name, t in part.items()}

    def from_checkpoint(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        """Stored weights under the names that this version gives them."""
        expected = self.model.state_dict().keys()
        if tensors.keys() == expected:
            return tensors
        options = {"config": self.model.config, "state_dict": dict(tensors), "output_loading_info": True}
        loaded, info = self.model.from_pretrained(None, **options, **AS_STORED)
        return {
            name: t for name, t in loaded.state_dict().items() if name in expected and name not in info["missing_keys"]
        }


def library() -> Any:
    with needs_extra("transformers", "An `hf:` backbone"):
        import transformers
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers


def from_hub(name: str, pretrained: bool, size: Size) -> tuple[Transformer, dict[str, Any]]:
    """The model, and the mean and standard deviation that it expects of its input."""
    transformers, missing = library(), []
    if pretrained:
        options = {"use_safetensors": True, "trust_remote_code": False, "output_loading_info": True}
        model, info = transformers.AutoModel.from_pretrained(name, **options, **AS_STORED)
        missing = list(info["missing_keys"])
    else:
        model = transformers.AutoModel.from_config(
            transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        )
    statistics, is_bgr = _preprocessing(name)
    config = json.loads(model.config.to_json_string(use_diff=False))
    config.pop("_name_or_path", None)
    config[_OURS] = {"is_bgr": is_bgr, "has_pooler": not any(key.startswith("pooler.") for key in missing)}
    weights = {key: tensor for key, tensor in model.float().state_dict().items() if key in missing}
    net = Transformer(model, config)
    if weights and _depends_on(net, weights, size):
        raise InputError(
            f"the backbone 'hf:{name}' has no weights for {listed(sorted(missing), 3)}, which would stay random. "
            "Save it again with `save_pretrained`, or set model.pretrained to false."
        )
    return net, statistics


@torch.no_grad()
def _depends_on(net: Transformer, weights: dict[str, Tensor], size: Size) -> bool:
    """A checkpoint may lack what the features never pass through, such as a mask token. Those end as zeros."""
    floats = [tensor for tensor in weights.values() if tensor.is_floating_point()]
    for tensor in floats:
        tensor.fill_(math.nan)
    features = net.eval()(torch.zeros(1, 3, *size))
    for tensor in floats:
        tensor.zero_()
    return not features.isfinite().all()


def _preprocessing(name: str) -> tuple[dict[str, Any], bool]:
    """Found by showing plain colours to the model's own processor: the statistics, and whether it wants BGR."""
    processor = library().AutoImageProcessor.from_pretrained(name, trust_remote_code=False)

    def seen(*colour: int) -> Any:
        pixels = np.asarray(processor(images=Image.new("RGB", (256, 256), colour))["pixel_values"][0], np.float64)
        if pixels.ndim == 2:  # Patches, each with its pixels' colours side by side.
            return pixels[0, :3]
        return pixels[:, pixels.shape[1] // 4, pixels.shape[2] // 4]

    black, red, white = seen(0, 0, 0), seen(255, 0, 0), seen(255, 255, 255)
    is_bgr = bool(np.abs(red - black).argmax() == 2)
    std = 1 / (white - black)
    mean, std = ([float(f"{value:.6g}") for value in part[:: -1 if is_bgr else 1]] for part in (-black * std, std))
    return {"mean": mean, "std": std}, is_bgr


def from_config(stored: dict[str, Any]) -> Transformer:
    transformers = library()
    config = transformers.CONFIG_MAPPING[stored["model_type"]].from_dict(
        copy.deepcopy({key: value for key, value in stored.items() if key != _OURS})
    )
    if stored["model_type"] in (
        "clip",
        "siglip",
        "siglip2",
    ):  # Their text towers would take seconds to build, for nothing.
        config = config.vision_config
    return Transformer(transformers.AutoModel.from_config(config).float(), stored)


def files_digest(name: str, with_weights: bool) -> str:
    """Of the files that a model is made from, which may change under one name."""
    folder = Path(library().utils.cached_file(name, "config.json")).parent
    processor = next(iter(sorted(folder.glob("p*rocessor_config.json"))), None)
    weights = sorted(folder.glob("*.safetensors")) if with_weights else []
    files = [folder / "config.json", *filter(None, [processor]), *weights]
    return digest(list(map(file_digest, files)))
