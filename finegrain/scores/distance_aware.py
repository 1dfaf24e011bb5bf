"""The scores that SNGP and DUQ are used with."""

import math

from torch import Tensor

from finegrain.models.outputs import Outputs
from finegrain.scores.base import Score, State


class DempsterShafer(Score):
    """K / (K + Σ exp(z)), which ranks as the energy does."""

    name: str = "dempster_shafer"

    def compute(self, outputs: Outputs, state: State) -> Tensor:
        return 1 / (1 + (outputs.logits.logsumexp(dim=1) - math.log(outputs.logits.shape[1])).exp())


class GaussianProcessVariance(Score):
    name: str = "gp_variance"

    reads = ("variance",)

    def compute(self, outputs: Outputs, state: State) -> Tensor:
        return outputs["variance"].mean(dim=1)


class KernelDistance(Score):
    """Minus the logarithm of the largest kernel."""

    name: str = "kernel_distance"

    reads = ("kernels",)

    def compute(self, outputs: Outputs, state: State) -> Tensor:
        return -outputs["kernels"].amax(dim=1)
