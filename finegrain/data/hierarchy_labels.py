"""Giving every record a whole lineage, from its source's labels and the hierarchy's `tree`."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from finegrain._util.errors import Faults, InputError, counted, listed, suggest
from finegrain._util.io import as_it_looks, clean_name
from finegrain._util.yaml import Document, Keys
from finegrain.data.hierarchy import HierarchyFile, Tree
from finegrain.data.lineage import Lineage, path_of
from finegrain.data.names import settled
from finegrain.data.sources.base import Record


def labelled_records(file: HierarchyFile, faults: Faults) -> tuple[list[Record], Tree]:
    """The main source's records, and the tree of all the classes that may be named."""
    hierarchy, document = file.hierarchy, file.document
    levels = hierarchy.levels
    records = settled(hierarchy.source.records(levels), levels, hierarchy.short_lineages, document.at("source"))
    cleaned = {lineage: tuple(map(clean_name, lineage)) for lineage in hierarchy.source.catalogue(levels, records)}
    classes = set(cleaned.values())
    if not classes:
        raise InputError(f"{document.at('source')}: it holds no labelled image. Check `root` and the labels.")
    _check_spellings(classes, document, faults)
    written = written_tree(replace(document, data={"tree": hierarchy.tree}), len(levels)) if hierarchy.tree else {}
    depths = {len(lineage) for lineage in classes}
    if depths == {len(levels)}:
        _check_written(written, Tree(classes, levels), document, faults)
    elif depths == {1} and written:
        placed = _place_leaves({lineage[0] for lineage in classes}, written, document)
        cleaned = {raw: placed[lineage[0]] for raw, lineage in cleaned.items()}
    else:
        hint = f" Its own levels are {listed(names)}." if (names := hierarchy.source.level_names()) else ""
        raise InputError(
            f"{document.at('levels')}: the source labels {counted(max(depths), 'level')}, not all of "
            f"{listed(levels)}.{hint} "
            f"Label every level, or add a `tree` that places each {levels[-1]}."
        )
    records = [
        r if (lineage := cleaned.get(r.lineage, ())) == r.lineage else r._replace(lineage=lineage) for r in records
    ]
    return records, Tree(cleaned.values(), levels)


def written_tree(document: Document, depth: int) -> dict[Lineage, Keys]:
    return dict(_walk(document.data["tree"], (), ("tree",), depth, document))


def _walk(branch: Any, node: Lineage, keys: Keys, depth: int, document: Document) -> Iterator[tuple[Lineage, Keys]]:
    """Each leaf of the written tree, with its place in the document."""
    if isinstance(branch, str):
        yield from _walk(None, (*node, branch), keys, depth, document)
    elif isinstance(branch, list) and branch:
        for index, item in enumerate(branch):
            yield from _walk(item, node, (*keys, index), depth, document)
    elif isinstance(branch, dict) and branch:
        for name, item in branch.items():
            yield from _walk(item, (*node, name), (*keys, name), depth, document)
    elif len(node) == depth:
        yield node, keys
    else:
        raise InputError(
            f"{document.at(*keys)}: '{path_of(node)}' is {counted(len(node), 'name')} deep, but there are {depth} "
            "levels. "
            "Give every class a name at each level; a name may repeat."
        )


def _check_written(written: dict[Lineage, Keys], tree: Tree, document: Document, faults: Faults) -> None:
    reported = set()
    for leaf, keys in written.items():
        node = next((leaf[:depth] for depth in range(1, len(leaf) + 1) if leaf[:depth] not in tree.below), None)
        if node is None or node in reported:
            continue
        reported.add(node)
        if elsewhere := [other for other in tree.at_depth(len(node)) if other[-1] == node[-1]]:
            fix = f"It has {listed(map(path_of, elsewhere))}: move the name there."
        else:
            fix = suggest(node[-1], (child[-1] for child in tree.children(node[:-1])))
        faults.add(f"{document.place(*keys).label}: tree: the data has no '{path_of(node)}'. {fix}")


def _place_leaves(labels: set[str], written: dict[Lineage, Keys], document: Document) -> dict[str, Lineage]:
    faults = Faults()
    placed: dict[str, Lineage] = {}
    for leaf, keys in written.items():
        at = f"{document.place(*keys).label}: tree"
        if leaf[-1] not in labels:
            faults.add(f"{at}: the data has no class '{leaf[-1]}'. {suggest(leaf[-1], labels)}")
        elif placed.setdefault(leaf[-1], leaf) != leaf:
            faults.add(
                f"{at}: '{leaf[-1]}' is also at '{path_of(placed[leaf[-1]])}', and the data cannot tell which. "
                "Keep one."
            )
    if unplaced := sorted(labels - placed.keys()):
        faults.add(f"{document.at('tree')}: it lacks {listed(unplaced)}. Add them; `exclude` can then leave them out.")
    faults.raise_any()
    return placed


def _check_spellings(classes: set[Lineage], document: Document, faults: Faults) -> None:
    spellings = defaultdict(set)
    for lineage in classes:
        for depth, name in enumerate(lineage):
            spellings[lineage[:depth], as_it_looks(name)].add(name)
    for names in sorted(map(sorted, spellings.values())):
        if len(names) > 1:
            faults.add(
                f"{document.at('source')}: the labels {listed(names)} differ only in case, spaces or Unicode form. "
                "Use one."
            )
