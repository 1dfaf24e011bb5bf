"""An epoch in which a head is fitted on all the features together."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from finegrain.compute.large_tensors import joined
from finegrain.methods.base import Session
from finegrain.models.backbones.side_by_side import SideBySide
from finegrain.models.heads.linear import Classifier
from finegrain.scores.base import head_logits
from finegrain.scores.discriminant_head import discriminant_head, head_temperature
from finegrain.scores.fit_data import FitData
from finegrain.training.data import TrainingJob
from finegrain.training.linear_probe import fit_head
from finegrain.training.optimizers import learning_rate
from finegrain.training.steps import autocast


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
    groups = job.split.group_numbers()[(job.split.manifest.set == "train").to_numpy()]
    options = {"is_balanced": isinstance(network.backbone, SideBySide), "shrinkage": job.model.shrinkage}
    known = FitData.of(features, labels, session.classes, groups=torch.tensor(groups), **options)
    network.head.assign(head := discriminant_head(known, head_temperature(known)))
    some = slice(None, None, max(1, len(labels) // 500))
    return cross_entropy(head_logits(features[some].double(), head), labels[some]).item()
