"""Dataset layouts, one per file."""

from typing import Annotated

from pydantic import BeforeValidator, SerializeAsAny

from finegrain._util.config import Registry
from finegrain.data.sources.base import Source
from finegrain.data.sources.boxes import Boxes
from finegrain.data.sources.camtrap_dp import CamtrapDP
from finegrain.data.sources.celeba import CelebA
from finegrain.data.sources.cub import Cub
from finegrain.data.sources.embeddings import Embeddings
from finegrain.data.sources.fgvc_aircraft import FgvcAircraft
from finegrain.data.sources.folder import Folder
from finegrain.data.sources.hub import Hub
from finegrain.data.sources.idx import Idx
from finegrain.data.sources.ship_rs_imagenet import ShipRSImageNet
from finegrain.data.sources.silhouettes import Silhouettes
from finegrain.data.sources.stanford_cars import StanfordCars
from finegrain.data.sources.table import LabelTable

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
