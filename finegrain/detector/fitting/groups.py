"""The scores of known groups, from which a group's threshold comes."""

from collections.abc import Iterable, Iterator

import pandas as pd
import torch
from torch import Tensor

from finegrain.detector.fitting.out_of_fold import HeldOut
from finegrain.detector.rule.groups import LARGEST_SIZE, GroupCalibration, effective_sizes, pooled
from finegrain.models.outputs import Outputs

_ENOUGH = 39

Scored = tuple[Tensor, Tensor, Tensor]
"""Some groups' scores, labels and effective sizes."""


def calibrate_groups(parts: Iterable[HeldOut], scale: Tensor, class_offsets: Tensor | None) -> GroupCalibration:
    tables = [(part, pd.DataFrame({"label": part.labels.numpy(), "group": part.groups.numpy()})) for part in parts]
    chosen = [scored for part, table in tables for scored in _real_groups(part, table, scale)]
    if sum(len(scores) for scores, _, _ in chosen) < _ENOUGH:
        chosen = [scored for part, table in tables for scored in _made_groups(part, table)]
    if not chosen:
        return GroupCalibration(scale, {})
    scores, labels, sizes = map(torch.cat, zip(*chosen, strict=True))
    scores = scores if class_offsets is None else scores - class_offsets[labels]
    by_size = {size: scores[sizes == size].sort().values for size in range(1, LARGEST_SIZE + 1)}
    return GroupCalibration(scale, {size: found for size, found in by_size.items() if len(found) >= _ENOUGH})


def _real_groups(part: HeldOut, table: pd.DataFrame, scale: Tensor) -> Iterator[Scored]:
    """The groups that have several pictures."""
    outputs, pools, labels = _pools(part.outputs, table.assign(pool=table.group), 2)
    if len(pools):
        yield part.fitted(pooled(outputs, pools)), labels, effective_sizes(outputs.features, pools, scale)


def _made_groups(part: HeldOut, table: pd.DataFrame) -> Iterator[Scored]:
    """Groups made from different objects of one class, whose effective size is their size."""
    apart = table.drop_duplicates("group")
    for size in range(2, LARGEST_SIZE + 1):
        outputs, pools, labels = _pools(
            part.outputs, apart.assign(pool=apart.groupby("label").cumcount() // size), size
        )
        if len(pools):
            yield part.fitted(pooled(outputs, pools)), labels, torch.full_like(labels, size)


def _pools(outputs: Outputs, table: pd.DataFrame, least: int) -> tuple[Outputs, Tensor, Tensor]:
    """The pictures of each pool of one class that has at least so many, their pools' numbers, and each pool's label."""
    table = table[table.groupby(["label", "pool"]).label.transform("size") >= least]
    pools = table.groupby(["label", "pool"])
    rows, numbers, labels = (
        torch.tensor(column.to_numpy()) for column in (table.index, pools.ngroup(), pools.label.first())
    )
    return outputs.rows(rows), numbers, labels
