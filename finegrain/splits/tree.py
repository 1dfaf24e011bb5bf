"""The class tree. A node is its path of names, since names repeat within and across levels."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from finegrain.config.lineage import Lineage, ancestry, path_of
from finegrain.runtime.errors import InputError, listed, suggest
from finegrain.splits.hierarchy import Every


class Tree:
    def __init__(self, leaves: Iterable[Lineage], levels: Sequence[str]) -> None:
        self.levels = list(levels)
        self.leaves = sorted(set(leaves))
        below = defaultdict(list)
        for leaf in self.leaves:
            for node in ancestry(leaf):
                below[node].append(leaf)
        self.below: dict[Lineage, list[Lineage]] = dict(below)
        """The leaves under each node."""
        self._by_ending: dict[str, list[Lineage]] = defaultdict(list)
        for node in self.below:
            for start in range(len(node)):
                self._by_ending[path_of(node[start:])].append(node)

    def at_depth(self, depth: int) -> list[Lineage]:
        return [node for node in self.below if len(node) == depth]

    def children(self, parent: Lineage) -> list[Lineage]:
        return sorted({leaf[: len(parent) + 1] for leaf in self.below[parent]})

    def level_of(self, node: Lineage) -> str:
        return self.levels[len(node) - 1]

    def short_name(self, node: Lineage) -> str:
        """The shortest ending of the path that no other node at its level has."""
        endings = (path_of(node[start:]) for start in reversed(range(len(node))))
        unique = (end for end in endings if sum(len(other) == len(node) for other in self._by_ending[end]) <= 1)
        return next(unique, path_of(node))

    def find(self, reference: str | list[str] | Every, at: str, depth: int | None = None) -> list[Lineage]:
        """The nodes that a name, the end of a path, or `{every: name}` stands for."""
        name = reference.every if isinstance(reference, Every) else reference
        name = name if isinstance(name, str) else "/".join(name)
        anywhere = self._by_ending.get(name, [])
        found = [node for node in anywhere if depth in (None, len(node))]
        if not found and anywhere and depth:
            raise InputError(
                f"{at}: '{name}' is a {self.level_of(anywhere[0])}, not a {self.levels[depth - 1]}. "
                f"List it under {self.level_of(anywhere[0])}."
            )
        if not found:
            names = {node[-1] for node in self.below if node and depth in (None, len(node))}
            what = self.levels[depth - 1] if depth else "class"
            raise InputError(f"{at}: the data has no {what} '{name}'. {suggest(name, names)}")
        if isinstance(reference, Every):
            return found
        # A whole path is never ambiguous, unless it is a bare name that is used further down too.
        if "/" in name:
            found = [node for node in found if path_of(node) == name] or found
        if len({tuple(self.below[node]) for node in found}) > 1:
            raise InputError(
                f"{at}: '{name}' could be {listed(map(path_of, found))}. "
                f"Write the path of the one you mean, or {{every: {name}}} for all."
            )
        return found[:1]
