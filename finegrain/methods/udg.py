import warnings
from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
import torch
from numpy.random import Generator
from pydantic import Field, NonNegativeFloat
from scipy.cluster.vq import kmeans2
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from finegrain._util.config import Fraction
from finegrain.data.loader import Batch
from finegrain.methods.base import Method, Session
from finegrain.models.build import Blueprint
from finegrain.models.features import outputs_of
from finegrain.models.heads.linear import Classifier
from finegrain.scores.base import unit_length

_IMAGES_PER_CLUSTER = 50
_DIMENSIONS = 256


class WithClusterHead(Classifier):
    """The last three tensors are made anew before each epoch, and have one entry per image or cluster."""

    clusters: Tensor
    pseudo_labels: Tensor
    weights: Tensor

    def __init__(self, plain: Classifier, clusters: int) -> None:
        super().__init__(plain.backbone, plain.num_classes)
        self.head, self.auxiliary = plain.head, nn.Linear(plain.backbone.width, clusters)

    def architecture(self) -> dict[str, Any]:
        return super().architecture() | {"clusters": self.auxiliary.out_features}


def cluster(features: Tensor, count: int, seed: Sequence[int]) -> Tensor:
    """k-means, on whitened principal components of unit length."""
    left, sizes, _ = torch.linalg.svd((features - features.mean(dim=0)).double(), full_matrices=False)
    points = unit_length(left[:, sizes >= 1e-6 * sizes[0]][:, :_DIMENSIONS]).numpy()
    starts = points[np.random.default_rng(seed).choice(len(points), count, replace=False)]
    with warnings.catch_warnings(action="ignore"):  # A cluster may end empty.
        return torch.tensor(kmeans2(points, starts, iter=20, minit="matrix")[1]).long()


def pseudo_labels(clusters: Tensor, labels: Tensor, purity: float) -> Tensor:
    """The labelled images come first. Another takes the label that holds over `purity` of its cluster, or else -1."""
    votes = torch.zeros(int(clusters.max()) + 1, int(labels.max()) + 1, dtype=torch.float64)
    most, label = votes.index_put_((clusters[: len(labels)], labels), votes.new_ones(()), accumulate=True).max(dim=1)
    return torch.cat([labels, torch.where(most / clusters.bincount() > purity, label, -1)[clusters[len(labels) :]]])


def cluster_weights(clusters: Tensor, count: int) -> Tensor:
    sizes = clusters.bincount(minlength=count).float()
    weights = torch.where(sizes > 0, sizes.rsqrt(), 0)
    return weights / weights[sizes > 0].mean()


class UDG(Method):
    """Outlier exposure that first finds the known classes' images in the pool, by clustering.

    Yang et al., 2021, arXiv:2108.11941.
    """

    name: str = "udg"
    clusters: Annotated[int, Field(ge=2)] | None = None
    """By default one per 50 images."""
    purity: Fraction = 0.8
    weight: NonNegativeFloat = 0.5
    auxiliary_weight: NonNegativeFloat = 0.1

    heads = ("linear",)

    @property
    def outlier_ratio(self) -> float:
        return 1

    def build(self, blueprint: Blueprint) -> WithClusterHead:
        return WithClusterHead(blueprint.classifier(), blueprint.stored["clusters"] if blueprint.stored else 2)

    def start(self, model: WithClusterHead, session: Session) -> None:
        assert session.outliers
        images = len(session.train) + len(session.outliers())
        count = min(images, self.clusters or max(2, round(images / _IMAGES_PER_CLUSTER)))
        model.auxiliary = nn.Linear(model.backbone.width, count).to(model.device)

    def before_epoch(self, model: WithClusterHead, epoch: int, session: Session) -> None:
        assert session.outliers
        features = torch.cat(
            [outputs_of(model, inputs, "Clustering").features for inputs in (session.train, session.outliers())]
        )
        clusters = cluster(features, count := model.auxiliary.out_features, (session.seed, epoch))
        found = clusters, pseudo_labels(clusters, session.train_labels, self.purity), cluster_weights(clusters, count)
        model.clusters, model.pseudo_labels, model.weights = (tensor.to(model.device) for tensor in found)
        for parameter in model.auxiliary.parameters():  # The clusters have new numbers.
            nn.init.zeros_(parameter)

    def losses(self, model: WithClusterHead, batch: Batch, rng: Generator) -> dict[str, Tensor]:
        outputs = model(torch.cat([batch.images, batch.outliers]))
        labels, clusters = model.pseudo_labels[list(batch.places)], model.clusters[list(batch.places)]
        off_uniform = -outputs.logits.float().log_softmax(dim=1).mean(dim=1)
        guesses = model.auxiliary(model.head.standardise(outputs.features))
        return {
            "known": cross_entropy(outputs.logits, labels, ignore_index=-1),
            "outlier": self.weight * (off_uniform * (labels < 0)).sum() / (labels < 0).sum().clamp_min(1),
            "clusters": self.auxiliary_weight * cross_entropy(guesses.float(), clusters, model.weights),
        }
