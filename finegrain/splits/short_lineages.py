"""Records that lack a name at some level."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import takewhile

from finegrain.config.lineage import Lineage, padded
from finegrain.runtime.errors import InputError
from finegrain.sources.base import Record

ONLY_AN_ANCESTOR = "known only to an ancestor of other classes"
VAGUE = re.compile(r"(.*[ _])?spp?\.?|n/?a|nan|null|none|unknown|unidentified|indet\.?|\?+", re.IGNORECASE)
"""Names that stand for no class in particular."""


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
