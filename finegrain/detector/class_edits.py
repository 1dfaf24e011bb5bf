"""What renaming, merging, removing and keeping do to a detector's classes."""

from collections.abc import Mapping, Sequence

from finegrain._util.errors import Faults, InputError, counted, listed, suggest
from finegrain._util.io import as_it_looks, clean_name
from finegrain._util.progress import log
from finegrain.data.lineage import Lineage, path_of


def edited_classes(
    classes: Sequence[Lineage], rename: Mapping[str, str], remove: Sequence[str], keep: Sequence[str] | None
) -> dict[Lineage, Lineage]:
    """What each class that stays becomes. All names are those of the old detector, and may name whole branches."""
    if not hasattr(rename, "items"):
        raise InputError(f"rename is {rename!r}. Give the new names by the old, as in {{'747-4': '747-400'}}.")
    faults, staying = Faults(), set(classes)
    for name in remove:
        with faults.collect():
            staying -= _below(_one_node(classes, name, "remove"), classes)
    if keep is not None:
        found = {name: _nodes(classes, name) for name in keep}
        staying &= {leaf for nodes in found.values() for node in nodes for leaf in _below(node, classes)}
        if unknown := [name for name, nodes in found.items() if not nodes]:
            log.warning("The detector knows none of %s, which the list keeps.", listed(unknown))
    moves = {}
    for old, new in rename.items():
        with faults.collect():
            node = _one_node(classes, old, "rename")
            moves[node] = _renamed(node, clean_name(str(new)), classes)
    faults.raise_any()

    def moved(lineage: Lineage) -> Lineage:
        """A class follows its renamed ancestor, also where it is renamed or merged itself."""
        result: Lineage = ()
        for depth in range(1, len(lineage) + 1):
            node, target = lineage[:depth], moves.get(lineage[:depth])
            if target and target[:-1] != node[:-1]:
                result = (*moved(target[:-1]), target[-1])
            else:
                result = (*result, (target or node)[-1])
        return result

    return {lineage: moved(lineage) for lineage in classes if lineage in staying}


def _nodes(classes: Sequence[Lineage], name: object) -> list[Lineage]:
    """Those whose path ends in the name: as it is written, or else in any case."""
    nodes = sorted({lineage[:depth] for lineage in classes for depth in range(1, len(lineage) + 1)})
    for spelt in (clean_name, as_it_looks):
        wanted = spelt(str(name))
        if found := [
            node for node in nodes if any(spelt(path_of(node[start:])) == wanted for start in range(len(node)))
        ]:
            return found
    return []


def _below(node: Lineage, classes: Sequence[Lineage]) -> set[Lineage]:
    return {lineage for lineage in classes if lineage[: len(node)] == node}


def _one_node(classes: Sequence[Lineage], name: str, at: str) -> Lineage:
    """A class that shares its name with its parent is meant before the parent, if it is the only one there."""
    nodes = _nodes(classes, name)
    if not nodes:
        raise InputError(
            f"{at}: the detector has no class '{name}'. {suggest(str(name), {n for c in classes for n in c})}"
        )
    nodes = [node for node in nodes if "/" in str(name) and path_of(node) == name] or nodes
    if len({frozenset(_below(node, classes)) for node in nodes}) > 1:
        raise InputError(f"{at}: '{name}' could be {listed(map(path_of, nodes))}. Write the path of the one you mean.")
    return nodes[-1]


def _renamed(node: Lineage, name: str, classes: Sequence[Lineage]) -> Lineage:
    """Another node of that name, with which it merges; a path below a known top; or else a new name in its place."""
    if not name:
        raise InputError(f"rename: '{node[-1]}' gets an empty name. Write OLD=NEW.")
    others = [other for other in _nodes(classes, name) if len(other) == len(node) and other != node]
    if others := [other for other in others if other[:-1] == node[:-1]] or others:
        if len(others) > 1:
            raise InputError(f"rename: '{name}' could be {listed(map(path_of, others))}. Write the path of one.")
        return others[0]
    path = tuple(map(clean_name, name.removeprefix("/").split("/")))
    is_whole = len(path) == len(node) and all(path)
    if is_whole and (name.startswith("/") or any(known[0] == path[0] for known in classes)):
        return path
    if name.startswith("/"):
        raise InputError(f"rename: the path '{name}' must have {counted(len(node), 'name')}, as '{path_of(node)}' has.")
    if len(path) > 1:
        log.warning("'%s' is taken for one name. To move '%s', write its whole new path after a /.", name, node[-1])
    return (*node[:-1], name)
