"""Finding a detector's stored examples: by name, and by their likeness to new pictures."""

from collections.abc import Sequence
from pathlib import PurePath

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from finegrain.compute.large_tensors import chunks
from finegrain.detector.fitting.examples import BLANK, Examples
from finegrain.runtime.errors import InputError, listed
from finegrain.scores.base import unit_length

NEAREST = 3
_BANK_ROWS = 8192


def example_ids(examples: Examples) -> list[str]:
    """One that came as features, or without a name, is called by its row."""
    rows = enumerate(zip(examples.table.id, examples.table.role, strict=True))
    return ["a blank picture" if role == BLANK else name or f"row {row}" for row, (name, role) in rows]


def rows_named(examples: Examples, name: str) -> list[int]:
    """Those with this id. Failing that, the one whose id ends in it, or that it ends in."""
    ids, parts = example_ids(examples), PurePath(name).parts

    def shares_ending(other: tuple[str, ...]) -> bool:
        return (length := min(len(other), len(parts))) > 0 and other[-length:] == parts[-length:]

    if rows := [row for row, stored in enumerate(ids) if stored == name]:
        return rows
    rows = [row for row, stored in enumerate(ids) if shares_ending(PurePath(stored).parts)]
    if len({examples.table.hash[row] or row for row in rows}) > 1:
        raise InputError(f"forget: '{name}' could be {listed((ids[row] for row in rows), 3)}. Write more of its path.")
    return rows


def nearest_examples(examples: Examples, features: Tensor, scale: Tensor, is_sound: Sequence[bool]) -> pd.DataFrame:
    """For each picture, the ids of the most alike, by the angle between standardised features."""
    centre, ids = examples.features.mean(dim=0), np.array(example_ids(examples), dtype=object)
    count = min(NEAREST, len(examples))
    found: NDArray[np.object_] = np.full((len(is_sound), count), "", dtype=object)
    for rows in chunks(len(features)):
        points = ((features[rows] - centre) * scale).float()
        best, places = points[:, :0], torch.zeros(len(points), 0, dtype=torch.long)
        for start in range(0, len(examples), _BANK_ROWS):
            bank = unit_length((examples.features[start : start + _BANK_ROWS] - centre) * scale).float()
            offered = torch.cat([places, torch.arange(start, start + len(bank)).expand(len(points), -1)], dim=1)
            best, order = torch.cat([best, points @ bank.T], dim=1).topk(count)
            places = offered.gather(1, order)
        found[np.flatnonzero(is_sound)[rows]] = ids[places.numpy()]
    return pd.DataFrame(found, columns=[f"example_{number + 1}" for number in range(count)])
