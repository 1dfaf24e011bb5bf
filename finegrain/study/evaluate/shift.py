"""Corrupted copies of the known test images, and a model's outputs on them."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import pandas as pd

from finegrain._util.hashing import shuffled
from finegrain._util.tensors import joined
from finegrain.data.corruptions import Shift, corrupted_images
from finegrain.models.features import Inputs, outputs_of
from finegrain.models.network import Network
from finegrain.models.outputs import Outputs
from finegrain.models.settings import ModelSettings
from finegrain.study.images import images_of
from finegrain.study.splits.manifest import Split


@dataclass(frozen=True)
class CorruptedTestSet:
    split: Split
    shift: Shift
    settings: ModelSettings

    def _originals(self) -> pd.DataFrame:
        test = self.split.manifest[self.split.manifest.set == "test"]
        return test[test.id.isin(shuffled(test.id, "shift")[: self.shift.images])]

    def _kinds(self) -> Iterator[tuple[str, int]]:
        return product(dict.fromkeys(self.shift.corruptions), sorted(set(self.shift.severities)))

    def rows(self) -> pd.DataFrame:
        """Like manifest rows, and indexed by those of their originals."""
        originals = self._originals()
        return pd.concat(originals.assign(set=f"{kind}/{severity}", role="shift") for kind, severity in self._kinds())

    def inputs(self) -> Iterator[Inputs]:
        originals, sizes = self._originals(), (self.settings.stored_size, self.settings.image_size)
        for kind, severity in self._kinds():
            yield Inputs(
                corrupted_images(
                    images_of(originals, self.split.sources),
                    *sizes,
                    kind,
                    severity,
                    self.settings.draft,
                    self.settings.framing,
                ),
                sizes[1],
            )

    def outputs(self, network: Network) -> Outputs:
        parts = (outputs_of(network, inputs, "Running the model on corrupted images") for inputs in self.inputs())
        return Outputs(joined(({**part, "logits": part.logits} for part in parts), len(self.rows())))
