"""A hierarchy file, and the tree of classes that it describes."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Discriminator,
    Field,
    NonNegativeInt,
    PositiveInt,
    Tag,
    field_validator,
)

from finegrain._util.config import Fraction, Names, Settings, Version, as_list, validate
from finegrain._util.errors import Faults, InputError, listed, suggest
from finegrain._util.paths import PathLike, data_folder, find_yaml
from finegrain._util.yaml import Document, read_document
from finegrain.data.lineage import Lineage, ancestry, path_of
from finegrain.data.sources import AnySource
from finegrain.data.sources.base import Source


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

    def find(self, reference: "str | list[str] | Every", at: str, depth: int | None = None) -> list[Lineage]:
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


class Every(Settings):
    """All the nodes of one name, wherever they are."""

    every: str


class Sample(Settings):
    sample: PositiveInt


class OwnClasses(Settings):
    """A true-OOD set made of classes of the main source."""

    classes: "Nodes"


def _form(value: Any) -> str:
    return "<mapping>" if isinstance(value, dict | Settings) else "<list>" if isinstance(value, list) else "<name>"


def _as_nodes(value: Any) -> Any:
    return [value] if isinstance(value, dict) else as_list(value)


def _kind_of_set(value: Any) -> str:
    keys = value if isinstance(value, dict) else getattr(value, "__dict__", {})
    return "<classes>" if "classes" in keys and "kind" not in keys else "<source>"


def _set_name(name: str) -> str:
    if re.fullmatch(r"train|val|test|semantic|tuning|L\d+|.*/.*|", name):
        raise ValueError(f"'{name}' cannot name a set: it is reserved, or holds a slash. Choose another name.")
    return name


Node = Annotated[
    Annotated[str, Tag("<name>")] | Annotated[list[str], Tag("<list>")] | Annotated[Every, Tag("<mapping>")],
    Discriminator(_form),
]
Nodes = Annotated[list[Node], BeforeValidator(_as_nodes)]
Request = Annotated[
    Annotated[Sample, Tag("<sample>")] | Annotated[Nodes, Tag("<nodes>")],
    Discriminator(lambda value: "<sample>" if _form(value) == "<mapping>" and "every" not in value else "<nodes>"),
]
NamedSet = Annotated[
    Annotated[dict[str, Nodes], Tag("<levels>")] | Annotated[Nodes, Tag("<leaves>")],
    Discriminator(lambda value: "<levels>" if isinstance(value, dict) else "<leaves>"),
]
TrueOod = Annotated[
    Annotated[OwnClasses, Tag("<classes>")] | Annotated[AnySource, Tag("<source>")],
    Discriminator(_kind_of_set),
]
SetName = Annotated[str, AfterValidator(_set_name)]
OwnClasses.model_rebuild()


class Hierarchy(Settings):
    version: Version = 1
    name: str = ""
    source: AnySource
    levels: Names = []
    multi_label: bool = False
    tree: Any = None
    holdout: dict[str, Request] = {}
    sampling: Literal["independent", "in_turn"] = "independent"
    """With `in_turn`, a draw takes the nodes that the draws before it have held out least often."""
    holdout_sets: dict[SetName, NamedSet] = {}
    tuning: dict[str, Request] = {}
    exclude: Nodes = []
    true_ood: dict[SetName, TrueOod] = {}
    holdout_images: Literal["all", "test"] = "all"
    val_fraction: Fraction | None = None
    test_fraction: Fraction | None = None
    unlabelled_fraction: Fraction | None = None
    """The share of the training pictures, of known and held-out classes alike, that become an unlabelled pool."""
    train_per_class: PositiveInt | None = None
    images_per_set: PositiveInt | None = None
    long_tail: Annotated[float, Field(ge=1)] = 1
    duplicates: Literal["near", "exact"] = "near"
    short_lineages: Literal["error", "pad", "skip"] = "error"
    seed: NonNegativeInt = 0

    @field_validator("holdout", "holdout_sets", "tuning", "true_ood", mode="before")
    @classmethod
    def _empty_block(cls, value: Any) -> Any:
        return {} if value is None else value

    @property
    def is_sampled(self) -> bool:
        return any(isinstance(request, Sample) for request in self.holdout.values())

    def sources(self) -> dict[str, Source]:
        """The main source under the empty name, and each true-OOD source under its set's."""
        return {"": self.source} | {name: ood for name, ood in self.true_ood.items() if isinstance(ood, Source)}


@dataclass(frozen=True)
class HierarchyFile:
    """A hierarchy with its roots made absolute, and the document that errors point into."""

    hierarchy: Hierarchy
    document: Document


def load_hierarchy(path: Path, data: PathLike | None, faults: Faults) -> HierarchyFile:
    document = read_document(path)
    hierarchy = validate(Hierarchy, document, faults)
    folder = data_folder(data, path)
    levels = ["attribute"] if hierarchy.multi_label else hierarchy.levels or list(hierarchy.source.level_names())
    if not levels or len(set(levels)) < len(levels):
        raise InputError(f"{document.at('levels')}: name each level once, from the top, as in [maker, model].")

    def by_level(requests: Any, *keys: str) -> Any:
        if not isinstance(requests, dict):
            return requests
        for level in requests:
            if level not in levels:
                faults.add(f"{document.at(*keys, level)}: '{level}' is not a level. {suggest(level, levels)}")
        return {level: requests[level] for level in levels if level in requests}

    for name in hierarchy.holdout_sets.keys() & hierarchy.true_ood.keys():
        faults.add(f"{document.at('true_ood', name)}: a hold-out set has this name too. Rename one.")
    true_ood = {
        name: ood.found_in(folder, bool(data)) if isinstance(ood, Source) else ood
        for name, ood in hierarchy.true_ood.items()
    }
    resolved = {
        "name": hierarchy.name or path.stem,
        "source": hierarchy.source.found_in(folder, bool(data)),
        "levels": levels,
        "tree": _borrowed_tree(document) if isinstance(hierarchy.tree, str) and len(levels) > 1 else hierarchy.tree,
        "holdout": by_level(hierarchy.holdout, "holdout"),
        "tuning": by_level(hierarchy.tuning, "tuning"),
        "holdout_sets": {name: by_level(s, "holdout_sets", name) for name, s in hierarchy.holdout_sets.items()},
        "true_ood": true_ood,
    }
    return HierarchyFile(hierarchy.model_copy(update=resolved), document)


def _borrowed_tree(document: Document) -> Any:
    """`tree: cub` stands for the tree of that hierarchy."""
    at = document.at("tree")
    path = find_yaml(document.data["tree"], "hierarchies", document.place("tree").file, at)
    if not isinstance(tree := read_document(path).data.get("tree"), dict):
        raise InputError(f"{at}: {path} spells out no `tree`. Name a hierarchy that does.")
    return tree
