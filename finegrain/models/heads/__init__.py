"""Heads: features in, logits out. Each file holds one, with its settings."""

from typing import Annotated

from pydantic import BeforeValidator, PlainSerializer

from finegrain._util.config import Registry
from finegrain.models.heads.duq import Duq
from finegrain.models.heads.linear import HeadSettings
from finegrain.models.heads.sngp import Sngp

HEADS = Registry[HeadSettings]("head", "name", HeadSettings, Sngp, Duq)


AnyHead = Annotated[
    HeadSettings,
    BeforeValidator(HEADS.parse),
    PlainSerializer(lambda head: head.name if type(head) is HeadSettings else head.dump()),
]
