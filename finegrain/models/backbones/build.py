"""Building a backbone from its settings."""

import re
from typing import Any

import timm
from torch import Tensor, nn

from finegrain._util.errors import InputError, suggest
from finegrain.models.backbones import huggingface, repositories
from finegrain.models.backbones.base import Backbone, Normalise
from finegrain.models.backbones.readouts import cut
from finegrain.models.backbones.settings import TUNED, BackboneSettings
from finegrain.models.backbones.side_by_side import SideBySide
from finegrain.models.backbones.small import ARCHITECTURES


class Given(Backbone):
    def __init__(self, settings: BackboneSettings) -> None:
        super().__init__(nn.Identity(), Normalise(), settings)

    def _measure_widths(self) -> list[int]:
        return [self.settings.given_width]

    def forward(self, images: Tensor) -> Tensor:
        return images


def from_timm(name: str, pretrained: bool, settings: BackboneSettings) -> tuple[nn.Module, dict[str, Any]]:
    if not timm.is_model(name):
        raise InputError(f"there is no backbone '{name}'. {suggest(name, [*ARCHITECTURES, *timm.list_models()])}")
    config = timm.get_pretrained_cfg(name)
    size = {"img_size": settings.image_size} if config and config.fixed_input_size else {}
    net = timm.create_model(name, pretrained=pretrained, num_classes=0, **size)
    return net, {"mean": config.mean, "std": config.std} if config else {}


def build_backbone(settings: BackboneSettings, stored: dict[str, Any] | None = None) -> Backbone:
    """With a `stored` architecture, weights will follow, so nothing is downloaded."""
    if settings.given_width:
        return Given(settings)
    if len(settings.names) == len(settings.readout) == 1 and "members" not in (stored or {}):
        return _build_one(settings, stored)
    each = stored["members"] if stored else [None] * len(settings.names)
    members = [settings.model_copy(update={"backbone": name}) for name in settings.names]
    if stored and "tuned_views" in stored:
        own_keys = {"views": stored["tuned_views"], **stored.get("tuned_keys", {})}
        members[-1] = type(settings).model_validate(members[-1].dump() | own_keys)
    built = [_build_one(*member) for member in zip(members, each, strict=True)]
    if members[-1].image_size != settings.image_size:
        built[-1] = built[-1].taking(settings.image_size)
    return SideBySide(built, settings)


def _build_one(settings: BackboneSettings, stored: dict[str, Any] | None) -> Backbone:
    name, pretrained = settings.names[0].removeprefix(TUNED), settings.pretrained and stored is None
    if stored is None and name != settings.names[0]:
        raise InputError(f"the backbone '{settings.names[0]}' exists only inside its detector. Name '{name}'.")
    statistics: dict[str, Any] = {}
    try:
        if name in ARCHITECTURES:
            net = ARCHITECTURES[name](settings.image_size)
        elif name.startswith("hf:") and stored:
            net = huggingface.from_config(stored)
        elif name.startswith("hf:"):
            net, statistics = huggingface.from_hub(name.removeprefix("hf:"), pretrained, settings.image_size)
        elif name.startswith(repositories.PREFIXES):
            net, statistics = repositories.from_repository(name, pretrained, settings.image_size, stored)
        else:
            net, statistics = from_timm(name.removeprefix("timm/"), pretrained, settings)
    except InputError:
        raise
    except Exception as error:  # The hub's clients and the model libraries raise many kinds.
        raise InputError(f"the backbone '{name}' cannot be loaded ({_first_line(error)}). {_fix(error)}") from error
    if settings.depth:
        cut(net, settings.depth, name)
    if stored is not None and isinstance(net, huggingface.Transformer) and settings.freeze not in (None, "none", "all"):
        is_renamed = settings.freeze not in dict(net.model.named_modules())
        if is_renamed and stored.get("transformers_version") != huggingface.library().__version__:
            settings = settings.model_copy(update={"freeze": None})  # Trained weights need not know what was frozen.
    try:
        return Backbone(net, Normalise(**statistics), settings)
    except InputError:
        raise
    except (RuntimeError, AssertionError, ValueError, TypeError) as error:
        raise InputError(
            f"the backbone '{name}' cannot take images of {settings.image_size} ({_first_line(error)}). "
            "Change model.image_size."
        ) from error


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:200] or type(error).__name__


def _fix(error: Exception) -> str:
    text = str(error)
    if "gated" not in text.lower() and "authorized list" not in text:
        return "Check its name and the network, or set model.pretrained to false."
    pages = [address.rstrip(".,").partition("/resolve/")[0] for address in re.findall(r"https?://\S+", text)]
    return f"It is gated: ask for access at {pages[-1] if pages else 'its page'}, and set $HF_TOKEN to your token."
