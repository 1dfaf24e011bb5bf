"""The recipe's `model` block."""

from typing import Annotated, Any

from pydantic import Field

from finegrain.models.backbones.settings import BackboneSettings
from finegrain.models.heads import AnyHead
from finegrain.models.heads.linear import HeadSettings

SHRINKAGE = 0.2


class ModelSettings(BackboneSettings):
    head: AnyHead = HeadSettings()
    shrinkage: Annotated[float, Field(ge=0, le=1)] = SHRINKAGE
    """Of the covariance of a head that `lda` fits."""


def for_embeddings(width: int) -> dict[str, Any]:
    """The keys of the `model` block that a source of embeddings decides."""
    return BackboneSettings(backbone=f"embeddings:{width}", pretrained=False, freeze="all").dump()
