"""The recipe's `model` block."""

from finegrain.models.backbones.settings import BackboneSettings
from finegrain.models.heads import AnyHead
from finegrain.models.heads.linear import HeadSettings


class ModelSettings(BackboneSettings):
    head: AnyHead = HeadSettings()
