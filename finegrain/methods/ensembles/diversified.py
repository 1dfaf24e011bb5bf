"""Ensembles whose members are trained to disagree."""

from abc import abstractmethod
from typing import Annotated, Any

import torch
from numpy.random import Generator
from pydantic import Field, NonNegativeFloat, PositiveFloat
from torch import Tensor
from torch.nn.functional import cross_entropy

from finegrain.data.loader import Batch
from finegrain.methods.ensembles.deep import Members
from finegrain.methods.ensembles.network import Ensemble


def disagreement(logits: Tensor) -> Tensor:
    """A2D's term per image, between the first member and each of the others, about that other's predicted class."""
    probabilities = logits.float().softmax(dim=2)
    a, predicted = probabilities[:, 1:].max(dim=2)
    b = probabilities[:, 0].gather(1, predicted)
    return -(a * (1 - b) + b * (1 - a) + 1e-9).log().mean(dim=1)


def hardness(losses: Tensor, floor: float) -> Tensor:
    """The floor keeps the weights from growing without end once the training set is learnt."""
    return losses.detach() / losses.detach().mean().clamp_min(floor).square()


def dependence(logits: Tensor) -> Tensor:
    """DivDis's term: the mutual information of two members' predictions over the batch, averaged over pairs."""
    probabilities = logits.float().softmax(dim=2)
    first, second = torch.triu_indices(logits.shape[1], logits.shape[1], offset=1, device=logits.device)
    joint = torch.einsum("npi,npj->pij", probabilities[:, first], probabilities[:, second]) / len(logits)
    means = probabilities.mean(dim=0)
    apart = means[first].unsqueeze(2) * means[second].unsqueeze(1)
    return (joint * (joint.clamp_min(1e-12).log() - apart.clamp_min(1e-12).log())).sum(dim=(1, 2)).mean()


class Diversified(Members):
    weight: NonNegativeFloat = 0.5
    active: Annotated[int, Field(ge=2)] = 2
    """How many members, drawn at random, run and learn in each step."""

    default_scores = ("pds", "msp", "energy", "mutual_information", "logit_variance")

    def model_defaults(self, has_weights: bool) -> dict[str, Any]:
        return {"freeze": "all"} if has_weights else {}

    @abstractmethod
    def diversity(self, known: Tensor, outliers: Tensor, targets: Tensor) -> Tensor:
        """From the active members' logits, each images x members x classes."""

    def losses(self, model: Ensemble, batch: Batch, rng: Generator) -> dict[str, Tensor]:
        active = rng.permutation(self.members)[: self.active].tolist()
        logits = model.logits_of(active, torch.cat([batch.images, batch.outliers]))
        known, outliers = logits.split([len(batch.images), len(batch.outliers)])
        return {
            "known": cross_entropy(known.flatten(0, 1), batch.targets.repeat_interleave(len(active), dim=0)),
            "diversity": self.weight * self.diversity(known, outliers, batch.targets),
        }


class HDR(Diversified):
    """Disagree on the training images that the ensemble finds hard. Rubinstein et al., 2024, arXiv:2409.16797."""

    name: str = "hdr"
    floor: PositiveFloat = 1.0

    def diversity(self, known: Tensor, outliers: Tensor, targets: Tensor) -> Tensor:
        weights = hardness(cross_entropy(known.mean(dim=1), targets, reduction="none"), self.floor)
        return (weights * disagreement(known)).mean()


class A2D(Diversified):
    """Agree to disagree, on outliers. Pagliardini et al., 2023, arXiv:2202.04414."""

    name: str = "a2d"

    @property
    def outlier_ratio(self) -> float:
        return 1

    def diversity(self, known: Tensor, outliers: Tensor, targets: Tensor) -> Tensor:
        return disagreement(outliers).mean()


class DivDis(A2D):
    """Predict independently of each other on outliers. Lee et al., 2023, arXiv:2202.03418."""

    name: str = "divdis"

    def diversity(self, known: Tensor, outliers: Tensor, targets: Tensor) -> Tensor:
        return dependence(outliers)
