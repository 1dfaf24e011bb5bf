from typing import ClassVar

from numpy.random import Generator
from torch import Tensor

from finegrain.images.batches import Batch
from finegrain.methods.base import Method
from finegrain.models.network import Network


class Baseline(Method):
    """Cross-entropy on the known classes."""

    name: str = "baseline"

    heads: ClassVar[tuple[str, ...]] = ("linear", "sngp", "duq")
    suits_multi_label = True
    is_convex_on_features = True

    def losses(self, model: Network, batch: Batch, rng: Generator) -> dict[str, Tensor]:
        return model.known_losses(batch.images, batch.targets)
