"""Cross-validation folds that keep the pictures of one object together."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd
import torch
from torch import Tensor

FOLDS = 10


@dataclass(frozen=True, eq=False)
class Folds:
    """Which images a fit has, and which of them may be held out. Each tensor has an entry for every image."""

    labels: Tensor
    class_count: int
    objects: Tensor
    """Images with one number show one object."""
    is_learnt: Tensor | None = None
    """The images that the backbone was tuned on. They are never held out."""
    is_picked: Tensor | None = None
    """The images that were added because of their verdicts. They are no fair sample, and are never held out."""
    grouped: dict[str, int] = field(default_factory=dict)
    """How many images were put into objects unasked, by the evidence for it."""
    parent: "tuple[Folds, Tensor] | None" = None
    """The folds that these are a part of, and the mask of what was left out."""

    def without(self, left_out: Tensor) -> "Folds":
        return replace(self, parent=(self, left_out))

    @cached_property
    def kept(self) -> Tensor:
        return self.parent[0].kept & ~self.parent[1] if self.parent else torch.ones(len(self.labels), dtype=torch.bool)

    @cached_property
    def fresh(self) -> Tensor:
        """Mask the kept images that can stand for new ones when they are held out."""
        fresh = self.kept if self.is_learnt is None else self.kept & ~self.is_learnt
        return fresh if self.is_picked is None else fresh & ~self.is_picked

    @cached_property
    def object_counts(self) -> Tensor:
        """Count the objects of each class among the kept images."""
        pairs = (self.objects[self.kept] * self.class_count + self.labels[self.kept]).unique()
        return (pairs % self.class_count).bincount(minlength=self.class_count)

    @cached_property
    def halves(self) -> Tensor:
        """Assign objects to 20 stratified half-folds. Appending images changes no earlier one's."""
        if self.parent:
            return self.parent[0].halves
        groups = pd.factorize(self.objects.numpy())[0]
        firsts = np.unique(groups, return_index=True)[1]
        # Objects that may be held out are assigned apart, or they might all fall into a few folds.
        by_class = pd.Series(np.arange(len(firsts))).groupby([self.labels.numpy()[firsts], self.fresh.numpy()[firsts]])
        return torch.tensor((by_class.transform("first") + by_class.cumcount()).to_numpy()[groups] % (2 * FOLDS))

    def sample(self, limit: int) -> Tensor:
        """Mask all the kept images; or, if they are over `limit`, about so many in whole objects."""
        lots = torch.rand(int(self.objects.max()) + 1, generator=torch.Generator().manual_seed(0))
        return self.kept & (lots[self.objects] < limit / int(self.kept.sum()))

    def splits(self, count: int = FOLDS, limit: int | None = None) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield the mask of each fold, and the positions in it that can be scored: the rest must have their class."""
        # If some of the folds hold `limit` images, the others are never left out.
        needed = min(count, math.ceil(count * limit / len(self.labels))) if limit else count
        wanted = self.sample(round(limit * count / needed)) if limit else self.kept
        for fold in range(needed):
            left_out = self.halves % count == fold
            sizes = self.labels[self.kept & ~left_out].bincount(minlength=self.class_count)
            rows = (left_out & wanted & self.fresh & (sizes[self.labels] > 0)).nonzero()[:, 0]
            if len(rows) and sizes.count_nonzero() > 1:
                yield left_out, rows
