import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor

from finegrain.models.network import Network
from finegrain.models.outputs import Outputs
from finegrain.scores.base import ModelScore, State
from finegrain.scores.softmax import odds_against


class Odin(ModelScore):
    """MSP at a high temperature, after a small step towards more confidence. Liang et al., 2018, arXiv:1706.02690."""

    name: str = "odin"
    temperature: PositiveFloat = 1000.0
    epsilon: NonNegativeFloat = 0.0014
    """In pixel values from 0 to 1. The authors divide by the channel's deviation since their input is normalised."""

    def probe(self, network: Network, images: Tensor, state: State) -> Outputs:
        with torch.enable_grad():
            images = images.detach().requires_grad_()
            # The odds rise with the cross-entropy, so the sign is the same, and they cannot round to no gradient.
            odds = odds_against(network(images).logits.cpu().double() / self.temperature)
            (gradient,) = torch.autograd.grad(odds.sum(), images)
        with torch.no_grad():
            return Outputs(logits=network(images - self.epsilon * gradient.sign()).logits)

    def compute(self, outputs: Outputs, state: State) -> Tensor:
        return odds_against(outputs.logits / self.temperature)
