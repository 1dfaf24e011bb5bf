from numpy.random import Generator
from torch import Tensor
from torch.nn.functional import cross_entropy

from finegrain.images.batches import Batch
from finegrain.methods.base import Method
from finegrain.models.network import Network


class Baseline(Method):
    """Cross-entropy on the known classes."""

    name: str = "baseline"

    is_convex_on_features = True

    def losses(self, model: Network, batch: Batch, rng: Generator) -> dict[str, Tensor]:
        return {"known": cross_entropy(model(batch.images).logits, batch.targets)}
