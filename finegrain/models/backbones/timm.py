"""timm's models, as backbones."""

from typing import Any

import timm
from torch import nn

from finegrain.models.backbones.settings import BackboneSettings
from finegrain.models.backbones.small import ARCHITECTURES
from finegrain.runtime.errors import InputError, suggest


def from_timm(name: str, pretrained: bool, settings: BackboneSettings) -> tuple[nn.Module, dict[str, Any]]:
    if not timm.is_model(name):
        raise InputError(f"there is no backbone '{name}'. {suggest(name, [*ARCHITECTURES, *timm.list_models()])}")
    config = timm.get_pretrained_cfg(name)
    size = {"img_size": settings.image_size} if config and config.fixed_input_size else {}
    net = timm.create_model(name, pretrained=pretrained, num_classes=0, **size)
    return net, {"mean": config.mean, "std": config.std} if config else {}
