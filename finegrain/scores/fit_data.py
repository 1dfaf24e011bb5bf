"""What a score may learn from: known images alone, unaugmented."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from finegrain.config.lineage import Lineage
from finegrain.models.backbones.text_tower import TextTower
from finegrain.models.moments import Moments
from finegrain.models.network import Network
from finegrain.models.outputs import Outputs

FOLDS = 10


@dataclass(frozen=True, eq=False)
class FitData:
    """A score reads `train`, `train_labels`, `val`, `val_labels`, `classes` and `head`. Outputs are in float64."""

    outputs: Outputs
    """Of every training image, also those that are left out."""
    labels: Tensor
    val: Outputs
    val_labels: Tensor
    classes: Sequence[Lineage]
    head: dict[str, Tensor]
    """`weight` and `bias`, if the logits are linear in the features."""
    model: Callable[[int], tuple[Network, Iterator[Tensor]]] | None = None
    """The network, and batches of up to so many training images."""
    levels: Sequence[str] = ()
    groups: Tensor | None = None
    """Images with one number show one object."""
    is_balanced: bool = False
    """Whether the features are standardised and weighted already."""
    text_tower: Callable[[], TextTower | None] | None = None
    parent: "tuple[FitData, Tensor] | None" = None
    """The data that this is a part of, and the mask of what was taken out of it."""

    @staticmethod
    def of(features: Tensor, labels: Tensor, classes: Sequence[Lineage], **others: Any) -> "FitData":
        """From features alone."""
        return FitData(
            Outputs(features=features), labels, Outputs(features=features[:0]), labels[:0], classes, {}, **others
        )

    @cached_property
    def kept(self) -> Tensor:
        return self.parent[0].kept & ~self.parent[1] if self.parent else torch.ones(len(self.labels), dtype=torch.bool)

    @cached_property
    def train(self) -> Outputs:
        return self.outputs.rows(self.kept, torch.float64)

    @cached_property
    def train_labels(self) -> Tensor:
        return self.labels[self.kept]

    @cached_property
    def moments(self) -> Moments:
        if not self.parent:
            return Moments.of(self.outputs.features, self.labels, len(self.classes))
        whole, left_out = self.parent
        return whole.moments.without(self.outputs.features, self.labels, (left_out & whole.kept).nonzero()[:, 0])

    def without(self, left_out: Tensor) -> "FitData":
        return replace(self, parent=(self, left_out))

    def with_head(self, head: dict[str, Tensor]) -> "FitData":
        """The same images, with the logits of another linear head."""
        outputs, val = (Outputs(head=head, features=own.features) for own in (self.outputs, self.val))
        changed = replace(self, outputs=outputs, val=val, head=head)
        vars(changed)["moments"] = self.moments
        return changed

    @cached_property
    def folds(self) -> Tensor:
        """Each class deals its groups to half-folds in turn. Images that are appended change no earlier one's."""
        if self.parent:
            return self.parent[0].folds
        groups = np.arange(len(self.labels)) if self.groups is None else pd.factorize(self.groups.numpy())[0]
        firsts = np.unique(groups, return_index=True)[1]
        by_class = pd.Series(np.arange(len(firsts))).groupby(self.labels.numpy()[firsts])
        return torch.tensor((by_class.transform("first") + by_class.cumcount()).to_numpy()[groups] % (2 * FOLDS))

    def sample(self, limit: int) -> Tensor:
        """A mask of all the images; or, if they are over `limit`, of about so many in whole groups."""
        groups = torch.arange(len(self.labels)) if self.groups is None else self.groups
        lots = torch.rand(int(groups.max()) + 1, generator=torch.Generator().manual_seed(0))
        return self.kept & (lots[groups] < limit / int(self.kept.sum()))

    def in_folds(self, count: int = FOLDS, limit: int | None = None) -> Iterator[tuple["FitData", Tensor]]:
        """The data without each fold, and the positions of that fold's images whose class the rest still has."""
        # If some of the folds hold `limit` images, the others are never left out.
        needed = min(count, math.ceil(count * limit / len(self.labels))) if limit else count
        wanted = self.sample(round(limit * count / needed)) if limit else self.kept
        for fold in range(needed):
            rest = self.without(left_out := self.folds % count == fold)
            sizes = rest.train_labels.bincount(minlength=len(self.classes))
            rows = (left_out & wanted & (sizes[self.labels] > 0)).nonzero()[:, 0]
            if len(rows) and sizes.count_nonzero() > 1:
                yield rest, rows
