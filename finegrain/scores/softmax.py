"""Scores from the logits alone.

A confident softmax rounds to 1, which would tie images that differ. These work on what the top class leaves over.
"""

import math
from typing import Annotated

import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor

from finegrain.models.network import best_temperature
from finegrain.models.outputs import Outputs
from finegrain.scores.base import Score, State, is_largest
from finegrain.scores.fit_data import FitData


def odds_against(logits: Tensor) -> Tensor:
    """ln((1 - p) / p) for the largest probability p. It ranks as 1 - p does, and never saturates."""
    return logits.masked_fill(is_largest(logits), -math.inf).logsumexp(dim=-1) - logits.amax(dim=-1)


def log_probabilities(logits: Tensor) -> Tensor:
    """`log_softmax`, with the top class exact even when it is within rounding of 0."""
    return logits - logits.amax(dim=-1, keepdim=True) - odds_against(logits).exp().log1p().unsqueeze(-1)


def entropy(logits: Tensor) -> Tensor:
    log_p = log_probabilities(logits)
    return -(log_p.exp() * log_p).sum(dim=-1)


class MaxSoftmax(Score):
    """Hendrycks and Gimpel, 2017, arXiv:1610.02136."""

    name: str = "msp"

    def compute(self, outputs: Outputs, state: State) -> Tensor:
        return odds_against(outputs.logits)


class Temperature(Score):
    """MSP at the temperature that minimises the validation loss. Guo et al., 2017, arXiv:1706.04599."""

    name: str = "temperature"

    fits_on_val = True

    def fit(self, known: FitData) -> State:
        best = best_temperature(known.val.logits, known.val_labels, 0.05, 100)
        return {"temperature": torch.tensor(best, dtype=torch.float64)}

    def compute(self, outputs: Outputs, state: State) -> Tensor:
        return odds_against(outputs.logits / state["temperature"])


class MaxLogit(Score):
    """Hendrycks et al., 2022, arXiv:1911.11132."""

    name: str = "max_logit"

    suits_multi_label = True

    def compute(self, outputs: Outputs, state: State) -> Tensor:
        return -outputs.logits.amax(dim=1)


class Energy(Score):
    """Liu et al., 2020, arXiv:2010.03759."""

    name: str = "energy"
    temperature: PositiveFloat = 1.0

    def compute(self, outputs: Outputs, state: State) -> Tensor:
        return -self.temperature * (outputs.logits / self.temperature).logsumexp(dim=1)


class Entropy(Score):
    name: str = "entropy"

    def compute(self, outputs: Outputs, state: State) -> Tensor:
        return entropy(outputs.logits)


class GeneralisedEntropy(Score):
    """GEN. Liu, Lochman and Zach, CVPR 2023."""

    name: str = "gen"
    gamma: Annotated[float, Field(gt=0, le=1)] = 0.1
    top: PositiveInt = 100

    def compute(self, outputs: Outputs, state: State) -> Tensor:
        log_p = log_probabilities(outputs.logits).topk(min(self.top, outputs.logits.shape[1]), dim=1).values
        top_rest = log_p[:, :1] + odds_against(outputs.logits).unsqueeze(1)
        log_rest = torch.cat([top_rest, (-log_p[:, 1:].exp()).log1p()], dim=1)
        return (self.gamma * (log_p + log_rest)).exp().sum(dim=1)
