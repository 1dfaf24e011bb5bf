"""Heads that are fitted in one go, on a frozen backbone's features."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.optim import LBFGS

from finegrain._util.devices import seeded
from finegrain._util.tensors import joined
from finegrain.data.groups import numbered_groups
from finegrain.methods.base import Session
from finegrain.models.backbones.side_by_side import SideBySide
from finegrain.models.heads.linear import Classifier, LinearHead
from finegrain.scores.base import head_logits
from finegrain.scores.discriminant_head import discriminant_head, head_temperature
from finegrain.scores.fit_data import FitData
from finegrain.training.data import TrainingJob
from finegrain.training.steps import autocast, learning_rate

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


def fit_at_once(
    job: TrainingJob, network: Any, session: Session, epoch: int, seed: tuple[int, ...]
) -> dict[str, float]:
    """An epoch's row of the history. Each process makes the same fit, on all the images."""
    settings, lr = job.settings, learning_rate(job.settings, epoch, job.settings.epochs)
    if settings.optimizer == "lda":
        terms = {"loss_known": _fit_discriminant(job, network, session)}
        return {"epoch": epoch + 1, "lr": lr, "loss": terms["loss_known"], **terms}
    kept = list(session.batches(epoch)) if len(session.train) <= job.batch_size else None

    def losses() -> Iterator[dict[str, Tensor]]:
        for batch in kept or session.batches(epoch):
            with autocast(settings, network):
                named = job.method.losses(network, batch, np.random.default_rng(seed))
            yield {name: loss * (len(batch.images) / len(session.train)) for name, loss in named.items()}

    found = fit_head(network.train(), losses, lr, settings.weight_decay)
    network.constrain(is_first=False)
    job.method.after_step(network, next(session.batches(epoch)))
    terms = {f"loss_{name}": loss.item() for name, loss in found.items()}
    return {"epoch": epoch + 1, "lr": lr, "loss": sum(terms.values()), **terms}


@torch.no_grad()
def _fit_discriminant(job: TrainingJob, network: Classifier, session: Session) -> float:
    """Returns the loss on some training images."""
    parts = ({"features": network.backbone(batch).cpu()} for batch in session.train.batches(network.device))
    features, labels = joined(parts, len(session.train))["features"], session.train_labels
    groups = numbered_groups(job.train.table.group)
    options = {"is_balanced": isinstance(network.backbone, SideBySide), "shrinkage": job.model.shrinkage}
    known = FitData.of(features, labels, session.classes, groups=torch.tensor(groups), **options)
    network.head.assign(head := discriminant_head(known, head_temperature(known)))
    some = slice(None, None, max(1, len(labels) // 500))
    return cross_entropy(head_logits(features[some].double(), head), labels[some]).item()
