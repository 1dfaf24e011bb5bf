"""A catalogue: the classes that exist, whether or not there are photographs of them."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from finegrain._util.config import as_list
from finegrain._util.errors import InputError
from finegrain._util.io import as_it_looks, read_text
from finegrain._util.paths import find_yaml, shipped
from finegrain._util.tables import column_key, find_table
from finegrain._util.yaml import read_document
from finegrain.data.hierarchy_labels import written_tree

_MAKERS = ("make", "maker", "manufacturer", "brand", "genus")
"""The levels that belong to a class's name when it is spoken."""


class CatalogueEntry(NamedTuple):
    name: str
    levels: dict[str, str]
    """What else the catalogue says of it, by column."""


def spoken(name: str) -> str:
    """`001.Black_footed_Albatross` as a caption would have it."""
    return re.sub(r"^\d{3}\.(?=\D)", "", name).replace("_", " ").strip()


def name_key(name: str) -> str:
    """Equal for the spellings of one name."""
    return re.sub(r"\W+", "", as_it_looks(spoken(name)))


def entry_of(leaf: str, levels: Mapping[str, str]) -> CatalogueEntry:
    levels, name = {column_key(level): spoken(value) for level, value in levels.items()}, spoken(leaf)
    maker = next((levels[level] for level in _MAKERS if levels.get(level)), "")
    return CatalogueEntry(name if name_key(name).startswith(name_key(maker)) else f"{maker} {name}", levels)


def read_catalogue(reference: str, levels: Sequence[str]) -> list[CatalogueEntry]:
    """From a table, a list with one name to a line, or the `tree` of a hierarchy."""
    path = Path(reference)
    if path.suffix in (".yaml", ".yml") or not path.is_file():
        document = read_document(find_yaml(reference, "hierarchies"))
        tree_levels = as_list(document.data.get("levels") or [])
        if not document.data.get("tree"):
            raise InputError(f"{reference}: it has no `tree` to serve as a catalogue. Name a table of classes.")
        return [
            entry_of(leaf[-1], dict(zip(tree_levels, leaf, strict=True)))
            for leaf in written_tree(document, len(tree_levels))
        ]
    for column in ("name", "class", *levels[-1:]):
        if table := find_table(path, column):
            rows = (cells for _, cells in table.rows if cells[column_key(column)])
            return [entry_of(cells[column_key(column)], cells) for cells in rows]
    lines = [line.strip() for line in read_text(path).splitlines() if line.strip()]
    if not lines or all(re.search(r"[,;\t]", line) for line in lines):
        raise InputError(f"{path}: write one name to a line, or head the names `name` or `{''.join(levels[-1:])}`.")
    return [entry_of(line.strip('"'), {}) for line in lines]


def find_catalogue(reference: str, folders: Iterable[Path], at: str) -> str:
    for path in filter(Path.is_file, (folder / Path(reference).expanduser() for folder in folders)):
        return str(path.resolve())
    if reference in shipped("hierarchies"):
        return reference
    raise InputError(f"{at}: the catalogue '{reference}' is neither a file nor a shipped hierarchy. Check its path.")
