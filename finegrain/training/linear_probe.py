"""Fitting a head on fixed features to convergence, with no batches and no learning rate to choose."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.optim import LBFGS

from finegrain.compute.devices import seeded
from finegrain.models.heads.linear import LinearHead

_HISTORY_FLOATS = 50_000_000


def weight_penalty(model: nn.Module, decay: float) -> torch.Tensor:
    """L-BFGS has no weight decay of its own. As in logistic regression, biases go free."""
    weights = (parameter for parameter in model.parameters() if parameter.requires_grad and parameter.ndim > 1)
    return decay / 2 * torch.stack([weight.square().sum() for weight in weights]).sum()


def fit_head(
    network: nn.Module, losses: Callable[[], Iterable[dict[str, Tensor]]], lr: float, decay: float
) -> dict[str, Tensor]:
    """One run of L-BFGS. `losses` gives named parts that add up to the whole loss. Returns their last sums."""
    parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
    # The history takes twice its length in copies of the weights.
    history = max(3, min(20, _HISTORY_FLOATS // (2 * sum(parameter.numel() for parameter in parameters))))
    optimizer = LBFGS(
        parameters, lr, max_iter=1000, history_size=history, tolerance_grad=1e-5, line_search_fn="strong_wolfe"
    )
    terms: dict[str, Any] = defaultdict(int)

    def backward() -> Tensor:
        optimizer.zero_grad(set_to_none=True)
        terms.clear()
        for named in chain(losses(), [{"weight_decay": weight_penalty(network, decay)}]):
            torch.stack([loss.float() for loss in named.values()]).sum().backward()
            for name, loss in named.items():
                terms[name] += loss.detach()
        return torch.stack([loss.float() for loss in terms.values()]).sum()

    optimizer.step(backward)
    return terms


def logistic_head(features: Tensor, labels: Tensor, classes: int, decay: float) -> LinearHead:
    with seeded(0), torch.enable_grad():
        head = LinearHead(features.shape[1], classes)
        head.standardise.fit(features)
        fit_head(head, lambda: [{"known": cross_entropy(head(features), labels)}], 1.0, decay)
    return head
