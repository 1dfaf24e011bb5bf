"""Cleaning class names: their spellings, and names that are missing."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from difflib import SequenceMatcher
from itertools import combinations, takewhile

from finegrain._util.errors import InputError, listed
from finegrain._util.io import as_it_looks
from finegrain._util.progress import log
from finegrain.data.lineage import Lineage, padded, path_of
from finegrain.data.sources.base import Record

_RARE, _COMPARED = 3, 200
ONLY_AN_ANCESTOR = "known only to an ancestor of other classes"
VAGUE = re.compile(r"(.*[ _])?spp?\.?|n/?a|nan|null|none|unknown|unidentified|indet\.?|\?+", re.IGNORECASE)
"""Names that stand for no class in particular."""


def with_known_spelling(lineages: Sequence[Lineage], classes: Sequence[Lineage] = ()) -> list[Lineage]:
    """Join names that differ only in case or spaces. The spelling in `classes` wins, and otherwise the commonest."""
    spellings: dict[tuple[Lineage, str], str] = {}
    counts = Counter(name for lineage in lineages for name in lineage)
    usual = sorted(dict.fromkeys(lineages), key=lambda lineage: [-counts[name] for name in lineage])

    def spelt(lineage: Lineage) -> Lineage:
        found: Lineage = ()
        for name in lineage:
            found += (spellings.setdefault((found, as_it_looks(name)), name),)
        return found

    meant = {lineage: spelt(lineage) for lineage in dict.fromkeys([*classes, *usual])}
    meant |= {lineage: lineage for lineage in classes}
    if joined := [f"{path_of(given)} = {path_of(known)}" for given, known in meant.items() if given != known]:
        log.warning("Names that differ only in case or spaces are read as one: %s.", listed(joined, 4))
    return [meant[lineage] for lineage in lineages]


def check_spelling(lineages: Sequence[Lineage], classes: Sequence[Lineage], at: str) -> None:
    """Refuse a class that stands under a misspelt parent too, and warn of other names that look like slips."""
    counts, by_name = Counter(filter(None, lineages)), defaultdict[str, list[Lineage]](list)
    for lineage in dict.fromkeys([*classes, *counts]):
        by_name[lineage[-1]].append(lineage)
    for first, second in (pair for same in by_name.values() for pair in combinations(same[:_COMPARED], 2)):
        if second in classes:
            continue
        differing = [(one, other) for one, other in zip(first, second, strict=False) if one != other]
        is_binomial = any(first[-1].startswith(f"{name} ") for pair in differing for name in pair)
        if is_binomial or (len(differing) == 1 and _is_slip(*differing[0])):
            raise InputError(
                f"{at}: '{first[-1]}' is under '{path_of(first[:-1])}', and also under '{path_of(second[:-1])}'. "
                "Correct the one that is misspelt. If they are two classes, give them different names."
            )
        if first in classes:
            log.warning(
                "'%s' becomes a new class, though the same name is already under '%s'.",
                path_of(second),
                path_of(first[:-1]),
            )
    rare = [lineage for lineage, count in counts.items() if count <= _RARE and lineage not in classes][:_COMPARED]
    common = [
        lineage for lineage in dict.fromkeys([*classes, *counts]) if lineage in classes or counts[lineage] > 3 * _RARE
    ]
    for lineage in rare:
        for other in (other for other in common if other[:-1] == lineage[:-1] and _is_slip(other[-1], lineage[-1])):
            log.warning("%s: '%s' becomes a class of its own. Did you mean '%s'?", at, lineage[-1], other[-1])
    if vague := [path_of(lineage) for lineage in counts if VAGUE.fullmatch(lineage[-1]) and lineage not in classes]:
        log.warning(
            "%s: %s may hold several kinds. New kinds that look like them will pass as known.", at, listed(vague)
        )


def _is_slip(first: str, second: str) -> bool:
    """Names that differ in a digit or in a last capital, such as 737 and 747, are different on purpose."""
    if min(len(first), len(second)) < 5 or re.findall(r"\d|[A-Z]+$", first) != re.findall(r"\d|[A-Z]+$", second):
        return False
    same = sum(block.size for block in SequenceMatcher(None, first, second).get_matching_blocks())
    return max(len(first), len(second)) - same == 1


def settled(records: list[Record], levels: Sequence[str], choice: str, at: str) -> list[Record]:
    """The records, each with a whole lineage or else dropped."""
    lineages = {record.lineage for record in records if not record.dropped}
    if not (short := {lineage for lineage in lineages if not all(lineage)}):
        return records
    if choice == "error":
        affected = [record for record in records if record.lineage in short]
        level = levels[-len(affected[0].lineage) :][affected[0].lineage.index("")]
        raise InputError(
            f"{at}: {len(affected):,} of {len(records):,} pictures lack a level's name: '{affected[0].id}' has no "
            f"{level}. Add `short_lineages: pad` to the hierarchy to keep the classes that end early, or "
            "`short_lineages: skip` to leave all of these out."
        )
    whole = _padded(short, lineages - short) if choice == "pad" else {}

    def settle(record: Record) -> Record:
        if lineage := whole.get(record.lineage):
            return record._replace(lineage=lineage)
        reason = "no label" if not any(record.lineage) else ONLY_AN_ANCESTOR if choice == "pad" else "short lineage"
        return record._replace(lineage=(), dropped=reason)

    return [settle(record) if record.lineage in short else record for record in records]


def _padded(short: set[Lineage], whole: set[Lineage]) -> dict[Lineage, Lineage]:
    """A class that ends early repeats its name. One with classes below it is no class, and is left out."""
    by_name: dict[tuple[int, str], list[Lineage]] = defaultdict(list)
    for lineage in whole | short:
        for depth, name in enumerate(takewhile(bool, lineage)):
            by_name[depth, name].append(lineage[: depth + 1])
    nodes = {}
    for lineage in filter(any, short):
        node = lineage[: max(depth for depth, name in enumerate(lineage, start=1) if name)]
        fitting = {
            candidate
            for candidate in by_name[len(node) - 1, node[-1]]
            if all(a in ("", b) for a, b in zip(node, candidate, strict=True))
        }
        # A gap above is filled from other records of that node, or else with the name below it.
        filled = tuple(next(filter(None, node[depth:])) for depth in range(len(node)))
        if len(fitting) < 2:
            nodes[lineage] = fitting.pop() if fitting else filled
    inner = {candidate[:depth] for candidate in (*whole, *nodes.values()) for depth in range(len(candidate))}
    return {lineage: padded(node, len(lineage)) for lineage, node in nodes.items() if node not in inner}
