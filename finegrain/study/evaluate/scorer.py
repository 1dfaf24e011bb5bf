"""Computing a run's scores, from its saved outputs or by running its model."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid

from finegrain._util.errors import InputError, suggest
from finegrain._util.hashing import shuffled
from finegrain._util.progress import progress
from finegrain.measures.intervals import Floats
from finegrain.models.backbones.text_tower import TextTower
from finegrain.models.features import Inputs, pixel_inputs
from finegrain.models.heads.linear import trunk_of
from finegrain.models.network import Network
from finegrain.models.outputs import Outputs
from finegrain.models.settings import SHRINKAGE, ModelSettings
from finegrain.scores.base import Fitted, ModelCapabilities, ModelScore, Score, tuned, unit_length
from finegrain.scores.fit_data import FitData
from finegrain.scores.folds import Folds
from finegrain.study.evaluate.outputs import SavedOutputs
from finegrain.study.evaluate.shift import CorruptedTestSet
from finegrain.study.images import images_of
from finegrain.study.splits.manifest import Split


def named_module(model: nn.Module, name: str) -> nn.Module:
    modules = {path.replace("_orig_mod.", ""): module for path, module in model.named_modules() if path}
    if name.replace("_orig_mod.", "") not in modules:
        raise InputError(f"features: the model has no module '{name}'. {suggest(name, modules)}")
    return modules[name.replace("_orig_mod.", "")]


def outputs_of_layer(layer: Any) -> int | None:
    """Of a linear layer or a 1 x 1 convolution, also a quantised one."""
    if isinstance(layer, torch.jit.ScriptModule):
        return None
    return (
        layer.out_channels
        if getattr(layer, "kernel_size", None) == (1, 1) and hasattr(layer, "out_channels")
        else getattr(layer, "out_features", None)
    )


def tensors_in(result: Any) -> list[Tensor]:
    """Those that a model returned, with any that is called `logits` alone."""
    result = getattr(result, "logits", result)
    if isinstance(result, Mapping):
        result = result["logits"] if "logits" in result else list(result.values())
    if isinstance(result, Tensor):
        return [result.dequantize() if result.is_quantized else result]
    return [tensor for part in result for tensor in tensors_in(part)] if isinstance(result, list | tuple) else []


def as_vectors(values: Tensor) -> Tensor:
    """The mean of a map or of tokens."""
    values = (values.dequantize() if values.is_quantized else values).float()
    return values.mean(dim=(2, 3)) if values.ndim == 4 else values.mean(dim=1) if values.ndim == 3 else values


def affine_match(made: Tensor, result: Tensor) -> tuple[Tensor, Tensor, Tensor] | None:
    """Columns, one factor and offsets that turn a layer's output into the result, as a temperature does."""
    tolerance = max(1e-4, 8 * torch.finfo(result.dtype).eps) if result.is_floating_point() else 0
    made, result = made.cpu().double(), result.flatten(1).cpu().double()
    a, b = made - made.mean(dim=0), result - result.mean(dim=0)
    if made.shape != result.shape:
        return None
    for columns in (torch.arange(made.shape[1]), (unit_length(b.T) @ unit_length(a.T).T).argmax(dim=1)):
        factor = (a[:, columns] * b).sum() / a.square().sum() if a.any() else torch.tensor(1.0).double()
        offsets = (result - factor * made[:, columns]).mean(dim=0)
        is_squashed = (
            (result >= 0).all() and (result <= 1).all() and not torch.allclose(offsets, 0 * offsets, atol=tolerance)
        )
        if (
            (factor * a[:, columns] - b).abs().max() <= tolerance * result.abs().max()
            and not is_squashed
            and result.logsumexp(dim=1).abs().max() > 0.03
        ):
            return columns, factor, offsets * (offsets.abs() > tolerance * result.abs().max())
    return None


def layer_map(layer: Any, columns: Tensor, factor: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor]:
    weight = layer.weight.detach().cpu().double().flatten(1)
    bias = weight.new_zeros(len(weight)) if layer.bias is None else layer.bias.detach().cpu().double()
    return factor * weight[columns], factor * bias[columns] + offsets


def squashed_kind(values: Tensor, made: Tensor | None) -> tuple[str, str] | None:
    """What a model's outputs are if they are no logits, and the function that made them so."""
    is_share = bool(values.min() >= 0 and values.max() <= 1)
    if is_share and (values.sum(dim=1) - 1).abs().max() < 0.03:
        return "probabilities", "softmax"
    if values.max() <= 0 and values.logsumexp(dim=1).abs().max() < 0.03:
        return "log-probabilities", "log_softmax"
    if (
        made is not None
        and as_vectors(made).shape == values.shape
        and torch.allclose(logsigmoid(as_vectors(made)), values, atol=0.03)
    ):
        return "log-probabilities", "logsigmoid"
    return ("probabilities", "sigmoid") if is_share else None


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
            Folds(self.labels[is_train.tolist()], len(self.split.classes), self.groups[is_train.tolist()]),
            self.outputs(self.selection, torch.float64),
            self.labels[self.selection.tolist()],
            self.split.classes,
            self.saved.head,
            model=self._with_images,
            levels=self.split.hierarchy.levels,
            is_balanced=self.saved.is_balanced,
            text_tower=self._text_tower,
            shrinkage=self.model.settings.shrinkage if self.model else SHRINKAGE,
            unlabelled=self.saved.unlabelled,
        )

    def _text_tower(self) -> TextTower | None:
        is_possible = self.model and self.model.settings.freeze == "all" and "hf:" in str(self.model.settings.backbone)
        return TextTower.of(trunk_of(self.model.load())) if self.model and is_possible else None

    def _with_images(self, count: int) -> tuple[Network, Iterator[Tensor]]:
        assert self.model
        network, train = self.model.load(), self.split.manifest[self.split.manifest.set == "train"]
        chosen = train[train.id.isin(shuffled(train.id, "fitting images")[:count])]
        return network, pixel_inputs(images_of(chosen, self.split.sources), self.model.settings).batches(network.device)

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
        inputs = pixel_inputs(images_of(images.drop_duplicates("id"), self.split.sources), self.model.settings)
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
