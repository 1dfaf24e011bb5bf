"""timm's and open_clip's models by `hf-hub:REPOSITORY` or `local-dir:FOLDER`, as those libraries name them."""

import json
from pathlib import Path
from typing import Any

import timm
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError
from safetensors.torch import load_file
from torch import Tensor, nn

from finegrain._util.errors import InputError, needs_extra
from finegrain.data.decode import Size

PREFIXES = ("hf-hub:", "hf_hub:", "local-dir:", "open_clip:")
DESCRIPTION = "finegrain_description"
"""The attribute under which such a network keeps what builds it again."""
_OPEN_CLIP = "open_clip_config.json"


class ImageTower(nn.Module):
    """open_clip's, with its pooled output alone."""

    def __init__(self, visual: nn.Module) -> None:
        super().__init__()
        self.visual = visual

    def forward(self, images: Tensor) -> Tensor:
        return self.visual(images)


def from_repository(
    name: str, pretrained: bool, size: Size, stored: dict[str, Any] | None
) -> tuple[nn.Module, dict[str, Any]]:
    """The network, and the mean and standard deviation that it expects. A `stored` description needs no files."""
    description, weights = stored or _description(name), None
    is_open_clip = "model_cfg" in description
    if pretrained:
        file_name = "open_clip_model.safetensors" if is_open_clip else "model.safetensors"
        if (weights := _file(name, file_name, is_needed=True)) is None:
            raise InputError(
                f"the backbone '{name}' has no {file_name}, and finegrain loads no pickles. Save its weights under "
                "that name in a folder beside its configuration, and write local-dir:FOLDER."
            )
    net, statistics = (_open_clip if is_open_clip else _timm)(description, weights, size)
    setattr(net, DESCRIPTION, description)
    return net, {key: statistics[key] for key in ("mean", "std") if key in statistics}


def _file(name: str, file_name: str, is_needed: bool = False) -> Path | None:
    name = name.removeprefix("open_clip:")
    kind, _, place = name.partition(":") if name.startswith(PREFIXES) else ("hf-hub", "", name)
    if kind == "local-dir":
        return path if (path := Path(place).expanduser() / file_name).is_file() else None
    repository, _, revision = place.partition("@")
    try:
        return Path(hf_hub_download(repository, file_name, revision=revision or None))
    except EntryNotFoundError as error:
        if is_needed and isinstance(error, LocalEntryNotFoundError):
            raise InputError(
                f"the backbone '{name}' cannot be downloaded, and its {file_name} is not in the cache. Check the "
                "network, and that $HF_HUB_OFFLINE is not set."
            ) from error
        return None


def _description(name: str) -> dict[str, Any]:
    if not name.startswith("open_clip:") and (file := _file(name, "config.json")):
        config = json.loads(file.read_bytes())
        if "architecture" in config:
            usual = config.get("pretrained_cfg", config) | {"num_classes": config.get("num_classes", 0)}
            kept = {key: usual[key] for key in ("mean", "std", "num_classes", "fixed_input_size") if key in usual}
            return {"architecture": config["architecture"], "model_args": config.get("model_args", {}), **kept}
    if file := _file(name, _OPEN_CLIP):
        return json.loads(file.read_bytes())
    raise InputError(
        f"the backbone '{name}' has neither timm's config.json nor {_OPEN_CLIP}. Check its name and the network. For "
        "a model of transformers, write hf:REPOSITORY."
    )


def _timm(description: dict[str, Any], weights: Path | None, size: Size) -> tuple[nn.Module, dict[str, Any]]:
    arguments = description["model_args"] | ({"img_size": size} if description.get("fixed_input_size") else {})
    overlay = {"file": str(weights), "num_classes": description["num_classes"], "custom_load": False}
    options = {"pretrained": True, "pretrained_cfg_overlay": overlay} if weights else {}
    return timm.create_model(description["architecture"], **arguments | options | {"num_classes": 0}), description


def _open_clip(description: dict[str, Any], weights: Path | None, size: Size) -> tuple[nn.Module, dict[str, Any]]:
    with needs_extra("open-clip", "An open_clip backbone"):
        import open_clip
        from open_clip.model import resize_pos_embed
    config = description["model_cfg"]
    vision = dict(config["vision_cfg"])
    if "timm_model_name" in vision:
        vision["timm_model_pretrained"] = False
    elif isinstance(vision.get("layers", 12), int):  # A transformer, whose positions can be resampled.
        vision["image_size"] = size
    no_text = {"context_length": 2, "vocab_size": 2, "width": 8, "heads": 1, "layers": 1}
    model = open_clip.CLIP(config["embed_dim"], vision, no_text, config.get("quick_gelu", False))
    tower = ImageTower(model.visual)
    if weights:
        tensors = {name: tensor.float() for name, tensor in load_file(weights).items() if name.startswith("visual.")}
        resize_pos_embed(tensors, model)
        tower.load_state_dict(tensors)
    usual = {"mean": open_clip.OPENAI_DATASET_MEAN, "std": open_clip.OPENAI_DATASET_STD}
    return tower, usual | description.get("preprocess_cfg", {})
