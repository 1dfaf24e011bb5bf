"""The place of the backbone, when the user brings the features."""

from torch import Tensor, nn

from finegrain.models.backbones.base import Backbone, Normalise
from finegrain.models.backbones.settings import BackboneSettings


class Given(Backbone):
    def __init__(self, settings: BackboneSettings) -> None:
        super().__init__(nn.Identity(), Normalise(), settings)

    def _measure_widths(self) -> list[int]:
        return [self.settings.given_width]

    def forward(self, images: Tensor) -> Tensor:
        return images
