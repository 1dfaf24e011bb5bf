"""Telling from their paths which pictures show one object."""

import re
from collections.abc import Sequence
from pathlib import PurePath

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from finegrain._util.errors import InputError

BY_FOLDER = "folder"


def group_in(pattern: re.Pattern[str], path: PurePath) -> str | None:
    """The pattern's first bracket, or else its whole match. One with a slash may also match the folders."""
    match = pattern.search(path.name)
    if not match and "/" in pattern.pattern:
        match = pattern.search(path.as_posix())
    return (match[1 if pattern.groups else 0] or "") if match else None


def groups_of(paths: Sequence[PurePath], group_by: str) -> list[str]:
    """`group_by` is `folder` or a pattern. A file that it misses gets no name, and is alone."""
    if group_by == BY_FOLDER:
        return [str(path.parent) for path in paths]
    try:
        pattern = re.compile(group_by)
    except re.error as error:
        raise InputError(f"The group pattern {group_by}: {error}. Write `folder`, or a regular expression.") from error
    return [group_in(pattern, path) or "" for path in paths]


def numbered_groups(names: pd.Series) -> NDArray[np.intp]:
    """For each image, its group's number. An image with no group is its own."""
    numbers, _ = pd.factorize(names.mask(names == ""))
    return pd.factorize(np.where(numbers < 0, -1 - np.arange(len(numbers)), numbers))[0]
