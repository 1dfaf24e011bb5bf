from numpy.random import Generator
from pydantic import NonNegativeFloat

from finegrain.images.batches import Batch
from finegrain.methods.exposure import Term
from finegrain.methods.mixing import mix
from finegrain.methods.mixoe import MixOE


class TernaryMixOE(MixOE):
    """MixOE, and blends of known images with each other.

    The idea is from arXiv:2303.17658. The loss is our reconstruction.
    """

    name: str = "ternary_mixoe"
    gamma: NonNegativeFloat = 1.0

    def terms(self, batch: Batch, rng: Generator) -> dict[str, Term]:
        terms = super().terms(batch, rng)
        if self.gamma:  # Even at weight 0, the blends would move batch norm away from MixOE's.
            partners = rng.permutation(len(batch.images))
            blend, kept = mix(self.mix, batch.images, batch.images[partners], rng.beta(self.alpha, self.alpha), rng)
            terms["known_mix"] = (self.gamma, blend, kept * batch.targets + (1 - kept) * batch.targets[partners])
        return terms
