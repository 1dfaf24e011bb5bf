"""Which classes are held out: by name, by seeded sample, or in named sets."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from finegrain._util.errors import Faults, InputError, counted
from finegrain._util.hashing import shuffled
from finegrain._util.yaml import Keys
from finegrain.data.hierarchy import Every, HierarchyFile, Sample, Tree
from finegrain.data.lineage import Lineage, ancestry, path_of

_ATTEMPTS = 200
_BLOCKS = ("holdout", "tuning")


@dataclass
class Holdouts:
    sets: dict[Lineage, list[str]] = field(default_factory=dict)
    """The sets that each held-out leaf belongs to."""
    level: dict[Lineage, int] = field(default_factory=dict)
    """For each held-out leaf, the depth of its shallowest node that has no trained leaf."""


class _Choice(NamedTuple):
    node: Lineage
    block: str
    at: str


class _Trained:
    """Counts the trained leaves under each node while nodes are held out."""

    def __init__(self, tree: Tree, held: Iterable[Lineage]) -> None:
        self.tree = tree
        self.count = Counter({node: len(leaves) for node, leaves in tree.below.items()})
        for node in held:
            self.hold(node)

    def hold(self, node: Lineage) -> None:
        for leaf in self.tree.below[node]:
            if self.count[leaf]:
                self.count.subtract(ancestry(leaf))

    def can_hold(self, node: Lineage) -> bool:
        size = len(self.tree.below[node])
        return self.count[node] == size and self.count[node[:-1]] > size and self.count[()] - size >= 2

    def level(self, node: Lineage) -> int:
        return next(len(step) for step in ancestry(node) if not self.count[step])


def choose_holdouts(file: HierarchyFile, named: Tree, present: Tree, draw: int, faults: Faults) -> Holdouts:
    """Names are looked up in `named`. `present` holds the classes that have images and are not excluded."""
    hierarchy, document = file.hierarchy, file.document

    def resolve(references: list[Any], keys: Keys, depth: int) -> list[tuple[Lineage, str, bool]]:
        found = []
        for index, reference in enumerate(references):
            at = document.at(*keys, index)
            with faults.collect():
                nodes = named.find(reference, at, depth)
                if not any(node in present.below for node in nodes):
                    raise InputError(
                        f"{at}: '{nodes[0][-1]}' has no images here: they are missing, excluded or true OOD. "
                        "Hold out another class."
                    )
                found += [(node, at, isinstance(reference, Every)) for node in nodes if node in present.below]
        return found

    choices: list[_Choice] = []
    wanted: dict[tuple[str, int], int] = {}
    for depth, level in enumerate(hierarchy.levels, start=1):
        for block in _BLOCKS:
            request = getattr(hierarchy, block).get(level, [])
            if isinstance(request, Sample):
                wanted[block, depth] = request.sample
                continue
            for node, at, is_wildcard in resolve(request, (block, level), depth):
                outer = next((choice for choice in choices if choice.node == node[: len(choice.node)]), None)
                if outer is None:
                    choices.append(_Choice(node, block, at))
                elif not is_wildcard:
                    faults.add(
                        f"{at}: '{node[-1]}' is already held out, by '{outer.node[-1]}' in "
                        f"{outer.block}.{present.level_of(outer.node)}. Remove one of the two."
                    )

    holdouts = Holdouts()
    for name, members in hierarchy.holdout_sets.items():
        by_level = members if isinstance(members, dict) else {hierarchy.levels[-1]: members}
        if not any(by_level.values()):
            faults.add(f"{document.at('holdout_sets', name)}: this set is empty. List its classes, or remove it.")
        for level, references in by_level.items():
            keys = ("holdout_sets", name, level) if isinstance(members, dict) else ("holdout_sets", name)
            for node, _, _ in resolve(references, keys, hierarchy.levels.index(level) + 1):
                for leaf in present.below[node]:
                    holdouts.sets[leaf] = list(dict.fromkeys([*holdouts.sets.get(leaf, []), name]))

    trained = _Trained(present, [*holdouts.sets, *(choice.node for choice in choices)])
    if trained.count[()] < 2:
        raise InputError(
            f"{document.at('holdout')}: {counted(trained.count[()], 'class', 'classes')} would be left to train "
            "on, and a classifier "
            "needs two. Hold out or exclude fewer."
        )
    for choice in choices:
        if trained.level(choice.node) != len(choice.node):
            faults.add(_misplaced(choice, trained))
        if choice.block == "tuning" and any(leaf in holdouts.sets for leaf in present.below[choice.node]):
            faults.add(
                f"{choice.at}: '{choice.node[-1]}' is in `holdout_sets` too, so it would tune its own test. Remove one."
            )
    if wanted:
        with faults.collect():
            times_held = Counter[Lineage]()
            for earlier in range(draw if hierarchy.sampling == "in_turn" else 0):
                drawn = _sample(file, trained, wanted, earlier, times_held)
                times_held.update(choice.node for choice in drawn if choice.block == "holdout")
            choices += _sample(file, trained, wanted, draw, times_held)
    for node, block, _ in choices:
        trained.hold(node)
        for leaf in present.below[node]:
            holdouts.sets.setdefault(leaf, []).append("tuning" if block == "tuning" else f"L{len(node)}")
    holdouts.level = {leaf: trained.level(leaf) for leaf in holdouts.sets}
    return holdouts


def _misplaced(choice: _Choice, trained: _Trained) -> str:
    tree, node = trained.tree, choice.node
    level, parent, lands = tree.level_of(node), node[:-1], node[: trained.level(node)]
    within = f"{tree.level_of(parent)} '{parent[-1]}'"
    if len(tree.children(parent)) == 1:
        cause = f"'{node[-1]}' is the only {level} of {within} with images"
    else:
        cause = f"'{node[-1]}' is held out with every other {level} of {within}"
    example = next((other for other in tree.at_depth(len(node)) if trained.can_hold(other)), None)
    other = f", or pick a {level} that keeps a sibling, such as '{tree.short_name(example)}'" if example else ""
    return (
        f"{choice.at}: {cause}, so no sibling would stay in training and its images would be level {len(lands)}, "
        f"not level {len(node)}. List '{path_of(lands[-1:])}' in {choice.block}.{tree.level_of(lands)} instead{other}."
    )


def _sample(
    file: HierarchyFile, trained: _Trained, wanted: dict[tuple[str, int], int], draw: int, times_held: Counter[Lineage]
) -> list[_Choice]:
    """Draw greedily, and start again at a dead end: one level's choice can use up another's."""
    tree = trained.tree
    held = [leaf for leaf in tree.leaves if not trained.count[leaf]]
    shortfalls: list[tuple[int, str, int, int]] = []
    for attempt in range(_ATTEMPTS):
        state, choices = _Trained(tree, held), []
        for (block, depth), count in sorted(wanted.items(), key=lambda item: item[0][1], reverse=attempt % 2 == 1):
            candidates = shuffled(tree.at_depth(depth), "holdout", file.hierarchy.seed, draw, attempt, block)
            if block == "holdout":
                candidates.sort(key=lambda node: times_held[node])
            if attempt >= _ATTEMPTS // 2:  # Only a tight request gets here. Small nodes leave the most room.
                candidates.sort(key=lambda node: len(tree.below[node]))
            drawn = 0
            for node in candidates:
                if drawn < count and state.can_hold(node):
                    state.hold(node)
                    choices.append(_Choice(node, block, ""))
                    drawn += 1
            if drawn < count:
                shortfalls.append((len(choices), block, depth, drawn))
                break
        else:
            return choices
    _, block, depth, drawn = max(shortfalls)
    raise InputError(
        f"{file.document.at(block, tree.levels[depth - 1])}: only {drawn} of {wanted[block, depth]} could be drawn "
        "so that each keeps a trained sibling, beside the other hold-outs. Ask for fewer, here or at another level."
    )
