from numpy.random import Generator
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor

from finegrain.data.loader import Batch
from finegrain.methods.base import Exposure
from finegrain.models.network import Network


class OutlierExposure(Exposure):
    """Train towards uniform predictions on outliers.

    Hendrycks et al., 2019, arXiv:1812.04606.
    """

    name: str = "oe"
    weight: NonNegativeFloat = 0.5
    outliers_per_image: PositiveFloat = 1.0

    is_convex_on_features = True

    @property
    def outlier_ratio(self) -> float:
        return self.outliers_per_image

    def losses(self, model: Network, batch: Batch, rng: Generator) -> dict[str, Tensor]:
        uniform = batch.targets.new_full((len(batch.outliers), model.num_classes), 1 / model.num_classes)
        terms = {"known": (1.0, batch.images, batch.targets), "outlier": (self.weight, batch.outliers, uniform)}
        return self.weighted_losses(model, terms)
