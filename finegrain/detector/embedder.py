"""From pictures to a network's outputs."""

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, cast
from weakref import WeakKeyDictionary

import numpy as np
from torch import Tensor, nn

from finegrain.compute.large_tensors import chunks, joined
from finegrain.detector.inputs import Picture, as_features, as_pictures, by_frame, frame_of, name_of
from finegrain.detector.reader import Reader
from finegrain.files.pages import warn_of_further_pages
from finegrain.images.batches import as_input
from finegrain.inference.inputs import batch_size_for
from finegrain.inference.passes import head_of
from finegrain.methods.base import Method
from finegrain.methods.baseline import Baseline
from finegrain.models.backbones.base import Backbone
from finegrain.models.heads.linear import Classifier
from finegrain.models.network import Network
from finegrain.models.outputs import Outputs
from finegrain.runtime.errors import InputError
from finegrain.scores.base import ModelScore
from finegrain.scores.fitted import Fitted

NOVEL = "novel score"
"""The output that holds the values of a score that runs the model."""
_RUNNING: WeakKeyDictionary[nn.Module, threading.Lock] = WeakKeyDictionary()


@dataclass(frozen=True)
class EmbeddedBatch:
    names: list[str]
    errors: list[str]
    outputs: Outputs
    """One row per picture that is not broken."""
    pictures: Sequence[Picture] = ()

    def features(self) -> Tensor:
        if broken := [
            f"{name or f'pictures[{number}]'}: the image is broken ({error})."
            for number, (name, error) in enumerate(zip(self.names, self.errors, strict=True))
            if error
        ]:
            raise InputError(*broken, "Restore or remove the broken image(s).")
        return self.outputs.features


@dataclass(frozen=True)
class Embedder:
    network: Network
    reader: Reader
    method: Method = Baseline()
    """What builds the network again when it is loaded."""
    learnt_from: frozenset[str] = frozenset()
    """The hashes of the examples that the backbone was tuned on."""

    @property
    def reads_pictures(self) -> bool:
        return not self.reader.model.given_width

    def with_banner(self, banner: int | None) -> "Embedder":
        return self if banner is None else replace(self, reader=replace(self.reader, banner=banner))

    def embed(
        self,
        given: Any,
        novel: Fitted,
        origin: str,
        feature_names: Sequence[str] | None = None,
        advance: Callable[[float], None] = lambda _: None,
    ) -> EmbeddedBatch:
        """Of pictures or features. The `novel` score is computed on the way if it has to run the model."""
        items = list(given) if isinstance(given, Iterator) and not hasattr(given, "read") else given
        if (pictures := as_pictures(items, self.reads_pictures)) is None:
            if not isinstance(self.network, Classifier) and self.reads_pictures or isinstance(novel.score, ModelScore):
                raise InputError(f"{origin}: its verdicts need more than the features. Pass the pictures.")
            return self._of_features(items, novel, feature_names)
        if pictures and not self.reads_pictures:
            raise InputError(f"{origin}: it was fitted on embeddings, and cannot read pictures. Pass their embeddings.")
        warn_of_further_pages(frame_of(run[0]) for run in by_frame(pictures))
        return self.of_pixels(self.reader.all_pixels(pictures, 2 * self.batch_size), pictures, novel, advance)

    @property
    def batch_size(self) -> int:
        return batch_size_for(self.reader.model.image_size, self.network.device)

    def of_pixels(
        self,
        decoded: Iterator[Any],
        pictures: Sequence[Picture],
        novel: Fitted,
        advance: Callable[[float], None] = lambda _: None,
    ) -> EmbeddedBatch:
        reader, device, count, errors, parts = self.reader, self.network.device, self.batch_size, [], []
        while batch := list(islice(decoded, count)):
            errors += [pixels if isinstance(pixels, str) else "" for pixels in batch]
            if sound := [pixels for pixels in batch if not isinstance(pixels, str)]:
                parts.append(self._outputs(as_input(np.stack(sound), device), novel))
            advance(len(batch))
        parts = parts or [self._outputs(reader.model.blank(1).to(device), novel).rows(slice(0))]
        outputs = parts[0] if len(parts) == 1 else Outputs(joined(parts, errors.count("")))
        return EmbeddedBatch(list(map(name_of, pictures)), errors, outputs, pictures)

    def _of_features(self, given: Any, novel: Fitted, names: Sequence[str] | None) -> EmbeddedBatch:
        network, backbone = self.network, cast(Backbone, self.network.backbone)
        features = as_features(given, backbone.width, names)
        if type(network) is Classifier:
            outputs = Outputs({"features": features}, head_of(network))
        else:
            inputs = (backbone.as_cached(features[rows].to(network.device)) for rows in chunks(len(features)))
            outputs = Outputs(joined((self._outputs(part, novel) for part in inputs), len(features)))
        return EmbeddedBatch([""] * len(features), [""] * len(features), outputs)

    def _outputs(self, inputs: Tensor, novel: Fitted) -> Outputs:
        network = self.network
        # Hooks and dropout passes keep state in the layers, which detectors made by `add` share.
        with _RUNNING.setdefault(network.frozen_trunk() or network, threading.Lock()):
            outputs = Outputs({name: tensor.float().cpu() for name, tensor in network.infer(inputs).items()})
            if probed := novel.inputs(network, inputs):
                outputs[NOVEL] = novel(probed)
        return outputs
