"""DUQ: one radial kernel per class, around a centroid that follows the class's images."""

from collections.abc import Callable
from typing import Any, Self

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from finegrain._util import distributed
from finegrain._util.config import Fraction
from finegrain.models.backbones.base import Backbone
from finegrain.models.heads.linear import Classifier, HeadSettings
from finegrain.models.network import best_temperature
from finegrain.models.outputs import Outputs
from finegrain.models.standardise import Standardise

_FIRST_COUNT = 13.0


class Duq(HeadSettings):
    """van Amersfoort et al., 2020, arXiv:2003.02037."""

    name: str = "duq"
    embedding: PositiveInt = 512
    length_scale: PositiveFloat = 0.1
    penalty: NonNegativeFloat = 0.5
    momentum: Fraction = 0.999

    @property
    def default_scores(self) -> tuple[str, ...]:
        return ("kernel_distance",)

    def for_fine_tuning(self) -> Self:
        """The penalty asks for gradients of length 1. A trained backbone's are 20, and it forgets all to get there."""
        return self if "penalty" in self.model_fields_set else self.model_copy(update={"penalty": 0.0})

    def build(self, backbone: Backbone, classes: int) -> Classifier:
        return DuqClassifier(backbone, classes, self)


class KernelHead(nn.Module):
    sums: Tensor
    counts: Tensor
    temperature: Tensor

    def __init__(self, width: int, classes: int, settings: Duq) -> None:
        super().__init__()
        self.settings = settings
        self.standardise = Standardise(width)
        self.embed = nn.Linear(width, classes * settings.embedding, bias=False)
        nn.init.normal_(self.embed.weight, std=(2 / (classes * width)) ** 0.5)
        self.register_buffer("sums", _FIRST_COUNT * 0.05 * torch.randn(classes, settings.embedding))
        self.register_buffer("counts", torch.full((classes, 1), _FIRST_COUNT))
        self.register_buffer("temperature", torch.tensor(1.0))

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *others: Any) -> None:
        state.setdefault(f"{prefix}temperature", torch.tensor(1.0))  # Format 1 has none.
        super()._load_from_state_dict(state, prefix, *others)

    @torch.no_grad()
    def place(self, features: Tensor, labels: Tensor) -> None:
        """Each centroid starts among its class's images. From a random start, a short training never gets there."""
        weights, distances = self.embed.weight.unflatten(0, self.sums.shape), []
        for label in labels.unique().tolist():
            embedded = self.standardise(features[labels == label].to(weights.device)) @ weights[label].T
            self.sums[label] = _FIRST_COUNT * embedded.mean(dim=0)
            distances.append((embedded - embedded.mean(dim=0)).square().mean(dim=1))
        if (spread := torch.cat(distances).mean()) > 0:  # Then a usual image has a kernel of 0.6.
            for tensor in (self.embed.weight, self.sums):
                tensor.mul_(self.settings.length_scale / spread.sqrt())

    def embeddings(self, features: Tensor) -> Tensor:
        return self.embed(self.standardise(features)).unflatten(1, self.sums.shape).float()

    def log_kernels(self, embeddings: Tensor) -> Tensor:
        return -(embeddings - self.sums / self.counts).square().mean(dim=2) / (2 * self.settings.length_scale**2)

    @torch.no_grad()
    def follow(self, embeddings: Tensor, targets: Tensor) -> None:
        share = 1 - self.settings.momentum
        self.sums.lerp_(distributed.summed((embeddings * targets.unsqueeze(2)).sum(dim=0)), share)
        self.counts.lerp_(distributed.summed(targets.sum(dim=0)).unsqueeze(1), share)


class DuqClassifier(Classifier):
    """Its logits are the kernels' logarithms, over a temperature. Kernels alone are no probabilities of classes."""

    def __init__(self, backbone: Backbone, num_classes: int, settings: Duq) -> None:
        super().__init__(backbone, num_classes)
        self.head = KernelHead(backbone.width, num_classes, settings)
        self._last_step: tuple[Tensor, Tensor] | None = None

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        features = self.backbone(images)
        logits = self.head.log_kernels(self.head.embeddings(features))
        return {"logits": logits / self.head.temperature, "features": features, "kernels": logits}

    def linear_map(self) -> None:
        return None

    def known_losses(self, images: Tensor, targets: Tensor) -> dict[str, Tensor]:
        # The penalty keeps a backbone from collapsing its inputs, which a frozen one cannot come to do.
        penalty = 0 if self.backbone.is_frozen else self.head.settings.penalty
        images = images.detach().requires_grad_(penalty > 0)
        with sdpa_kernel(SDPBackend.MATH):  # Fused attention has no second derivative.
            embeddings = self.head.embeddings(self.backbone(images))
        logs = self.head.log_kernels(embeddings)
        self._last_step = embeddings.detach(), targets
        losses = {"known": -(targets * logs + (1 - targets) * (-logs.clamp_max(-1e-7).expm1()).log()).mean()}
        if penalty:
            (gradient,) = torch.autograd.grad(logs.exp().sum(), images, create_graph=True)
            lengths = (gradient * self.backbone.normalise.std).flatten(1).norm(dim=1)  # Per normalised pixel.
            losses["gradient_penalty"] = penalty * (lengths - 1).square().mean()
        return losses

    def start(self, train: Callable[[], Outputs], labels: Tensor) -> None:
        if not self.head.standardise.is_fixed:  # Or else an init has given its own centroids.
            self.head.place(train().features, labels)

    def finish(self, train: Callable[[], Outputs], val: Callable[[], Outputs], val_labels: Tensor) -> None:
        if len(val_labels):
            self.head.temperature.fill_(best_temperature(val()["kernels"], val_labels, 0.02, 50))

    def constrain(self, is_first: bool) -> None:
        if self._last_step:
            self.head.follow(*self._last_step)
            self._last_step = None
