"""Fitting scores on known images, and applying them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from finegrain.evaluation.saved import SavedOutputs
from finegrain.evaluation.shifted import Copies
from finegrain.files.digests import shuffled
from finegrain.files.progress import progress
from finegrain.measures.detection import detection_metrics
from finegrain.measures.intervals import Floats
from finegrain.models.inputs import Inputs, pixel_inputs
from finegrain.models.network import Network, Outputs
from finegrain.models.settings import ModelSettings
from finegrain.models.spill import chunks
from finegrain.scores.base import Known, ModelScore, Offer, Score, State
from finegrain.splits.manifest import Split

_PROBED_AT_ONCE = 16


@dataclass(frozen=True)
class Fitted:
    score: Score
    state: State

    def __call__(self, outputs: Outputs) -> Tensor:
        with torch.no_grad():
            parts = (outputs.rows(rows, torch.float64) for rows in chunks(len(next(iter(outputs.values())))))
            return torch.cat([self.score.compute(part, self.state).double() for part in parts])

    def inputs(self, network: Network, images: Tensor) -> Outputs | None:
        """What a score that runs the model reads in place of the model's outputs."""
        if not isinstance(self.score, ModelScore):
            return None
        return Outputs({name: part.cpu() for name, part in self.score.probe(network, images, self.state).items()})


@dataclass
class Scorer:
    split: Split
    saved: SavedOutputs
    selection: pd.Series
    """The validation rows that may choose a temperature or a setting."""
    model: tuple[Callable[[], Network], ModelSettings] | None
    """Loads the network, for the scores that run it."""
    copies: Copies | None = None
    twice: Sequence[Score] = ()
    """The scores that will be asked for again, whose fits and values are therefore kept."""
    _kept: list[tuple[Score, Fitted, Floats]] = field(default_factory=list, init=False)

    @cached_property
    def known(self) -> Known:
        labels, is_train = torch.tensor(self.split.labels()), self.split.manifest.set == "train"
        train, val = self.outputs(is_train, torch.float64), self.outputs(self.selection, torch.float64)
        train_labels, val_labels = labels[is_train.tolist()], labels[self.selection.tolist()]
        return Known(train, train_labels, val, val_labels, self.split.classes, self.saved.head, self._with_images)

    def _with_images(self, count: int) -> tuple[Network, Iterator[Tensor]]:
        assert self.model
        network, train = self.model[0](), self.split.manifest[self.split.manifest.set == "train"]
        chosen = train[train.id.isin(shuffled(train.id, "fitting images")[:count])]
        return network, pixel_inputs(chosen, self.split.sources, self.model[1]).batches(network.device)

    @property
    def offer(self) -> Offer:
        model = self.model
        return self.saved.offer(self.split, (lambda: model[0]().parameter_sizes()) if model else None)

    def outputs(self, rows: pd.Series, dtype: torch.dtype | None = None) -> Outputs:
        return self.saved.outputs.rows(torch.tensor(rows.to_numpy()), dtype)

    def fit(self, score: Score) -> Fitted:
        if fitted := next((fitted for asked, fitted, _ in self._kept if asked == score), None):
            return fitted
        fitted = self._tuned(score)
        if score in self.twice:
            self._kept.append((score, fitted, self.values(fitted, self.split.manifest.set != "train")))
        return fitted

    def _tuned(self, score: Score) -> Fitted:
        """Of the settings under `tune`, those that best tell the tuning hold-outs from validation images."""
        if not score.tune:
            return Fitted(score, score.fit(self.known))

        def auroc(fitted: Fitted) -> float:
            sides = [self.values(fitted, rows) for rows in (self.selection, self.split.manifest.role == "tuning")]
            return detection_metrics(*sides)["auroc"] if np.isfinite(np.concatenate(sides)).all() else 0.0

        return max(map(self._tuned, score.candidates()), key=auroc)

    def values(self, fitted: Fitted, rows: pd.Series) -> Floats:
        """Of some rows outside `train`."""
        for _, kept, values in self._kept:
            if kept is fitted:
                return values[rows[self.split.manifest.set != "train"].to_numpy()]
        if not isinstance(fitted.score, ModelScore) or self.model is None:
            return fitted(self.outputs(rows)).numpy()
        images = self.split.manifest[rows]
        inputs = pixel_inputs(images.drop_duplicates("id"), self.split.sources, self.model[1])
        return self._probed(fitted, inputs)[pd.factorize(images.id)[0]]

    def column(self, fitted: Fitted) -> Floats:
        """The values of the evaluated rows, and then those of their corrupted copies."""
        parts = [self.values(fitted, self.split.manifest.set != "train")]
        if self.copies and isinstance(fitted.score, ModelScore):
            parts += [self._probed(fitted, inputs) for inputs in self.copies.inputs()]
        elif self.copies:
            parts.append(fitted(self.saved.shifted).numpy())
        return np.concatenate(parts)

    def _probed(self, fitted: Fitted, inputs: Inputs) -> Floats:
        assert self.model
        network, parts = self.model[0]().eval(), []
        with progress(f"Scoring with {fitted.score.name}", len(inputs)) as advance:
            for batch in inputs.batches(network.device):
                for images in batch.split(_PROBED_AT_ONCE):
                    parts.append(fitted(fitted.inputs(network, images) or Outputs()))
                    advance(len(images))
        return torch.cat(parts).numpy()


def score_faults(score: Score, offer: Offer, split: Split, at: str) -> list[str]:
    if score.tune and not split.sets("tuning"):
        return [
            f"{at}: '{score.name}' has settings to tune, and the hierarchy has no `tuning` hold-outs to choose them "
            "on. Add some, or fix the settings."
        ]
    reason = next(filter(None, (candidate.refusal(offer) for candidate in score.candidates())), None)
    return [f"{at}: '{score.name}' does not suit this model: {reason}. Choose another score."] if reason else []
