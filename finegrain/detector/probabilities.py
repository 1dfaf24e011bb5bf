"""The temperature that makes a detector's probabilities mean what they say."""

import math

import torch
from scipy.optimize import minimize_scalar
from torch import Tensor

from finegrain.detector.folds import as_for_whole_fit
from finegrain.models.outputs import Outputs
from finegrain.scores.base import head_logits
from finegrain.scores.discriminant_head import discriminant_head, head_temperature
from finegrain.scores.fit_data import FitData

_FEWEST, _MOST, _LOGITS = 40, 3000, 4_000_000
_LOWEST, _HIGHEST = 0.25, 20


def temperature_of(outputs: Outputs, labels: Tensor) -> float:
    """Fit it on pictures that the head has not learnt."""
    some = slice(None, None, max(1, -(-len(labels) // _MOST)))
    return _best(outputs.rows(some).logits, labels[some]) if len(labels) else 1.0


def temperature_in_folds(known: FitData) -> float:
    """Fit it for the discriminant head. Each fold is judged as the whole fit would judge new pictures."""
    logits, labels = [known.outputs.features.new_zeros(0, len(known.classes))], [known.labels[:0]]
    for rest, rows in known.in_folds(limit=min(_MOST, _LOGITS // len(known.classes))):
        given = known.outputs.features[rows], known.labels[rows], known.folds.objects[rows]
        moved = as_for_whole_fit(*given, rest, known.folds.object_counts)
        logits.append(head_logits(moved.double(), discriminant_head(rest, head_temperature(known))))
        labels.append(known.labels[rows])
    return _best(torch.cat(logits), torch.cat(labels))


def _best(logits: Tensor, labels: Tensor) -> float:
    """Least Brier score. The log loss follows a few gross mistakes, and leaves all other pictures too unsure."""
    if len(labels) < _FEWEST or (logits.argmax(dim=1) == labels).all():
        return 1.0

    def brier(log_temperature: float) -> float:
        chances = (logits.double() / math.exp(log_temperature)).softmax(dim=1)
        return float((chances.square().sum(dim=1) - 2 * chances.gather(1, labels.unsqueeze(1))[:, 0]).mean())

    return math.exp(minimize_scalar(brier, bounds=(math.log(_LOWEST), math.log(_HIGHEST)), method="bounded").x)
