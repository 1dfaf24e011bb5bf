"""Scores from where a feature lies against the linear head."""

import torch
from pydantic import PositiveInt
from torch import Tensor

from finegrain.models.outputs import Outputs
from finegrain.scores.base import ModelCapabilities, Score, State, head_logits
from finegrain.scores.fit_data import FitData
from finegrain.scores.gaussian import too_wide_for_covariance


def _length(vectors: Tensor) -> Tensor:
    return vectors.square().sum(dim=1).sqrt().clamp_min(1e-30)


class VirtualLogit(Score):
    """ViM: what the main directions of the features leave over, against the energy. Wang et al., 2022."""

    name: str = "vim"
    dimensions: PositiveInt | None = None
    """By default 256, or half the feature width or of the training images if that is less."""

    reads = ("features", "linear")

    def refusal(self, capabilities: ModelCapabilities) -> str | None:
        if reason := too_wide_for_covariance(capabilities):
            return reason
        width, images = capabilities.width, capabilities.train_images
        if self.dimensions and self.dimensions >= min(width, images):
            return f"`dimensions` must be below the {width} features and the {images} training images"
        return super().refusal(capabilities)

    def revision(self) -> str | None:
        return "2"

    def fit(self, known: FitData) -> State:
        origin = -torch.linalg.pinv(known.head["weight"], rtol=1e-6) @ known.head["bias"]
        shifted = known.train.features - origin
        powers, directions = torch.linalg.eigh(shifted.T @ shifted)
        rank = int((powers > 1e-12 * powers.max()).sum())
        dimensions = self.dimensions or max(1, min(256, min(shifted.shape) // 2))
        if dimensions >= rank or (not self.dimensions and dimensions > 0.75 * rank):
            dimensions = max(1, rank // 2)  # Dead channels would leave nothing over to measure.
        rest = directions[:, :-dimensions]
        top_logit = head_logits(known.train.features, known.head).amax(dim=1).mean()
        return known.head | {"origin": origin, "rest": rest, "alpha": top_logit / _length(shifted @ rest).mean()}

    def compute(self, outputs: Outputs, state: State) -> Tensor:
        residual = _length((outputs.features - state["origin"]) @ state["rest"])
        return state["alpha"] * residual - head_logits(outputs.features, state).logsumexp(dim=1)


class BoundaryDistance(Score):
    """fDBD: the mean distance to the decision boundaries, over that to the mean feature. Liu and Qin, 2024."""

    name: str = "fdbd"

    reads = ("features", "linear")

    def fit(self, known: FitData) -> State:
        weight = known.head["weight"]
        gaps = (
            torch.cdist(weight, weight, compute_mode="donot_use_mm_for_euclid_dist").fill_diagonal_(1).clamp_min(1e-30)
        )
        return known.head | {"gaps": gaps, "mean": known.train.features.mean(dim=0)}

    def compute(self, outputs: Outputs, state: State) -> Tensor:
        logits = head_logits(outputs.features, state)
        distances = (logits.amax(dim=1, keepdim=True) - logits) / state["gaps"][logits.argmax(dim=1)]
        return -distances.sum(dim=1) / (logits.shape[1] - 1) / _length(outputs.features - state["mean"])
