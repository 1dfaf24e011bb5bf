"""Fitting a head on fixed features to convergence, with no batches and no learning rate to choose."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import LBFGS

from finegrain.methods.base import Session
from finegrain.models.network import Network
from finegrain.training.data import TrainingJob
from finegrain.training.optimizers import learning_rate
from finegrain.training.steps import autocast


def weight_penalty(model: nn.Module, decay: float) -> torch.Tensor:
    """L-BFGS has no weight decay of its own. As in logistic regression, biases go free."""
    weights = (parameter for parameter in model.parameters() if parameter.requires_grad and parameter.ndim > 1)
    return decay / 2 * torch.stack([weight.square().sum() for weight in weights]).sum()


def fit_head(network: nn.Module, losses: Callable[[], dict[str, Tensor]], lr: float, decay: float) -> dict[str, Tensor]:
    """One run of L-BFGS on `losses`, which must see all the data each time. Returns their last values."""
    parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
    optimizer = LBFGS(
        parameters, lr, max_iter=1000, history_size=20, tolerance_grad=1e-5, line_search_fn="strong_wolfe"
    )
    terms: dict[str, Tensor] = {}

    def backward() -> Tensor:
        optimizer.zero_grad(set_to_none=True)
        named = losses() | {"weight_decay": weight_penalty(network, decay)}
        total = torch.stack([loss.float() for loss in named.values()]).sum()
        total.backward()
        terms.update({name: loss.detach() for name, loss in named.items()})
        return total.detach()

    optimizer.step(backward)
    return terms


def fit_at_once(
    job: TrainingJob, network: Network, session: Session, epoch: int, seed: tuple[int, ...]
) -> dict[str, float]:
    """An epoch's row of the history. Each process makes the same fit, on all the images."""
    (batch,), settings = session.batches(epoch), job.settings

    def losses() -> dict[str, Tensor]:
        with autocast(settings, network):
            return job.method.losses(network, batch, np.random.default_rng(seed))

    lr = learning_rate(settings, epoch, settings.epochs)
    found = fit_head(network.train(), losses, lr, settings.weight_decay)
    network.constrain(is_first=False)
    job.method.after_step(network, batch)
    terms = {f"loss_{name}": loss.item() for name, loss in found.items()}
    return {"epoch": epoch + 1, "lr": lr, "loss": sum(terms.values()), **terms}
