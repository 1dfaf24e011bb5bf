"""Dataset layouts, one per file."""

from typing import Annotated

from pydantic import BeforeValidator, SerializeAsAny

from finegrain.config.registry import Registry
from finegrain.sources.base import Source
from finegrain.sources.celeba import CelebA
from finegrain.sources.fgvc_aircraft import FgvcAircraft
from finegrain.sources.folder import Folder
from finegrain.sources.hub import Hub
from finegrain.sources.idx import Idx
from finegrain.sources.ship_rs_imagenet import ShipRSImageNet
from finegrain.sources.silhouettes import Silhouettes
from finegrain.sources.table import LabelTable

SOURCES = Registry[Source](
    "source", "kind", CelebA, FgvcAircraft, Folder, Hub, Idx, LabelTable, ShipRSImageNet, Silhouettes
)

AnySource = Annotated[SerializeAsAny[Source], BeforeValidator(SOURCES.parse)]
