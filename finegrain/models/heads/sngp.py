"""SNGP: a backbone that keeps distances, under a Gaussian process made of random features."""

import math
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt, model_validator
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from finegrain._util.config import Fraction
from finegrain.models.backbones.base import Backbone
from finegrain.models.heads.linear import Classifier, HeadSettings
from finegrain.models.heads.spectral import SpectralBound
from finegrain.models.outputs import Outputs, averaged
from finegrain.models.standardise import Standardise

_BATCH = 128
_FACTORS = [0.0, *np.geomspace(1e-2, 1e3, 51)]

_PAPER = {
    "orthogonal": False,
    "length_scale": 2.0,
    "scale_features": True,
    "projection": 128,
    "layer_norm": True,
    "precision": "per_class",
    "discount": 0.999,
    "ridge": 0.001,
    "prediction": "monte_carlo",
}


class Sngp(HeadSettings):
    """Liu et al., 2020, arXiv:2006.10108. The defaults are those of the authors' code."""

    name: str = "sngp"
    preset: Literal["code", "paper"] = "code"
    spectral_bound: PositiveFloat | None = 6.0
    gaussian_process: bool = True
    random_features: PositiveInt = 1024
    orthogonal: bool = True
    length_scale: PositiveFloat = 20.0
    scale_features: bool = False
    projection: PositiveInt | None = None
    layer_norm: bool = False
    precision: Literal["shared", "per_class"] = "shared"
    discount: Fraction | None = None
    ridge: PositiveFloat = 1.0
    prediction: Literal["mean_field", "monte_carlo"] = "mean_field"
    mean_field_factor: NonNegativeFloat | None = None
    """By default the one with the least validation loss."""
    samples: PositiveInt = 10

    @model_validator(mode="before")
    @classmethod
    def _preset(cls, data: Any) -> Any:
        return _PAPER | data if isinstance(data, dict) and data.get("preset") == "paper" else data

    @property
    def default_scores(self) -> tuple[str, ...]:
        return ("dempster_shafer", "gp_variance") if self.gaussian_process else ("dempster_shafer",)

    def build(self, backbone: Backbone, classes: int) -> Classifier:
        return SngpClassifier(backbone, classes, self)

    @property
    def fits_on_val(self) -> bool:
        return self.gaussian_process and self.prediction == "mean_field" and self.mean_field_factor is None


def random_directions(width: int, count: int, orthogonal: bool) -> Tensor:
    """Columns that are each standard normal. Orthogonal ones cover the directions more evenly."""
    normal = torch.randn(width, count)
    if not orthogonal:
        return normal
    blocks = [nn.init.orthogonal_(torch.empty(width, width)) for _ in range(math.ceil(count / width))]
    return torch.cat(blocks, dim=1)[:, :count] * normal.norm(dim=0)


class GaussianProcessHead(nn.Module):
    projection: Tensor | None
    directions: Tensor
    phases: Tensor
    root: Tensor
    """For each precision, a matrix R with variance = |φ R|². It is zero until the precision is fitted."""
    factor: Tensor
    noise: Tensor

    def __init__(self, width: int, classes: int, settings: Sngp) -> None:
        super().__init__()
        self.settings, inner, count = settings, settings.projection or width, settings.random_features
        self.standardise = Standardise(width)
        self.register_buffer(
            "projection", torch.randn(width, inner) / math.sqrt(width) if settings.projection else None
        )
        self.norm = nn.LayerNorm(inner) if settings.layer_norm else nn.Identity()
        self.register_buffer("directions", random_directions(inner, count, settings.orthogonal) / settings.length_scale)
        self.register_buffer("phases", 2 * math.pi * torch.rand(count))
        self.output = nn.Linear(count, classes, bias=False)
        nn.init.xavier_uniform_(self.output.weight)
        self.register_buffer("root", torch.zeros(classes if settings.precision == "per_class" else 1, count, count))
        self.register_buffer("factor", torch.tensor(settings.mean_field_factor or 0.0))
        self.register_buffer("noise", torch.randn(settings.samples, classes))  # Fixed, so answers can be repeated.

    def random_features(self, features: Tensor) -> Tensor:
        features = self.standardise(features)
        features = self.norm(features if self.projection is None else features @ self.projection)
        waves = (features @ self.directions + self.phases).cos()
        return waves * math.sqrt(2 / len(self.phases)) if self.settings.scale_features else waves

    def moments(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """The logits' means, and their variance: one column per precision."""
        waves = self.random_features(features)
        return self.output(waves), (waves @ self.root).square().sum(dim=2).T

    def forward(self, features: Tensor) -> dict[str, Tensor]:
        if self.training:
            return {"logits": self.output(self.random_features(features))}
        mean, variance = self.moments(features)
        if self.settings.prediction == "mean_field":
            return {"logits": mean / (1 + self.factor * variance).sqrt(), "variance": variance}
        samples = mean.unsqueeze(1) + variance.clamp_min(1e-12).sqrt().unsqueeze(1) * self.noise
        return {"logits": averaged(samples, "probabilities"), "variance": variance}

    @torch.no_grad()
    def fit_precision(self, features: Tensor) -> None:
        """Laplace's approximation, from exactly one pass over the training features."""
        discount, ridge = self.settings.discount, self.settings.ridge
        waves = self.random_features(features[torch.randperm(len(features))])
        probabilities = self.output(waves).cpu().double().softmax(dim=1)
        weights = (
            probabilities * (1 - probabilities)
            if self.settings.precision == "per_class"
            else torch.ones_like(probabilities[:, :1])
        )
        if discount:  # A moving average over batches gives each image this share.
            for age, batch in enumerate(reversed(weights.split(_BATCH))):
                batch *= (1 - discount) * discount**age / len(batch)
        identity, waves = torch.eye(waves.shape[1], dtype=torch.float64), waves.cpu().double()
        for root, class_weights in zip(self.root, weights.T, strict=True):
            lower = torch.linalg.cholesky(ridge * identity + waves.T @ (class_weights.unsqueeze(1) * waves))
            root.copy_((math.sqrt(ridge) * torch.linalg.solve_triangular(lower.T, identity, upper=True)).float())

    @torch.no_grad()
    def fit_factor(self, features: Tensor, labels: Tensor) -> None:
        mean, variance = self.moments(features)
        self.factor.fill_(
            min(_FACTORS, key=lambda factor: cross_entropy(mean / (1 + factor * variance).sqrt(), labels).item())
        )


class SngpClassifier(Classifier):
    """Either half may be switched off."""

    def __init__(self, backbone: Backbone, num_classes: int, settings: Sngp) -> None:
        super().__init__(backbone, num_classes)
        self.settings = settings
        if settings.gaussian_process:
            self.head = GaussianProcessHead(backbone.width, num_classes, settings)
        bound = settings.spectral_bound
        self.spectral = SpectralBound(backbone, backbone.settings.image_size, bound) if bound else None
        self.train()

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        if not self.settings.gaussian_process:
            return super().forward(images)
        features = self.backbone(images)
        return self.head(features) | {"features": features}

    def linear_map(self) -> tuple[Tensor, Tensor] | None:
        return None if self.settings.gaussian_process else super().linear_map()

    def constrain(self, is_first: bool) -> None:
        if self.spectral:
            self.spectral.enforce(is_first)

    def finish(self, train: Callable[[], Outputs], val: Callable[[], Outputs], val_labels: Tensor) -> None:
        if self.settings.gaussian_process:
            self.head.fit_precision(train().features.to(self.device))
        if self.settings.fits_on_val:
            self.head.fit_factor(val().features.to(self.device), val_labels.to(self.device))

    def describe(self) -> dict[str, Any]:
        return {"mean_field_factor": self.head.factor.item()} if self.settings.fits_on_val else {}
