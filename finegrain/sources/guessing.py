"""Guessing what the columns of a user's table are, for `init`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from finegrain.boxes.box import ORIENTED
from finegrain.boxes.table import box_columns
from finegrain.files.finding import SUFFIXES, PictureIndex
from finegrain.files.tables import Table, column_key, find_table, read_list, read_table
from finegrain.runtime.errors import InputError, listed
from finegrain.runtime.progress import log
from finegrain.sources.base import PARTITION_NAMES
from finegrain.sources.table import EXTENT, PATH_AND_LABEL

_RANKS = [
    "kingdom", "phylum", "class", "order", "superfamily", "make", "maker", "manufacturer", "brand", "family",
    "subfamily", "tribe", "genus", "model", "species", "specificepithet", "scientificname", "variant", "subspecies",
    "infraspecificepithet",
]  # fmt: skip
_LABELS = re.compile(r"label|class|categor|diagnos|taxon|species|breed|variety|disease|defect|target|^dx$|^type$|name$")
_CIRCUMSTANCES = re.compile(
    r"site|countr|state|region|local|locat|place|station|camera|device|deploy|observer|user|author|photograph|recordedby"
    r"|identifiedby|annotator|date|time|^year|month|^day|season|sex|gender|^age|licen|rights|source|dataset|institut"
    r"|hospital|rank$|status|quality|basis|method|width|height|count$|fold|url|latitude|longitude|format|^[xy](min|max)?$"
)
_GROUPS = (
    "objectgroup", "group", "groupid", "patient", "patientid", "subjectid", "individual", "individualid", "burst",
    "burstid", "sequence", "sequenceid", "seqid", "event", "eventid", "lesion", "lesionid", "specimen", "specimenid",
    "observationid", "observationuuid", "occurrenceid", "gbifid", "trackid", "videoid", "scene", "sceneid",
)  # fmt: skip
_PATHS = re.compile(r"path|file|image|img|photo|picture|url|^id$|id$")

Columns = dict[str, list[str]]


@dataclass(frozen=True)
class Guess:
    columns: dict[str, str]
    """By role, where the header is not the role's name."""
    levels: list[str]
    others: list[list[str]]
    """Other levels that would fit."""


def _word(header: str) -> str:
    return re.sub(r"[\W_]+", "", header.casefold())


def guess_columns(file: Path, levels: Sequence[str], only_last: bool = False, group: str | None = None) -> Guess:
    """With `only_last`, the table need not have the levels above the classes."""
    table = (
        find_table(file, "path")
        or read_list(file, PATH_AND_LABEL, ["path", "".join(levels[-1:]) or "label"])
        or read_table(file, [])
    )
    cells = {name: [row[column_key(name)] for _, row in table.rows] for name in table.header}
    roles = {"path": _path_column(table, cells)}
    for name, values in cells.items():
        if column_key(name) == "split" or (
            "split" not in roles and {v.casefold() for v in values} <= PARTITION_NAMES.keys()
        ):
            roles["split"] = name
    by_word = {_word(name): name for name in cells}
    roles |= box_columns(cells)
    group_level = None if levels or column_key(group or "") == "group" else _group_as_level(cells, roles["path"])
    repeating = (by_word[word] for word in _GROUPS if word in by_word and by_word[word] not in (*levels, group_level))
    likely = (
        name
        for name in repeating
        if _word(name) in ("objectgroup", "group") or 10 <= len(set(cells[name])) < len(cells[name])
    )
    if group := group or next(likely, None):
        table.require(group)
        roles["group"] = next(name for name in cells if column_key(name) == column_key(group))
    for level in levels[-1:] if only_last else levels:
        table.require(level)
    rest = {
        name: values
        for name, values in cells.items()
        if name not in roles.values()
        and _word(name) != "irrelevant"
        and (_word(name) not in _GROUPS or name == group_level)
    }
    chains = [list(levels)] if levels else _chains(rest)
    if not chains:
        raise InputError(
            f"{file}: none of {listed(table.header)} looks like a label. Name the label columns with --levels."
        )
    # A source takes `width` or `x4` for a part of a box only where it is told to.
    columns = {role: name for role, name in roles.items() if column_key(name) != role or role in (*EXTENT, *ORIENTED)}
    return Guess(columns, chains[0], chains[1:4])


def announced(guess: Guess) -> Guess:
    log.info("Levels, from the top: %s", ", ".join(guess.levels))
    if guess.others:
        log.info("These would fit too, and --levels chooses: %s", "; ".join(map(",".join, guess.others)))
    for role, header in guess.columns.items():
        log.info("The %s is in the column '%s'", role, header)
    return guess


def _group_as_level(cells: Columns, path: str) -> str | None:
    """A column `group` above a column of labels is a level of the tree, and names no objects."""
    group = next((name for name in cells if column_key(name) == "group"), None)
    labels = _chains({name: values for name, values in cells.items() if name not in (group, path)})
    if group and labels and _promise(leaf := labels[0][-1]) >= 0 and _nests(cells[group], cells[leaf]):
        return group if len(set(cells[group])) < len(set(cells[leaf])) else None
    return None


def _path_column(table: Table, cells: Columns) -> str:
    """The one whose cells find pictures; failing that, the one that is named like it."""
    if table.has("path"):
        return next(name for name in cells if column_key(name) == "path")
    index = PictureIndex(table.path.parent)

    def fit(name: str) -> tuple[Any, ...]:
        some = list(filter(None, cells[name][:: max(1, len(cells[name]) // 20)]))
        found = {path for cell in some for path in index.find(cell.replace("\\", "/"))[:1]}
        looks_so = any(Path(cell).suffix.lower() in SUFFIXES or "://" in cell for cell in some)
        return len(found) > len(some) / 2, looks_so, bool(_PATHS.search(_word(name))), len(set(cells[name]))

    if not any(fit(best := max(cells, key=fit))[:2]):
        raise InputError(
            f"{table.path}: no column names pictures in {table.path.parent}. Put the table above its pictures."
        )
    return best


def _promise(header: str) -> int:
    """How much a header sounds like a label."""
    word = _word(header)
    if word in _RANKS or word.removesuffix("name") in _RANKS:
        return 3
    return (
        -1
        if _CIRCUMSTANCES.search(word)
        else (2 - word.endswith("id"))
        if _LABELS.search(word)
        else -word.endswith("id")
    )


def _chains(cells: Columns) -> list[list[str]]:
    """The runs of columns that nest, the likeliest labels first."""
    kinds = {name: len(set(values) - {""}) for name, values in cells.items()}
    usable = [
        name
        for name, values in cells.items()
        if 1 < kinds[name] <= len(values) / (1.5 if _promise(name) > 1 else 3)
        and (values.count("") < len(values) / 2 or _promise(name) > 1)
    ]
    ranks = sorted((name for name in usable if _word(name) in _RANKS), key=lambda name: _RANKS.index(_word(name)))
    chains: list[list[str]] = []
    for name in sorted(usable, key=lambda name: (kinds[name], -_promise(name))):
        fitting = [
            chain
            for chain in chains
            if (_promise(chain[-1]) < 0) == (_promise(name) < 0) and _nests(cells[chain[-1]], cells[name])
        ]
        chains.append([*max(fitting, key=_chain_promise, default=[]), name])
    # Ranks nest by their names, even if an epithet repeats under every genus. `class` may be a plain label, though.
    is_label = len(ranks) > 1 and _word(ranks[0]) == "class" and kinds[ranks[0]] > kinds[ranks[1]]
    if len(ranks) > 1 and not is_label:
        chains.append(
            [
                n
                for n in ranks
                if _word(n) not in ("specificepithet", "scientificname") or not _has_earlier_species(n, ranks)
            ]
        )
    ordered = sorted(chains, key=lambda chain: (_chain_promise(chain), kinds[chain[-1]]), reverse=True)
    return [
        chain for place, chain in enumerate(ordered) if not any(set(chain) <= set(other) for other in ordered[:place])
    ]


def _has_earlier_species(name: str, ranks: Sequence[str]) -> bool:
    return any(_word(other) in ("species", "specificepithet") for other in ranks[: ranks.index(name)])


def _chain_promise(chain: Sequence[str]) -> tuple[int, int, int]:
    return max(map(_promise, chain)), sum(_promise(name) > 1 for name in chain), len(chain)


def _nests(coarse: list[str], fine: list[str]) -> bool:
    # A few names may repeat under two parents; two unrelated columns pair up far more freely.
    pairs = {pair for pair in zip(coarse, fine, strict=True) if all(pair)}
    return len({a for a, _ in pairs}) < len(pairs) <= 1.3 * len({b for _, b in pairs})
