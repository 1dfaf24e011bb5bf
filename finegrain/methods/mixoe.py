from typing import Any

from numpy.random import Generator
from pydantic import NonNegativeFloat, PositiveFloat, model_validator
from torch import Tensor

from finegrain.data.loader import Batch
from finegrain.methods.base import Exposure, Term
from finegrain.methods.mixing import Mix, mix
from finegrain.models.network import Network


class MixOE(Exposure):
    """Train on blends of known and outlier images, with confidence that falls with the blend.

    Zhang et al., 2023, arXiv:2106.03917.
    """

    name: str = "mixoe"
    mix: Mix = "linear"
    alpha: PositiveFloat = 1.0
    beta: NonNegativeFloat = 5.0

    needs_pixels = True

    @model_validator(mode="before")
    @classmethod
    def _authors_alpha_for_cut(cls, data: Any) -> Any:
        return {"alpha": 2.0, **data} if isinstance(data, dict) and data.get("mix") == "cut" else data

    def terms(self, model: Network, batch: Batch, rng: Generator) -> dict[str, Term]:
        blend, kept = mix(self.mix, batch.images, batch.outliers, rng.beta(self.alpha, self.alpha), rng)
        target = kept * batch.targets + (1 - kept) / batch.targets.shape[1]
        return {"known": (1.0, batch.images, batch.targets), "outlier_mix": (self.beta, blend, target)}

    def losses(self, model: Network, batch: Batch, rng: Generator) -> dict[str, Tensor]:
        return self.weighted_losses(model, self.terms(model, batch, rng))
