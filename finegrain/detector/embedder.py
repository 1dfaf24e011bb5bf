"""From pictures to a network's outputs."""

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any, cast
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor, nn

from finegrain.compute.large_tensors import chunks, joined
from finegrain.detector.inputs import Crop, Picture, as_features, as_pictures, name_of
from finegrain.files.framing import SQUEEZED, Framing
from finegrain.files.pictures import PictureError, Size, ValueRange, decode, thumbnail
from finegrain.images.batches import as_input
from finegrain.images.store import centre_crop
from finegrain.inference.inputs import batch_size_for
from finegrain.inference.passes import head_of
from finegrain.methods.base import Method
from finegrain.methods.baseline import Baseline
from finegrain.models.backbones.base import Backbone
from finegrain.models.heads.linear import Classifier
from finegrain.models.network import Network
from finegrain.models.outputs import Outputs
from finegrain.models.settings import ModelSettings
from finegrain.runtime.errors import InputError
from finegrain.runtime.hashing import digest, digest_bytes
from finegrain.runtime.threads import in_threads
from finegrain.scores.base import ModelScore
from finegrain.scores.fitted import Fitted

NOVEL = "novel score"
"""The output that holds the values of a score that runs the model."""
_RUNNING: WeakKeyDictionary[nn.Module, threading.Lock] = WeakKeyDictionary()


@dataclass(frozen=True)
class Reader:
    """Reads a picture as the training source's were read."""

    model: ModelSettings
    banner: int = 0
    value_range: ValueRange | None = None

    def pixels(self, picture: Picture) -> NDArray[np.uint8] | str:
        """The model's input; or why the picture is broken."""
        try:
            return centre_crop(
                self._decoded(picture, self.model.stored_size, self.model.framing), self.model.image_size
            )
        except (PictureError, OSError) as error:
            return str(error) or type(error).__name__

    def thumbnail(self, picture: Picture) -> bytes:
        return thumbnail(self._decoded(picture, None))

    def hash_of(self, picture: Picture) -> str:
        """For a file of 8-bit pixels, what a split's pictures have as their key."""
        whole, box = picture if isinstance(picture, Crop) else (picture, None)
        content = whole.tobytes() if isinstance(whole, Image.Image) else whole
        return digest(
            digest_bytes(content if isinstance(content, bytes) else Path(content).read_bytes()), box, self.banner
        )

    def _decoded(self, picture: Picture, size: Size | None, framing: Framing = SQUEEZED) -> NDArray[np.uint8]:
        whole, box = picture if isinstance(picture, Crop) else (picture, None)
        content = whole if isinstance(whole, bytes | Image.Image) else Path(whole).read_bytes()
        return decode(content, size, box, self.banner, self.model.draft, self.value_range, framing)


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
        reader, device = self.reader, self.network.device
        count, errors, parts = batch_size_for(reader.model.image_size, device), [], []
        decoded = in_threads(reader.pixels, pictures, 2 * count) if len(pictures) > 1 else map(reader.pixels, pictures)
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
