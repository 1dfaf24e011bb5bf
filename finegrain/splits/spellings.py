"""Joining the spellings of one name."""

from collections.abc import Sequence

from finegrain.config.lineage import Lineage, path_of
from finegrain.files.text import as_it_looks
from finegrain.runtime.errors import listed
from finegrain.runtime.progress import log


def with_known_spelling(lineages: Sequence[Lineage], classes: Sequence[Lineage] = ()) -> list[Lineage]:
    """A name that differs from an earlier one only in case or spaces is that one. Those of `classes` come first."""
    spellings: dict[tuple[Lineage, str], str] = {}

    def spelt(lineage: Lineage) -> Lineage:
        found: Lineage = ()
        for name in lineage:
            found += (spellings.setdefault((found, as_it_looks(name)), name),)
        return found

    meant = {lineage: spelt(lineage) for lineage in dict.fromkeys([*classes, *lineages])}
    meant |= {lineage: lineage for lineage in classes}
    if joined := [f"{path_of(given)} = {path_of(known)}" for given, known in meant.items() if given != known]:
        log.warning("Names that differ only in case or spaces are read as one: %s.", listed(joined, 4))
    return [meant[lineage] for lineage in lineages]
