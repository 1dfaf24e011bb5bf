"""Working out which depths of a user's folders name classes. The others name stations, days or objects."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from finegrain._util.errors import InputError, listed
from finegrain._util.progress import log
from finegrain.data.columns import OBJECT_WORDS
from finegrain.data.lineage import Lineage, default_levels

NO_LEVEL = "_"
"""In --levels, a depth of folders that names no classes."""
_PLACES = re.compile(
    r"(station|site|cam(era)?|trap|plot|loc(ation)?|deployment|day|week|batch|session|run|survey|transect|cruise|plate"
    r"|card|sd|net|haul|tow|sample|dive|flight|field|farm)[ _-]*(\d[\w.-]*|[a-z]\d*)|\d{4}([._-]?\d\d){1,2}",
    re.IGNORECASE,
)
_OBJECTS = re.compile(rf"({OBJECT_WORDS})[ _-]*\d[\w.-]*", re.IGNORECASE)
_REPEATED = 0.6


class FolderLevels(NamedTuple):
    levels: list[str]
    places: list[int]
    """The depths, counted from 1, that name stations or days."""
    objects: int | None = None
    """The depth at which each object has a folder."""

    @property
    def not_levels(self) -> list[int]:
        return sorted([*self.places, *filter(None, [self.objects])])


def folder_levels(root: Path, lineages: Sequence[Lineage], given: Sequence[str], by_object: bool) -> FolderLevels:
    """`given` are the user's names for the depths. With `by_object`, the last folder is an object's."""
    paths = set(lineages)
    if not (depth := max(map(len, paths), default=0)):
        raise InputError(f"{root}: its images are in no class folders. Sort them into some, or pass a table of labels.")
    objects = depth if by_object else None
    if NO_LEVEL in given:
        if len(given) != depth - by_object:
            raise InputError(
                f"--levels: {root} has {depth - by_object} depths of folders. Name each, or write _ for it."
            )
        return FolderLevels(
            [n for n in given if n != NO_LEVEL], [d for d, n in enumerate(given, 1) if n == NO_LEVEL], objects
        )
    if len(given) >= depth - by_object:
        return FolderLevels(list(given), [], objects)

    names = {place: {path[place - 1] for path in paths if len(path) >= place} for place in range(1, depth + 1)}
    if depth > 1 and all(map(_OBJECTS.fullmatch, names[depth])):
        objects = depth
    places = [place for place in names if place != objects and all(map(_PLACES.fullmatch, names[place]))]
    kept = [place for place in names if place not in (*places, objects)]
    if not kept:
        places, kept = [], [place for place in names if place != objects]
    for place in places:
        log.warning(
            "%s: the folders %s are read as places or days, and not as classes.", root, listed(sorted(names[place]), 3)
        )
    if objects and not by_object:
        log.warning(
            "%s: the folders %s are read as objects, and not as classes.", root, listed(sorted(names[depth]), 3)
        )
    if not given:
        _refuse_repeated_names(
            root, {tuple(path[p - 1] for p in kept) for path in paths if len(path) >= kept[-1]}, kept, depth - by_object
        )
    return FolderLevels(list(given) or default_levels(len(kept)), places, objects)


def _refuse_repeated_names(root: Path, classes: set[Lineage], kept: list[int], depth: int) -> None:
    """Makers may each have a sedan, and stations may each have a fox. Only the user knows which it is."""
    parents = Counter(lineage[-1] for lineage in classes)
    repeated = [name for name, count in parents.items() if count > 1]
    if len(kept) < 2 or sum(parents[name] for name in repeated) < _REPEATED * len(classes):
        return

    def flag(levels: list[int]) -> str:
        names = dict(zip(levels, default_levels(len(levels)), strict=True))
        return "--levels " + ",".join(names.get(place, NO_LEVEL) for place in range(1, depth + 1))

    raise InputError(
        f"{root}: the folder names {listed(sorted(repeated), 3)} repeat under several others, which can be read in "
        f"different ways. If each path is a class of its own ({len(classes):,} classes), pass {flag(kept)}. If the "
        f"upper folders are only stations or days ({len(parents):,} classes), pass {flag(kept[-1:])}. If the lower "
        f"ones are, pass {flag(kept[:-1])}."
    )
