"""Fitting scores on known images, and applying them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from finegrain.evaluation.outputs import SavedOutputs
from finegrain.evaluation.shift import CorruptedTestSet
from finegrain.inference.inputs import Inputs, pixel_inputs
from finegrain.measures.intervals import Floats
from finegrain.models.backbones.text_tower import TextTower
from finegrain.models.heads.linear import trunk_of
from finegrain.models.network import Network
from finegrain.models.outputs import Outputs
from finegrain.models.settings import SHRINKAGE, ModelSettings
from finegrain.runtime.hashing import shuffled
from finegrain.runtime.progress import progress
from finegrain.scores.base import ModelCapabilities, ModelScore, Score
from finegrain.scores.fit_data import FitData
from finegrain.scores.fitted import Fitted, tuned
from finegrain.splits.manifest import Split

_PROBED_AT_ONCE = 16


class Model(NamedTuple):
    load: Callable[[], Network]
    settings: ModelSettings


@dataclass
class Scorer:
    split: Split
    saved: SavedOutputs
    selection: pd.Series
    """The validation rows that may choose a temperature or a setting."""
    model: Model | None
    """For the scores that run the network."""
    copies: CorruptedTestSet | None = None
    kept_scores: Sequence[Score] = ()
    """The scores that will be asked for again, whose fits and values are therefore kept."""
    _kept: list[tuple[Score, Fitted, Floats]] = field(default_factory=list, init=False)

    @cached_property
    def labels(self) -> Tensor:
        return torch.tensor(self.split.labels())

    @cached_property
    def groups(self) -> Tensor:
        return torch.tensor(self.split.group_numbers())

    @cached_property
    def known(self) -> FitData:
        is_train = self.split.manifest.set == "train"
        return FitData(
            self.outputs(is_train),
            self.labels[is_train.tolist()],
            self.outputs(self.selection, torch.float64),
            self.labels[self.selection.tolist()],
            self.split.classes,
            self.saved.head,
            self._with_images,
            self.split.hierarchy.levels,
            self.groups[is_train.tolist()],
            self.saved.is_balanced,
            self._text_tower,
            self.model.settings.shrinkage if self.model else SHRINKAGE,
        )

    def _text_tower(self) -> TextTower | None:
        is_possible = self.model and self.model.settings.freeze == "all" and "hf:" in str(self.model.settings.backbone)
        return TextTower.of(trunk_of(self.model.load())) if self.model and is_possible else None

    def _with_images(self, count: int) -> tuple[Network, Iterator[Tensor]]:
        assert self.model
        network, train = self.model.load(), self.split.manifest[self.split.manifest.set == "train"]
        chosen = train[train.id.isin(shuffled(train.id, "fitting images")[:count])]
        return network, pixel_inputs(chosen, self.split.sources, self.model.settings).batches(network.device)

    @property
    def capabilities(self) -> ModelCapabilities:
        model = self.model
        sizes = (lambda: model.load().parameter_sizes()) if model else None
        return self.saved.capabilities(self.split, sizes, bool(self._text_tower()))

    def outputs(self, rows: pd.Series, dtype: torch.dtype | None = None) -> Outputs:
        places = np.flatnonzero(rows.to_numpy())
        is_run = len(places) and places[-1] - places[0] == len(places) - 1  # These need no copy.
        return self.saved.outputs.rows(slice(places[0], places[-1] + 1) if is_run and not dtype else places, dtype)

    def fit(self, score: Score) -> Fitted:
        if fitted := next((fitted for asked, fitted, _ in self._kept if asked == score), None):
            return fitted
        sides = self.selection, self.split.manifest.role == "tuning"
        fitted = tuned(score, self.known, lambda candidate: [self.values(candidate, rows) for rows in sides])
        if score in self.kept_scores:
            self._kept.append((score, fitted, self.values(fitted, self.split.manifest.set != "train")))
        return fitted

    def values(self, fitted: Fitted, rows: pd.Series) -> Floats:
        """Of some rows outside `train`."""
        for _, kept, values in self._kept:
            if kept is fitted:
                return values[rows[self.split.manifest.set != "train"].to_numpy()]
        if not isinstance(fitted.score, ModelScore) or self.model is None:
            return fitted(self.outputs(rows)).numpy()
        images = self.split.manifest[rows]
        inputs = pixel_inputs(images.drop_duplicates("id"), self.split.sources, self.model.settings)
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
        network, parts = self.model.load().eval(), []
        with progress(f"Scoring with {fitted.score.name}", len(inputs)) as advance:
            for batch in inputs.batches(network.device):
                for images in batch.split(_PROBED_AT_ONCE):
                    parts.append(fitted(fitted.inputs(network, images) or Outputs()))
                    advance(len(images))
        return torch.cat(parts).numpy()


def score_faults(score: Score, capabilities: ModelCapabilities, split: Split, at: str) -> list[str]:
    if score.tune and not split.sets("tuning"):
        return [
            f"{at}: '{score.name}' has settings to tune, and the hierarchy has no `tuning` hold-outs to choose them "
            "on. Add some, or fix the settings."
        ]
    reason = next(filter(None, (candidate.refusal(capabilities) for candidate in score.candidates())), None)
    return [f"{at}: '{score.name}' does not suit this model: {reason}. Choose another score."] if reason else []
