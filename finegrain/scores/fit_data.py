"""What a score may learn from: known images alone, unaugmented."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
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
from finegrain.models.settings import SHRINKAGE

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
    shrinkage: float = SHRINKAGE
    """Of a discriminant head that is fitted on it."""
    _: KW_ONLY
    grouped: dict[str, int] = field(default_factory=dict)
    """How many images were put into groups unasked, by the evidence for it."""
    is_learnt: Tensor | None = None
    """The images that the backbone was tuned on, if any. They can never play fresh ones."""
    is_picked: Tensor | None = None
    """The images that were added because of their verdicts. They are no fair sample, and set no threshold."""
    parts: tuple[int, ...] = ()
    """The widths of the frozen and of the tuned features, if it has both."""
    parent: "tuple[FitData, Tensor] | None" = None
    """The data that this is a part of, and the mask of what was taken out of it."""

    @staticmethod
    def of(features: Tensor, labels: Tensor, classes: Sequence[Lineage], **others: Any) -> "FitData":
        """From features alone."""
        return FitData(
            Outputs(features=features), labels, Outputs(features=features[:0]), labels[:0], classes, {}, **others
        )

    @property
    def whole(self) -> "FitData":
        """The data before anything was left out of it."""
        return self.parent[0].whole if self.parent else self

    @cached_property
    def kept(self) -> Tensor:
        return self.parent[0].kept & ~self.parent[1] if self.parent else torch.ones(len(self.labels), dtype=torch.bool)

    @cached_property
    def fresh(self) -> Tensor:
        """A mask of the images that are kept, and that can stand for new ones when they are held out."""
        fresh = self.kept if self.is_learnt is None else self.kept & ~self.is_learnt
        return fresh if self.is_picked is None else fresh & ~self.is_picked

    @cached_property
    def objects(self) -> Tensor:
        """Each image's group. With no groups, every image is its own."""
        return torch.arange(len(self.labels)) if self.groups is None else self.groups

    @cached_property
    def object_counts(self) -> Tensor:
        """How many objects each class has among the images that are kept."""
        pairs = (self.objects[self.kept] * len(self.classes) + self.train_labels).unique()
        return (pairs % len(self.classes)).bincount(minlength=len(self.classes))

    @cached_property
    def train(self) -> Outputs:
        return self.outputs.rows(self.kept, torch.float64)

    @cached_property
    def train_labels(self) -> Tensor:
        return self.labels[self.kept]

    @cached_property
    def moments(self) -> Moments:
        if not self.parent:
            return replace(Moments.of(self.outputs.features, self.labels, len(self.classes)), parts=self.parts)
        whole, left_out = self.parent
        return whole.moments.without(self.outputs.features, self.labels, (left_out & whole.kept).nonzero()[:, 0])

    @property
    def spread_scale(self) -> Tensor:
        """Scales features so that their mean squared distance from their class's mean is 1."""
        moments = self.moments
        scale = moments.scale(self.is_balanced)
        freedom = max(1, moments.count - len(moments.present)) / moments.count
        return scale / ((moments.within.diagonal() * scale**2).sum() / freedom).clamp_min(1e-30).sqrt()

    def without(self, left_out: Tensor) -> "FitData":
        return replace(self, parent=(self, left_out))

    def with_picked(self, is_picked: Tensor | None) -> "FitData":
        changed = replace(self, is_picked=is_picked)
        vars(changed)["moments"] = self.moments
        return changed

    def with_head(self, head: dict[str, Tensor]) -> "FitData":
        """The same images, with the logits of another linear head."""
        outputs, val = (Outputs(head=head, features=part.features) for part in (self.outputs, self.val))
        changed = replace(self, outputs=outputs, val=val, head=head)
        vars(changed)["moments"] = self.moments
        return changed

    @cached_property
    def folds(self) -> Tensor:
        """Each class deals its groups to half-folds in turn. Images that are appended change no earlier one's."""
        if self.parent:
            return self.parent[0].folds
        groups = pd.factorize(self.objects.numpy())[0]
        firsts = np.unique(groups, return_index=True)[1]
        # Fresh objects are dealt apart, or they might all fall into a few folds.
        by_class = pd.Series(np.arange(len(firsts))).groupby([self.labels.numpy()[firsts], self.fresh.numpy()[firsts]])
        return torch.tensor((by_class.transform("first") + by_class.cumcount()).to_numpy()[groups] % (2 * FOLDS))

    def sample(self, limit: int) -> Tensor:
        """A mask of all the images; or, if they are over `limit`, of about so many in whole groups."""
        lots = torch.rand(int(self.objects.max()) + 1, generator=torch.Generator().manual_seed(0))
        return self.kept & (lots[self.objects] < limit / int(self.kept.sum()))

    def in_folds(self, count: int = FOLDS, limit: int | None = None) -> Iterator[tuple["FitData", Tensor]]:
        """The data without each fold, and the positions of that fold's fresh images whose class the rest still has."""
        # If some of the folds hold `limit` images, the others are never left out.
        needed = min(count, math.ceil(count * limit / len(self.labels))) if limit else count
        wanted = self.sample(round(limit * count / needed)) if limit else self.kept
        for fold in range(needed):
            if not (self.fresh & (left_out := self.folds % count == fold)).any():
                continue
            rest = self.without(left_out)
            sizes = rest.train_labels.bincount(minlength=len(self.classes))
            rows = (left_out & wanted & self.fresh & (sizes[self.labels] > 0)).nonzero()[:, 0]
            if len(rows) and sizes.count_nonzero() > 1:
                yield rest, rows
