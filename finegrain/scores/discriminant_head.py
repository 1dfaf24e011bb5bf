"""A linear head in closed form: the nearest class mean in the discriminant's space."""

import torch

from finegrain.models.network import best_temperature
from finegrain.scores.base import State, head_logits
from finegrain.scores.fit_data import FitData
from finegrain.scores.gaussian import discriminant

_FOLDS, _LOGITS = 5, 4_000_000


def discriminant_head(known: FitData, temperature: float = 1.0) -> State:
    """Every class is as likely beforehand, so one with few pictures is not passed over. One with none never wins."""
    state, present = discriminant(known.moments, known.is_balanced, known.shrinkage), known.moments.present
    weight = state["centre"].new_zeros(len(known.classes), len(state["centre"]))
    bias = weight.new_full((len(weight),), -1e9)
    weight[present] = state["means"] @ state["transform"].T
    bias[present] = -state["means"].square().sum(dim=1) / 2 - weight[present] @ state["centre"]
    return {"weight": weight / temperature, "bias": bias / temperature}


def head_temperature(known: FitData) -> float:
    """The one with the least out-of-fold loss. Without it, the probabilities are far too sure."""
    if (key := ("temperature", known.shrinkage)) not in known.moments.fits:
        known.moments.fits[key] = _out_of_fold_temperature(known)
    return float(known.moments.fits[key])


def _out_of_fold_temperature(known: FitData) -> float:
    folds = known.in_folds(_FOLDS, min(2000, _LOGITS // len(known.classes)))
    parts = [
        (head_logits(known.outputs.features[rows].double(), discriminant_head(rest)).float(), known.labels[rows])
        for rest, rows in folds
    ]
    if not parts:
        return 1.0
    logits, labels = map(torch.cat, zip(*parts, strict=True))
    return best_temperature(logits - logits.amax(dim=1, keepdim=True), labels, 1, 1000)
