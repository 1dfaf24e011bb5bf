"""One verdict for several pictures of one object. Their outputs are averaged, and the thresholds come from groups.

Frames of a burst are more alike than separate photographs, and so their mean is less steady. A group is therefore
judged beside calibration groups that were worth as many independent pictures.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import pandas as pd
import torch
from torch import Tensor

from finegrain.models.outputs import Outputs
from finegrain.scores.fit_data import FitData
from finegrain.scores.fitted import Fitted

_SIZES = (2, 3, 4)
_ENOUGH = 39


def pooled(outputs: Outputs, groups: Tensor) -> Outputs:
    """The mean of each group. They are numbered from 0, with none left out."""
    sizes = groups.bincount()

    def mean(values: Tensor) -> Tensor:
        sums = values.new_zeros(len(sizes), *values.shape[1:], dtype=torch.float64).index_add_(
            0, groups, values.double()
        )
        return sums / sizes.view(-1, *[1] * (values.ndim - 1))

    return Outputs({name: mean(values) for name, values in outputs.items()}, outputs.head)


def spread_scale(known: FitData) -> Tensor:
    """Scales features so that their mean squared distance from their own class's mean is 1."""
    moments = known.moments
    scale = moments.scale(known.is_balanced)
    freedom = max(1, moments.count - len(moments.present)) / moments.count
    return scale / ((moments.within.diagonal() * scale**2).sum() / freedom).clamp_min(1e-30).sqrt()


def worth(features: Tensor, groups: Tensor, scale: Tensor) -> Tensor:
    """How many independent pictures each group amounts to, by how much its own differ."""
    sizes, means = groups.bincount(), pooled(Outputs(features=features), groups).features
    scatter = torch.bincount(groups, ((features - means[groups]) * scale).square().sum(dim=1)) / (sizes - 1).clamp_min(
        1
    )
    alike = (1 - scatter).clamp(0, 1)
    return (
        (1 / (alike + (1 - alike) / sizes) + 0.25).long().clamp(1, _SIZES[-1])
    )  # Rounding down errs on the safe side.


@dataclass(frozen=True)
class GroupCalibration:
    scale: Tensor
    scores: dict[int, Tensor]
    """The novel scores of known groups in rising order, by their worth. A worth that too few have is absent."""

    @staticmethod
    def fit(known: FitData, parts: Iterable[tuple[Fitted, Outputs, Tensor, Tensor]]) -> "GroupCalibration":
        """Each part is a score, and the outputs, labels and groups of images that it was not fitted on."""
        scale = spread_scale(known)
        tables = [
            (fitted, outputs, pd.DataFrame({"label": labels.numpy(), "group": groups.numpy()}))
            for fitted, outputs, labels, groups in parts
        ]
        chosen = [scored for part in tables for scored in _real_groups(*part, scale)]
        if sum(len(values) for values, _ in chosen) < _ENOUGH:
            chosen = [scored for part in tables for scored in _made_groups(*part)]
        if not chosen:
            return GroupCalibration(scale, {})
        values, worths = map(torch.cat, zip(*chosen, strict=True))
        found = {size: values[worths == size].sort().values for size in (1, *_SIZES)}
        return GroupCalibration(scale, {size: own for size, own in found.items() if len(own) >= _ENOUGH})

    def tables(self, features: Tensor, groups: Tensor) -> list[int]:
        """For each group, the key of its scores; or 0 for those of single pictures, which are on the safe side."""
        worths = (worth(features, groups, self.scale) * (groups.bincount() > 1)).tolist()
        return [max((size for size in self.scores if size <= own), default=0) for own in worths]


def _real_groups(
    fitted: Fitted, outputs: Outputs, table: pd.DataFrame, scale: Tensor
) -> Iterator[tuple[Tensor, Tensor]]:
    """The scores and worths of the groups that have several pictures."""
    own, pools = _pools(outputs, table.assign(pool=table.group), 2)
    if len(pools):
        yield fitted(pooled(own, pools)), worth(own.features, pools, scale)


def _made_groups(fitted: Fitted, outputs: Outputs, table: pd.DataFrame) -> Iterator[tuple[Tensor, Tensor]]:
    """Those of groups made from different objects of one class, which are worth their size."""
    apart = table.drop_duplicates("group")
    for size in _SIZES:
        own, pools = _pools(outputs, apart.assign(pool=apart.groupby("label").cumcount() // size), size)
        if len(pools):
            values = fitted(pooled(own, pools))
            yield values, torch.full((len(values),), size)


def _pools(outputs: Outputs, table: pd.DataFrame, least: int) -> tuple[Outputs, Tensor]:
    """The pictures of each pool of one class that has at least so many, and the numbers of their pools."""
    table = table[table.groupby(["label", "pool"]).label.transform("size") >= least]
    rows = torch.tensor(table.index.to_numpy())
    return outputs.rows(rows), torch.tensor(table.groupby(["label", "pool"]).ngroup().to_numpy())
