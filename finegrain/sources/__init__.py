"""Dataset layouts, one per file."""

from typing import Annotated

from pydantic import BeforeValidator, SerializeAsAny

from finegrain.config.registry import Registry
from finegrain.sources.base import Source
from finegrain.sources.boxes import Boxes
from finegrain.sources.camtrap_dp import CamtrapDP
from finegrain.sources.celeba import CelebA
from finegrain.sources.cub import Cub
from finegrain.sources.embeddings import Embeddings
from finegrain.sources.fgvc_aircraft import FgvcAircraft
from finegrain.sources.folder import Folder
from finegrain.sources.hub import Hub
from finegrain.sources.idx import Idx
from finegrain.sources.ship_rs_imagenet import ShipRSImageNet
from finegrain.sources.silhouettes import Silhouettes
from finegrain.sources.stanford_cars import StanfordCars
from finegrain.sources.table import LabelTable

SOURCES = Registry[Source](
    "source",
    "kind",
    Boxes,
    CamtrapDP,
    CelebA,
    Cub,
    Embeddings,
    FgvcAircraft,
    Folder,
    Hub,
    Idx,
    LabelTable,
    ShipRSImageNet,
    Silhouettes,
    StanfordCars,
)

AnySource = Annotated[SerializeAsAny[Source], BeforeValidator(SOURCES.parse)]


def register_source(source: type[Source]) -> type[Source]:
    """A class decorator that lets hierarchies use a `Source` by its kind."""
    return SOURCES.register(source)
