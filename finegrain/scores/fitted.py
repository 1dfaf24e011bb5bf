"""A score with what it has learnt."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from finegrain.measures.detection import detection_metrics
from finegrain.measures.intervals import Floats
from finegrain.models.network import Network
from finegrain.models.outputs import Outputs
from finegrain.scores.base import ModelScore, Score, State
from finegrain.scores.fit_data import FitData


@dataclass(frozen=True)
class Fitted:
    score: Score
    state: State

    def __call__(self, outputs: Outputs) -> Tensor:
        with torch.no_grad():
            # As Python's numbers, since small tensors among the large ones would stop the heap from shrinking.
            parts = [self.score.compute(part, self.state).tolist() for part in outputs.parts()]
        return torch.tensor(list(chain.from_iterable(parts)), dtype=torch.float64)

    def inputs(self, network: Network, images: Tensor) -> Outputs | None:
        """What a score that runs the model reads in place of the model's outputs."""
        if not isinstance(self.score, ModelScore):
            return None
        return Outputs({name: part.cpu() for name, part in self.score.probe(network, images, self.state).items()})


def tuned(score: Score, known: FitData, sides: Callable[[Fitted], list[Floats]]) -> Fitted:
    """Of the settings under `tune`, those that best tell apart the known and unknown scores that `sides` gives."""

    def auroc(fitted: Fitted) -> float:
        values = sides(fitted)
        return detection_metrics(*values)["auroc"] if np.isfinite(np.concatenate(values)).all() else 0.0

    fits = (Fitted(candidate, candidate.fit(known)) for candidate in score.candidates())
    return max(fits, key=auroc) if score.tune else next(fits)
