"""Telling from their paths which pictures show one object."""

import re
from collections.abc import Sequence
from pathlib import PurePath

from finegrain.runtime.errors import InputError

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
