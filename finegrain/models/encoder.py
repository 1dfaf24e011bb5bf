"""From pictures to a network's outputs, a batch at a time."""

import math
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, cast
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor, nn

from finegrain._util.devices import batch_size_for
from finegrain._util.hashing import digest
from finegrain._util.paths import cache_folder
from finegrain._util.tensors import chunks, joined, room_for, tensors_digest
from finegrain.data.decode import PictureError
from finegrain.data.imageset import ImageSet
from finegrain.data.reading import Pixels, ReadOptions
from finegrain.models.backbones.base import Backbone
from finegrain.models.decoding import Batches, decoded_batches, decoded_in_threads, in_batches, run_batches
from finegrain.models.features import Inputs, cached_features, head_of, through_cache
from finegrain.models.heads.linear import Classifier
from finegrain.models.network import Network
from finegrain.models.outputs import Outputs
from finegrain.models.settings import ModelSettings

PROBED = "novel score"
"""The output that holds the values of a score that runs the model."""
_RUNNING: WeakKeyDictionary[nn.Module, threading.Lock] = WeakKeyDictionary()


class Probe(NamedTuple):
    """A score that has to run the model itself, and so is computed on the way."""

    key: str
    run: Callable[[Network, Tensor], Tensor]


@dataclass(frozen=True)
class Encoder:
    """A network, with all that it needs to read pictures as it did in training."""

    network: Network
    model: ModelSettings
    reading: ReadOptions = ReadOptions()
    learnt_from: frozenset[str] = frozenset()
    """The hashes of the examples that the backbone was tuned on."""
    probe: Probe | None = None

    @property
    def reads_pictures(self) -> bool:
        return not self.model.given_width

    @property
    def takes_features(self) -> bool:
        """Whether a picture's features give all its outputs."""
        return not self.probe and (isinstance(self.network, Classifier) or not self.reads_pictures)

    @property
    def width(self) -> int:
        return cast(Backbone, self.network.backbone).width

    @property
    def batch_size(self) -> int:
        return batch_size_for(self.model.image_size, self.network.device)

    def encode(self, images: ImageSet, cache: bool = False) -> ImageSet:
        """Give every usable picture its outputs, and every broken one an error.

        With `cache`, a picture is looked up by its content, so that it is run once whichever command asks.
        """
        if images.outputs:
            return self._of_features(images)
        images = images.hashed() if cache else images
        rows = images.file_order()
        rows = rows[images.is_usable[rows]]
        if cache and len(rows):
            errors, parts = self._from_cache(images[rows])
            return self._with_outputs(images, rows, errors, parts)
        return self._of_batches(images, decoded_batches(images[rows], self.model, self.network.device), rows)

    def decoded(self, images: ImageSet) -> Iterator[Pixels | PictureError]:
        return decoded_in_threads(images, self.model, self.network.device)

    def encode_decoded(self, decoded: Sequence[Pixels | PictureError]) -> ImageSet:
        """Run the network on pixels that `decoded` has made, and return a set with a row for each."""
        batches = in_batches(decoded, self.model, self.network.device)
        return self._of_batches(ImageSet.of(len(decoded)), batches, np.arange(len(decoded)))

    def _of_batches(self, images: ImageSet, batches: Batches, rows: np.ndarray) -> ImageSet:
        found = list(run_batches(self._infer, batches))
        errors = [str(error or "") for _, some in found for error in some]
        return self._with_outputs(images, rows, errors, (Outputs(outputs) for outputs, _ in found if outputs))

    def outputs_of(self, images: ImageSet) -> Outputs:
        """The outputs of an encoded set. A linear head makes the logits again where they are not stored."""
        return Outputs(images.outputs, None if "logits" in images.outputs else head_of(self.network))

    def _run(self, inputs: Tensor) -> Outputs:
        return Outputs({name: tensor.cpu() for name, tensor in self._infer(inputs).items()})

    def _infer(self, inputs: Tensor) -> dict[str, Tensor]:
        """Compute the outputs, without waiting for the device."""
        network = self.network
        # Hooks and dropout passes keep state in the layers, which detectors made by `add` share.
        with _RUNNING.setdefault(network.frozen_trunk() or network, threading.Lock()):
            outputs = {name: tensor.float() for name, tensor in network.infer(inputs).items()}
            if self.probe:
                outputs[PROBED] = self.probe.run(network, inputs)
        return outputs

    def _blank_outputs(self) -> Outputs:
        return self._run(self.model.blank(1).to(self.network.device))

    def _of_features(self, images: ImageSet) -> ImageSet:
        if type(self.network) is Classifier or "logits" in images.outputs:
            return images
        backbone, features = cast(Backbone, self.network.backbone), images.features
        inputs = (backbone.as_cached(features[rows].to(self.network.device)) for rows in chunks(len(features)))
        return replace(images, outputs=joined(map(self._run, inputs), len(features)))

    def _from_cache(self, images: ImageSet) -> tuple[list[str], Iterable[Outputs]]:
        """A frozen backbone's features are shared with `fit` and with studies. Any other network has its own entry."""
        network, device, finish = self.network, self.network.device, self._run
        if (trunk := network.frozen_trunk()) and not self.probe:
            inputs = cached_features(trunk, images, may_be_broken=True)
        else:
            blank = self._blank_outputs()
            widths = [math.prod(tensor.shape[1:]) for tensor in blank.values()]
            made_of = tensors_digest(network.state_dict()), network.architecture(), self.model.dump()
            folder = cache_folder("features") / digest(made_of, list(blank), widths, self.probe and self.probe.key)

            def run(batch: Tensor) -> Tensor:
                return torch.cat([part.reshape(len(batch), -1).float() for part in self._run(batch).values()], dim=1)

            def finish(inputs: Tensor) -> Outputs:
                parts = zip(blank.items(), inputs.cpu().split(widths, dim=1), strict=True)
                return Outputs({name: part.reshape(-1, *like.shape[1:]).to(like.dtype) for (name, like), part in parts})

            inputs = Inputs(through_cache(folder, images, self.model, device, sum(widths), run, True), None)
        is_missing = torch.cat([batch.isnan().all(dim=1) for batch in inputs.batches(torch.device("cpu"))]).numpy()
        errors = np.full(len(images), "", dtype=object)
        found = self.decoded(images[is_missing])  # The cache does not say why.
        errors[is_missing] = [
            str(one) if isinstance(one, PictureError) else "the model gives no number" for one in found
        ]
        return errors.tolist(), map(finish, inputs.subset(~is_missing).batches(device))

    def _with_outputs(
        self, images: ImageSet, rows: np.ndarray, errors: list[str], parts: Iterable[Outputs]
    ) -> ImageSet:
        """`errors` has an entry for each of the `rows`, and `parts` have the outputs of those without one."""
        places, start = torch.tensor(rows[[not error for error in errors]]), 0
        outputs: dict[str, Tensor] = {}
        for part in parts if len(places) else [self._blank_outputs().rows(slice(0))]:
            outputs = outputs or {
                name: room_for((len(images), *t.shape[1:]), t.dtype).zero_() for name, t in part.items()
            }
            for name, tensor in part.items():
                outputs[name][places[start : start + len(tensor)]] = tensor
            start += part.count
        if any(errors):
            column = images.column("error").copy()
            column[rows] = errors
            images = images.assign(error=column)
        return replace(images, outputs=outputs)
