"""The recipe's `model` block."""

from typing import Any

from finegrain.models.backbones.settings import BackboneSettings
from finegrain.models.heads import AnyHead
from finegrain.models.heads.linear import HeadSettings


class ModelSettings(BackboneSettings):
    head: AnyHead = HeadSettings()


def for_embeddings(width: int) -> dict[str, Any]:
    """The keys of the `model` block that a source of embeddings decides."""
    return BackboneSettings(backbone=f"embeddings:{width}", pretrained=False, freeze="all").dump()
