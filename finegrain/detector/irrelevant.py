"""Recognising pictures like those that a user has marked as irrelevant."""

import torch
from torch import Tensor

from finegrain.detector.groups import spread_scale
from finegrain.scores.base import State, unit_length
from finegrain.scores.fit_data import FitData
from finegrain.scores.neighbours import largest_products

_KNOWN_KEPT = 8192


def fit_irrelevant(known: FitData, examples: Tensor) -> State:
    """A picture counts as irrelevant when it is nearer to an example than to any known image.

    The margin is raised until no known image, judged without its own fold, would count.
    """
    rows = known.sample(_KNOWN_KEPT).nonzero()[:, 0]
    state = {"centre": known.moments.mean, "scale": spread_scale(known)}
    state |= {"examples": _directions(examples, state), "known": _directions(known.outputs.features[rows], state)}
    margins = [torch.zeros(1, dtype=torch.float64)]
    for fold in known.folds[rows].unique():
        if not (is_own := known.folds[rows] == fold).all():
            margins.append(_margin(state["known"][is_own], state["examples"], state["known"][~is_own]))
    return state | {"margin": torch.cat(margins).max()}


def is_irrelevant(features: Tensor, state: State) -> Tensor:
    return _margin(_directions(features, state), state["examples"], state["known"]) > state["margin"]


def _directions(features: Tensor, state: State) -> Tensor:
    return unit_length((features - state["centre"]) * state["scale"]).float()


def _margin(directions: Tensor, examples: Tensor, known: Tensor) -> Tensor:
    return (largest_products(directions, examples, 1) - largest_products(directions, known, 1))[:, 0].double()
