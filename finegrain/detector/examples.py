"""The features that a detector was fitted on. With them it can learn more, and needs no old picture."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from finegrain.config.lineage import Lineage
from finegrain.models.backbones.base import Backbone
from finegrain.models.backbones.side_by_side import SideBySide
from finegrain.models.backbones.text_tower import TextTower
from finegrain.scores.fit_data import FitData


@dataclass(frozen=True)
class Examples:
    features: Tensor
    labels: Tensor
    groups: Tensor
    irrelevant: Tensor
    """The features of pictures that a user has marked so."""

    def extended(
        self, classes: Sequence[Lineage], features: Tensor, lineages: Sequence[Lineage | None], groups: Tensor
    ) -> tuple["Examples", list[Lineage]]:
        """With more images, and the classes of all. None is the lineage of an irrelevant one."""
        is_known = torch.tensor([lineage is not None for lineage in lineages], dtype=torch.bool)
        named = [lineage for lineage in lineages if lineage]
        numbers = {lineage: number for number, lineage in enumerate(sorted({*classes, *named}))}
        old, new = (torch.tensor([numbers[lineage] for lineage in own], dtype=torch.long) for own in (classes, named))
        examples = Examples(
            torch.cat([self.features, features[is_known]]),
            torch.cat([old[self.labels], new]),
            torch.cat([self.groups, groups[is_known] + self.groups.max() + 1]),
            torch.cat([self.irrelevant, features[~is_known]]),
        )
        return examples, list(numbers)

    def fit_data(self, classes: Sequence[Lineage], levels: Sequence[str], trunk: Backbone | None) -> FitData:
        others = {"is_balanced": isinstance(trunk, SideBySide), "text_tower": partial(TextTower.of, trunk)}
        return FitData.of(self.features, self.labels, classes, groups=self.groups, levels=levels, **others)
