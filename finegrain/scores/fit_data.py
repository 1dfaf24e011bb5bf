"""What a score may learn from: known images alone, unaugmented."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from finegrain.data.lineage import Lineage
from finegrain.models.backbones.text_tower import TextTower
from finegrain.models.moments import Moments
from finegrain.models.network import Network
from finegrain.models.outputs import Outputs
from finegrain.models.settings import SHRINKAGE
from finegrain.scores.folds import FOLDS, Folds


@dataclass(frozen=True, eq=False)
class FitData:
    """A score reads `train`, `train_labels`, `val`, `val_labels`, `classes` and `head`. Outputs are in float64."""

    outputs: Outputs
    """Of every training image, also those that are left out."""
    folds: Folds
    val: Outputs
    val_labels: Tensor
    classes: Sequence[Lineage]
    head: dict[str, Tensor]
    """`weight` and `bias`, if the logits are linear in the features."""
    _: KW_ONLY
    model: Callable[[int], tuple[Network, Iterator[Tensor]]] | None = None
    """The network, and batches of up to so many training images."""
    levels: Sequence[str] = ()
    is_balanced: bool = False
    """Whether the features are standardised and weighted already."""
    text_tower: Callable[[], TextTower | None] | None = None
    shrinkage: float = SHRINKAGE
    """Of a discriminant head that is fitted on it."""
    parts: tuple[int, ...] = ()
    """The widths of the frozen and of the tuned features, if it has both."""
    dropped: int = 0
    """How many more features there were, which are zero on every image."""
    unlabelled: Tensor | None = None
    """The features of a study's unlabelled pictures."""
    parent: "FitData | None" = None
    """The data that this is a part of."""

    @staticmethod
    def of(
        features: Tensor, labels: Tensor, classes: Sequence[Lineage], groups: Tensor | None = None, **others: Any
    ) -> "FitData":
        """Make it from features alone. Without `groups`, every image is an object of its own."""
        folds = Folds(labels, len(classes), torch.arange(len(labels)) if groups is None else groups)
        return FitData(
            Outputs(features=features), folds, Outputs(features=features[:0]), labels[:0], classes, {}, **others
        )

    @property
    def labels(self) -> Tensor:
        return self.folds.labels

    @property
    def whole(self) -> "FitData":
        """The data before anything was left out of it."""
        return self.parent.whole if self.parent else self

    @cached_property
    def train(self) -> Outputs:
        return self.outputs.rows(self.folds.kept, torch.float64)

    @cached_property
    def train_labels(self) -> Tensor:
        return self.labels[self.folds.kept]

    @cached_property
    def moments(self) -> Moments:
        if not self.parent:
            moments = Moments.of(self.outputs.features, self.labels, len(self.classes))
            return replace(moments, parts=self.parts, dropped=self.dropped)
        left_out = (self.parent.folds.kept & ~self.folds.kept).nonzero()[:, 0]
        return self.parent.moments.without(self.outputs.features, self.labels, left_out)

    @property
    def spread_scale(self) -> Tensor:
        """Scales features so that their mean squared distance from their class's mean is 1."""
        moments = self.moments
        scale = moments.scale(self.is_balanced)
        freedom = max(1, moments.count - len(moments.present)) / moments.count
        return scale / ((moments.within.diagonal() * scale**2).sum() / freedom).clamp_min(1e-30).sqrt()

    def in_own_span(self) -> "FitData":
        """Turn balanced features so that all but one for each image are zero, and drop those.

        A discriminant then gives the same scores, and sooner if the images are few.
        """
        count, width = self.outputs.features.shape
        if count >= width or not self.is_balanced:
            return self
        turned = torch.linalg.qr(self.outputs.features.double().T, mode="r").R.T.contiguous()
        return replace(self, outputs=Outputs(features=turned), dropped=width - count)

    def without(self, left_out: Tensor) -> "FitData":
        return replace(self, parent=self, folds=self.folds.without(left_out))

    def with_folds(self, **changes: Any) -> "FitData":
        """Keep the images, and change their objects or which of them may be held out."""
        return self._with_same_images(folds=replace(self.folds, **changes))

    def with_head(self, head: dict[str, Tensor]) -> "FitData":
        """Keep the images, and take the logits from another linear head."""
        outputs, val = (Outputs(head=head, features=part.features) for part in (self.outputs, self.val))
        return self._with_same_images(outputs=outputs, val=val, head=head)

    def _with_same_images(self, **changes: Any) -> "FitData":
        changed = replace(self, **changes)
        vars(changed)["moments"] = self.moments
        return changed

    def in_folds(self, count: int = FOLDS, limit: int | None = None) -> Iterator[tuple["FitData", Tensor]]:
        """Yield the data without each fold, and the positions of that fold's images that can be scored."""
        return ((self.without(left_out), rows) for left_out, rows in self.folds.splits(count, limit))
