"""Reading the labels and groups that a caller passes."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from finegrain.config.lineage import Lineage
from finegrain.detector.fitting.examples import IRRELEVANT
from finegrain.files.text import clean_name
from finegrain.runtime.errors import InputError
from finegrain.splits.manifest import numbered_groups


def _as_list(given: Any) -> list[Any]:
    rows = given.to_numpy(object) if isinstance(given, pd.DataFrame) else given
    return [row.tolist() if isinstance(row, Tensor | np.ndarray | np.generic | pd.Series) else row for row in rows]


def _as_name(value: Any) -> str:
    """Empty if it is missing. pandas makes 101 into 101.0 in a column that has a gap."""
    if isinstance(value, Tensor | np.generic):
        value = value.item()
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if pd.isna(value) is True else clean_name(str(value))


def as_lineages(given: Any, count: int, depth: int | None = None, may_be_irrelevant: bool = False) -> list[Lineage]:
    """Each a list of names from the top. A bare name is a lineage of one, and None may stand for irrelevant."""
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise InputError("lineages: pass one list of names per image, as in [['Boeing', '747'], ...].")
    rows = [tuple(row) if isinstance(row, list | tuple) else (row,) for row in _as_list(given)]
    if len(rows) != count:
        raise InputError(f"lineages: there are {len(rows):,} of them for {count:,} images. Give one for each.")
    lineages: dict[Any, Lineage] = {}
    for row in dict.fromkeys(rows):
        lineages[row] = names = tuple(map(_as_name, row))
        if may_be_irrelevant and names == ("",) and not isinstance(row[0], str):
            lineages[row] = IRRELEVANT
            continue
        depth = depth or len(row)
        if not row or len(row) != depth or not all(names):
            raise InputError(
                f"lineages[{rows.index(row)}] is {list(row)}. Give every image a name at each of {depth} level(s)."
            )
    return [lineages[row] for row in rows]


def _one_each(given: Any, count: int) -> list[Any]:
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise InputError("groups: pass one name or number per image.")
    values = [tuple(value) if isinstance(value, list) else value for value in _as_list(given)]
    if len(values) != count:
        raise InputError(f"groups: there are {len(values):,} of them for {count:,} images. Give one for each.")
    return values


def as_group_names(given: Any, count: int) -> list[str]:
    """Empty for an image with no group."""
    return [""] * count if given is None else list(map(_as_name, _one_each(given, count)))


def as_groups(given: Any, count: int) -> tuple[Tensor, list[Any]]:
    """Each image's number, and each number's name. An image with no group is its own."""
    names = pd.Series(_one_each(given, count), dtype=object)
    numbers = numbered_groups(names)
    return torch.tensor(numbers), names.iloc[np.unique(numbers, return_index=True)[1]].tolist()
