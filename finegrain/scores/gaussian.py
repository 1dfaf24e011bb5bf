"""Distances to the class means, under one covariance that all classes share."""

from itertools import accumulate, pairwise
from typing import Annotated, ClassVar

import numpy as np
import torch
from pydantic import Field
from scipy.linalg.lapack import dpotrf, dtrtri
from torch import Tensor

from finegrain._util.parallel import one_blas_thread
from finegrain.models.moments import Moments
from finegrain.models.outputs import MAX_WIDTH, Outputs
from finegrain.models.settings import SHRINKAGE
from finegrain.scores.base import ModelCapabilities, Score, State, unit_length
from finegrain.scores.fit_data import FitData

Shrinkage = Annotated[float, Field(ge=0, le=1)]
_SPREAD_IMAGES, _MANY_CORES = 2000, 4


def too_wide_for_covariance(capabilities: ModelCapabilities) -> str | None:
    if capabilities.width > MAX_WIDTH:
        return f"{capabilities.width:,} features are too many for a covariance (at most {MAX_WIDTH:,})"
    return None


def class_means(features: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """The mean of each class that is present, and each feature less its own class's mean."""
    _, index, counts = labels.unique(return_inverse=True, return_counts=True)
    means = features.new_zeros(len(counts), features.shape[1]).index_add_(0, index, features) / counts.unsqueeze(1)
    return means, features - means[index]


def whitening(covariance: Tensor, count: int, shrinkage: float | None, dropped: int = 0) -> Tensor:
    """A matrix A with A Aᵀ the pseudo-inverse of the covariance, shrunk towards a sphere of the same size."""
    width = len(covariance) + dropped
    size = covariance.diagonal().sum() / width
    if not size > 0:  # No image differs from its class's mean.
        return torch.eye(len(covariance), dtype=covariance.dtype)
    if shrinkage is None:  # Oracle approximating shrinkage: Chen et al., 2010, arXiv:0907.4698.
        power = covariance.square().sum() / width**2
        excess = (count + 1) * (power - size**2 / width)
        shrinkage = min(1.0, float((power + size**2) / excess)) if excess > 0 else 1.0
    shrunk = (1 - shrinkage) * covariance
    shrunk.diagonal().add_(shrinkage * size)
    rounding = width * 100 * torch.finfo(shrunk.dtype).eps
    # Cholesky is many times as fast as the eigenvectors, and serves if no variance is nil.
    inverse = _inverse_factor(shrunk)
    # The product of the two traces bounds the condition number.
    if inverse is not None and (shrinkage > 1e-6 or shrunk.trace() * inverse.square().sum() * rounding < 1):
        return inverse
    variances, directions = torch.linalg.eigh(shrunk)
    kept = variances > variances.max().clamp_min(0) * rounding
    return directions[:, kept] / variances[kept].sqrt()


def _inverse_factor(covariance: Tensor) -> Tensor | None:
    """Invert the upper Cholesky factor, if there is one. SciPy does half the work of torch, but on one core."""
    if torch.get_num_threads() >= _MANY_CORES:
        factor, failed = torch.linalg.cholesky_ex(covariance, upper=True)
        identity = torch.eye(len(factor), dtype=factor.dtype)
        return None if failed else torch.linalg.solve_triangular(factor, identity, upper=True).contiguous()
    with one_blas_thread():
        factor, failed = dpotrf(covariance.numpy())
        return None if failed else torch.from_numpy(np.ascontiguousarray(dtrtri(factor)[0]))


def discriminant(moments: Moments, is_balanced: bool, shrinkage: float | None = SHRINKAGE) -> State:
    """The map onto the span of the whitened class means, and those means in it."""
    if shrinkage not in moments.fits:
        whiten = within_whitening(moments, is_balanced, shrinkage)
        means = moments.class_means @ whiten
        if len(means) <= means.shape[1]:
            span = torch.linalg.svd((means - means.mean(dim=0)).T, full_matrices=False).U[:, : len(means) - 1]
            whiten, means = whiten @ span, means @ span
        moments.fits[shrinkage] = {"centre": moments.mean, "transform": whiten, "means": means}
    return dict(moments.fits[shrinkage])


def within_whitening(moments: Moments, is_balanced: bool, shrinkage: float | None) -> Tensor:
    """Compute the matrix that whitens the features' scatter within the classes."""
    if (key := ("whitening", shrinkage)) not in moments.fits:
        moments.fits[key] = _whitening_by_part(moments, is_balanced, shrinkage)
    return moments.fits[key]


def _whitening_by_part(moments: Moments, is_balanced: bool, shrinkage: float | None) -> Tensor:
    """Each part is whitened alone, and then weighted so that it sets the class means as far apart as the first does.

    Tuned features part the images that they have learnt all too well, so a common covariance would ignore the others.
    """

    def of_part(part: slice) -> Tensor:
        if is_balanced:
            return whitening(moments.within[part, part], moments.count, shrinkage, moments.dropped)
        scale = moments.scale(is_balanced)[part]
        return scale.unsqueeze(1) * whitening(moments.within[part, part] * scale.outer(scale), moments.count, shrinkage)

    if not moments.parts:
        return of_part(slice(None))
    parts = [slice(start, end) for start, end in pairwise(accumulate(moments.parts, initial=0))]
    blocks = [of_part(part) for part in parts]
    spreads = [
        (moments.class_means[:, part] @ block).norm().clamp_min(1e-9) for part, block in zip(parts, blocks, strict=True)
    ]
    return torch.block_diag(*(block * spreads[0] / spread for block, spread in zip(blocks, spreads, strict=True)))


def with_background(moments: Moments, state: State) -> State:
    """Adds the map that whitens all the projected images as one Gaussian."""
    return state | {"background": whitening(state["transform"].T @ moments.covariance @ state["transform"], 0, 0)}


def projected(features: Tensor, state: State) -> Tensor:
    return (features - state["centre"]) @ state["transform"]


def squared_distances(points: Tensor, means: Tensor) -> Tensor:
    return torch.addmm(means.square().sum(dim=1), points, means.T, alpha=-2) + points.square().sum(dim=1, keepdim=True)


def nearest_mean(points: Tensor, state: State) -> Tensor:
    return squared_distances(points, state["means"]).amin(dim=1).clamp_min(0)


def relative_distance(points: Tensor, state: State) -> Tensor:
    return nearest_mean(points, state) - (points @ state["background"]).square().sum(dim=1)


class Mahalanobis(Score):
    """Lee et al., 2018, arXiv:1807.03888."""

    name: str = "mahalanobis"
    shrinkage: Shrinkage | None = None

    reads: ClassVar[tuple[str, ...]] = ("features",)

    def refusal(self, capabilities: ModelCapabilities) -> str | None:
        return too_wide_for_covariance(capabilities) or super().refusal(capabilities)

    def moments(self, known: FitData) -> Moments:
        return known.moments

    def fit(self, known: FitData) -> State:
        moments = self.moments(known)
        transform = whitening(moments.within, moments.count, self.shrinkage)
        return {"centre": moments.mean, "transform": transform, "means": moments.class_means @ transform}

    def compute(self, outputs: Outputs, state: State) -> Tensor:
        return nearest_mean(projected(outputs.features, state), state)


class MahalanobisPlusPlus(Mahalanobis):
    """Mahalanobis on features of unit length. Müller and Hein, 2025."""

    name: str = "mahalanobis_pp"

    def moments(self, known: FitData) -> Moments:
        return Moments.of(unit_length(known.train.features), known.train_labels, int(known.labels.max()) + 1)

    def compute(self, outputs: Outputs, state: State) -> Tensor:
        return nearest_mean(projected(unit_length(outputs.features), state), state)


class RelativeMahalanobis(Mahalanobis):
    """Less the distance under one Gaussian of all the classes. Ren et al., 2021, arXiv:2106.09022."""

    name: str = "relative_mahalanobis"

    def fit(self, known: FitData) -> State:
        background = whitening(known.moments.covariance, known.moments.count, self.shrinkage)
        return super().fit(known) | {"background": background}

    def compute(self, outputs: Outputs, state: State) -> Tensor:
        background = ((outputs.features - state["centre"]) @ state["background"]).square().sum(dim=1)
        return super().compute(outputs, state) - background


class Discriminant(Mahalanobis):
    """Mahalanobis within the span of the class means, which leaves out pose and background."""

    name: str = "discriminant"
    shrinkage: Shrinkage | None = SHRINKAGE

    def revision(self) -> str | None:
        return "2"

    def fit(self, known: FitData) -> State:
        return discriminant(known.moments, known.is_balanced, self.shrinkage)


class RelativeDiscriminant(Discriminant):
    """Less the distance under one Gaussian in that span, which removes what is merely far from the centre."""

    name: str = "relative_discriminant"

    def fit(self, known: FitData) -> State:
        return with_background(known.moments, super().fit(known))

    def compute(self, outputs: Outputs, state: State) -> Tensor:
        return relative_distance(projected(outputs.features, state), state)


class AngularDiscriminant(RelativeDiscriminant):
    """Adds the angle to the nearest class mean in that span, which errs on other images. Both weigh the same."""

    name: str = "angular_discriminant"

    def fit(self, known: FitData) -> State:
        state, some = super().fit(known), known.outputs.features[known.folds.sample(_SPREAD_IMAGES)].double()
        distance_spread, angle_spread = self._terms(some, state).std(dim=0, correction=0).clamp_min(1e-6)
        return state | {"angle_weight": distance_spread / angle_spread}

    def compute(self, outputs: Outputs, state: State) -> Tensor:
        distance, angle = self._terms(outputs.features, state).unbind(dim=1)
        return distance + state["angle_weight"] * angle

    def _terms(self, features: Tensor, state: State) -> Tensor:
        points = projected(features, state)
        cosines = unit_length(points) @ unit_length(state["means"]).T
        # The weight differs from fold to fold. With a bare cosine, that would shift all of a fold's scores.
        return torch.stack([relative_distance(points, state), 1 - cosines.amax(dim=1)], dim=1)
