"""Distances to the class means, under one covariance that all classes share."""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from finegrain.models.outputs import MAX_WIDTH, Outputs
from finegrain.models.standardise import unit_scale
from finegrain.scores.base import FitData, ModelCapabilities, Score, State, unit_length

Shrinkage = Annotated[float, Field(ge=0, le=1)]


def too_wide_for_covariance(capabilities: ModelCapabilities) -> str | None:
    if capabilities.width > MAX_WIDTH:
        return f"{capabilities.width:,} features are too many for a covariance (at most {MAX_WIDTH:,})"
    return None


def class_means(features: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """The mean of each class that is present, and each feature less its own class's mean."""
    _, index, counts = labels.unique(return_inverse=True, return_counts=True)
    means = features.new_zeros(len(counts), features.shape[1]).index_add_(0, index, features) / counts.unsqueeze(1)
    return means, features - means[index]


def whitening(residuals: Tensor, shrinkage: float | None) -> Tensor:
    """A matrix A with A Aᵀ the pseudo-inverse of the covariance, shrunk towards a sphere of the same size."""
    count, width = residuals.shape
    variances, directions = torch.linalg.eigh(residuals.T @ residuals / count)
    size = variances.mean()
    if shrinkage is None:  # Oracle approximating shrinkage: Chen et al., 2010, arXiv:0907.4698.
        power = variances.square().sum() / width**2
        excess = (count + 1) * (power - size**2 / width)
        shrinkage = min(1.0, float((power + size**2) / excess)) if excess > 0 else 1.0
    variances = (1 - shrinkage) * variances + shrinkage * size
    kept = variances > variances.max() * width * torch.finfo(variances.dtype).eps
    return directions[:, kept] / variances[kept].sqrt()


def nearest_mean(features: Tensor, state: State) -> Tensor:
    points, means = (features - state["centre"]) @ state["transform"], state["means"]
    distances = points.square().sum(dim=1, keepdim=True) - 2 * points @ means.T + means.square().sum(dim=1)
    return distances.amin(dim=1).clamp_min(0)


class Mahalanobis(Score):
    """Lee et al., 2018, arXiv:1807.03888."""

    name: str = "mahalanobis"
    shrinkage: Shrinkage | None = None

    reads = ("features",)

    def refusal(self, capabilities: ModelCapabilities) -> str | None:
        return too_wide_for_covariance(capabilities) or super().refusal(capabilities)

    def embed(self, outputs: Outputs) -> Tensor:
        return outputs.features

    def fit(self, known: FitData) -> State:
        features = self.embed(known.train)
        means, residuals = class_means(features, known.train_labels)
        centre, transform = features.mean(dim=0), whitening(residuals, self.shrinkage)
        return {"centre": centre, "transform": transform, "means": (means - centre) @ transform}

    def compute(self, outputs: Outputs, state: State) -> Tensor:
        return nearest_mean(self.embed(outputs), state)


class MahalanobisPlusPlus(Mahalanobis):
    """Mahalanobis on features of unit length. Müller and Hein, 2025."""

    name: str = "mahalanobis_pp"

    def embed(self, outputs: Outputs) -> Tensor:
        return unit_length(outputs.features)


class RelativeMahalanobis(Mahalanobis):
    """Less the distance under one Gaussian of all the classes. Ren et al., 2021, arXiv:2106.09022."""

    name: str = "relative_mahalanobis"

    def fit(self, known: FitData) -> State:
        state = super().fit(known)
        return state | {"background": whitening(known.train.features - state["centre"], self.shrinkage)}

    def compute(self, outputs: Outputs, state: State) -> Tensor:
        background = ((outputs.features - state["centre"]) @ state["background"]).square().sum(dim=1)
        return super().compute(outputs, state) - background


class Discriminant(Mahalanobis):
    """Mahalanobis within the span of the class means, which leaves out pose and background."""

    name: str = "discriminant"
    shrinkage: Shrinkage | None = 0.2

    def revision(self) -> str | None:
        return "2"

    def fit(self, known: FitData) -> State:
        features = known.train.features
        centre, std = features.mean(dim=0), features.std(dim=0, correction=0)
        scale = unit_scale(std)
        means, residuals = class_means((features - centre) * scale, known.train_labels)
        whiten = whitening(residuals, self.shrinkage)
        whitened = means @ whiten
        span = torch.linalg.svd(whitened - whitened.mean(dim=0), full_matrices=False).Vh[: len(means) - 1].T
        return {"centre": centre, "transform": scale.unsqueeze(1) * whiten @ span, "means": whitened @ span}
