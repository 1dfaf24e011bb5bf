"""Recognising pictures like those that a user has marked as irrelevant, and pictures of nothing."""

import torch
from torch import Tensor

from finegrain.compute.tensor_files import under
from finegrain.scores.base import State, unit_length
from finegrain.scores.neighbours import largest_products


def is_irrelevant(features: Tensor, state: State) -> Tensor:
    """The state holds a test by the nearest example, one by a kernel machine, or both."""
    points, found = directions(features, state), torch.zeros_like(features[:, 0]).bool()
    if "examples" in state:
        found = found | (nearest_margin(points, state["examples"], state["known"]) > state["margin"])
    if machine := under("machine", state):
        found = found | (likeness(points, machine) > machine["limit"])
    return found


def directions(features: Tensor, state: State) -> Tensor:
    return unit_length((features - state["centre"]) * state["scale"]).float()


def nearest_margin(points: Tensor, examples: Tensor, known: Tensor) -> Tensor:
    """How much nearer each point is to an example than to any known image."""
    return (largest_products(points, examples, 1) - largest_products(points, known, 1))[:, 0].double()


def kernel(points: Tensor, bank: Tensor, sharpness: Tensor) -> Tensor:
    return (sharpness * ((points @ bank.T).double() - 1)).exp()


def likeness(points: Tensor, machine: State) -> Tensor:
    """About 1 at the irrelevant examples, and 0 at known images and far from all."""
    return (kernel(points, machine["bank"], machine["sharpness"]) * machine["weights"]).sum(dim=1)
