"""Working out what the columns of a user's table are. A column becomes a level only on evidence."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any

from finegrain._util.errors import InputError, listed
from finegrain._util.paths import SUFFIXES
from finegrain._util.progress import log
from finegrain._util.tables import MISSING, NO, YES, Table, column_key, find_table, read_list, read_table
from finegrain.data.boxes.box import ORIENTED
from finegrain.data.boxes.table import box_columns
from finegrain.data.finding import PictureIndex
from finegrain.data.sources.base import PARTITION_NAMES
from finegrain.data.sources.labelling import holds_verdicts, is_review
from finegrain.data.sources.table import EXTENT, PATH_AND_LABEL

_RANKS = [
    "kingdom", "phylum", "class", "order", "superfamily", "make", "maker", "manufacturer", "brand", "family",
    "subfamily", "tribe", "genus", "model", "species", "specificepithet", "scientificname", "variant", "subspecies",
    "infraspecificepithet",
]  # fmt: skip
_LABELS = re.compile(
    r"label|class|categor|diagnos|taxon|species|breed|variety|cultivar|disease|defect|target|^dx$|type$|kind$|name$"
)
_CIRCUMSTANCES = re.compile(
    r"site|countr|state|region|local|locat|place|station|camera|device|deploy|observer|user|author|photograph|recordedby"
    r"|identifiedby|annotator|date|time|^year|month|^day|season|sex|gender|^age|licen|rights|source|dataset|institut"
    r"|hospital|rank$|status|quality|basis|method|width|height|count$|fold|url|latitude|longitude|format|^[xy](min|max)?$"
    r"|person|label+er|reviewer|expert|identifier|operator|validator|creator|owner|e?mail|edby$|^team|project|cruise"
    r"|^sample|batch|session|survey|instrument|scanner|^pred|predict|^auto|confidence|score|path$|filename$|datatype"
    r"|mediatype|flag$|verified|validated|confirmed"
)
OBJECT_WORDS = (
    "track|video|clip|case|subject|patient|individual|specimen|burst|seq|sequence|event|lesion|scene|slide|smear|animal"
    "|object|observation|encounter|series|study|participant|donor|plant|tree|recording"
)
_OBJECTS = re.compile(f"({OBJECT_WORDS})s?(id|no|nr|num|number|name|code|uuid)?")
SERIAL = re.compile(r"\D{0,20}\d[\d._-]*|[\da-f-]{16,}", re.IGNORECASE)
"""A value such as 17, v_003 or a hash."""
_FOLDERS = re.compile(r"folder|dir|directory|path$")
_GROUPS = (
    "objectgroup", "group", "groupid", "patient", "patientid", "subjectid", "individual", "individualid", "burst",
    "burstid", "sequence", "sequenceid", "seqid", "event", "eventid", "lesion", "lesionid", "specimen", "specimenid",
    "observationid", "observationuuid", "occurrenceid", "gbifid", "trackid", "videoid", "scene", "sceneid",
)  # fmt: skip
_PATHS = re.compile(r"path|file|image|img|photo|picture|url|^id$|id$")

_FEWEST_GROUPS = 10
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
    roles = _path_columns(table, cells)
    # A car may be called NA, and its pictures then lie in a folder of that name.
    missing = MISSING - {folder for path in cells[roles["path"]] for folder in PureWindowsPath(path).parts[:-1]}
    empty = {column_key(name): missing.intersection(values) for name, values in cells.items()}
    cells = {name: ["" if cell in missing else cell for cell in values] for name, values in cells.items()}
    if holds_verdicts(table):
        return Guess(
            _by_role(roles | box_columns(cells) | ({"group": group} if group else {})), list(levels) or ["class"], []
        )
    if is_review(table):
        keys = list(map(column_key, table.header))
        own = table.header[keys.index("path") + 1 : keys.index("irrelevant")]
        group = "object_group" if table.has("object_group") else "group"
        return Guess(_by_role(roles | box_columns(cells) | {"group": group}), list(levels) or own, [])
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
    one_hot = [] if levels[1:] or table.has("".join(levels)) and levels else _one_hot_columns(file, cells, roles)
    if one_hot:
        return Guess(_by_role(roles | {"one_hot": "|".join(one_hot)}), list(levels) or ["class"], [])
    for level in levels[-1:] if only_last else levels:
        table.require(level)
    rest = {
        name: values
        for name, values in cells.items()
        if name not in roles.values()
        and _word(name) != "irrelevant"
        and (_word(name) not in _GROUPS or name == group_level)
    }
    objects = [name for name in rest if _names_objects(name, rest[name]) and name not in levels]
    if (
        objects
        and len(objects) < len(rest)
        and (levels or _chains({n: v for n, v in rest.items() if n not in objects}))
    ):
        rest = {name: values for name, values in rest.items() if name not in objects}
        repeating = (name for name in objects if _FEWEST_GROUPS <= len(set(cells[name])) < len(cells[name]))
        if "group" not in roles and (found := next(repeating, None)):
            roles["group"] = found
    chains = [list(levels)] if levels else _chains(rest)
    if not chains:
        raise InputError(
            f"{file}: none of {listed(table.header)} looks like a label. Name the label columns with --levels."
        )
    if not levels:
        _refuse_if_ambiguous(file, chains, cells)
    used = map(column_key, [*chains[0], roles.get("group", "")])
    if words := sorted({word for key in used for word in empty.get(key, ())}):
        log.warning("%s: %s is read as an empty cell, and not as a name.", file, listed(words))
        roles["missing"] = "|".join(words)
    return Guess(_by_role(roles), chains[0], chains[1:4])


def _by_role(roles: dict[str, str]) -> dict[str, str]:
    """A source takes `width` or `x4` for a part of a box only where it is told to."""
    return {
        role: name for role, name in roles.items() if column_key(name) != role or role in (*EXTENT, *ORIENTED, "folder")
    }


def _names_objects(header: str, values: list[str]) -> bool:
    """A column `animal` that holds fox and deer is a label, and one that holds numbers names the animals."""
    word, kinds = _word(header), set(values) - {""}
    return bool(_OBJECTS.fullmatch(word)) and (
        word.endswith("id") or all(map(SERIAL.fullmatch, kinds)) or len(kinds) > len(values) / 10
    )


def _refuse_if_ambiguous(file: Path, chains: list[list[str]], cells: Columns) -> None:
    *above, last = chains[0]
    kinds = len(set(cells[last]) - {""})
    if above and _promise(last) <= 0 < _promise(above[-1]) and all(map(SERIAL.fullmatch, set(cells[last]) - {""})):
        raise InputError(
            f"{file}: the column '{last}' can be read in two ways. If it names {kinds:,} classes, pass --levels "
            f"{','.join(chains[0])}. If it names the objects in the pictures, pass --levels {','.join(above)} "
            f"--group {last}."
        )
    if all(_promise(name) < 0 for name in chains[0]):
        raise InputError(
            f"{file}: no column is named like a label, and '{last}' seems to say how, where or by whom the pictures "
            f"were made. If it does name the classes, pass --levels {last}. Otherwise add a column `class`."
        )
    if _promise(last) <= 0 and (
        rivals := [c for c in chains[1:] if _chain_promise(c)[0] == _chain_promise(chains[0])[0]]
    ):
        options = " or ".join(f"--levels {','.join(chain)}" for chain in (chains[0], *rivals[:2]))
        raise InputError(f"{file}: several columns could name the classes. Pass {options}.")


def _one_hot_columns(file: Path, cells: Columns, roles: dict[str, str]) -> list[str]:
    """Find the columns of 0 and 1 that each stand for a class, in a table that has no column of labels."""
    rest = {
        name: values for name, values in cells.items() if name not in roles.values() and _word(name) != "irrelevant"
    }
    marks = {
        name: [cell.casefold() in YES for cell in values]
        for name, values in rest.items()
        if {cell.casefold() for cell in values} <= {*YES, *NO} and _word(name) not in ("label", "class", "target")
    }
    others = _chains({name: values for name, values in rest.items() if name not in marks})
    if len(marks) < 2 or (others and _promise(others[0][-1]) > 0):
        return []
    counts = list(map(sum, zip(*marks.values(), strict=True)))
    if sum(count > 1 for count in counts) > len(counts) / 10 and not others:
        raise InputError(
            f"{file}: it has a column of 0 and 1 for each class, such as {listed(marks, 3)}, and many pictures have "
            "several. A detector names one class for each picture. Keep those with one, or study them as `multi_label`."
        )
    return list(marks) if counts.count(1) >= 0.75 * len(counts) else []


def announced(guess: Guess) -> Guess:
    log.info("Levels, from the top: %s", ", ".join(guess.levels))
    if guess.others:
        log.info("These would fit too, and --levels chooses: %s", "; ".join(map(",".join, guess.others)))
    if "one_hot" in guess.columns:
        log.info("Each class has a column of 0 and 1: %s", guess.columns["one_hot"].replace("|", ", "))
    for role, header in (pair for pair in guess.columns.items() if pair[0] not in ("one_hot", "missing")):
        log.info("The %s is in the column '%s'", role, header)
    return guess


def _group_as_level(cells: Columns, path: str) -> str | None:
    """A column `group` above a column of labels is a level of the tree, and names no objects."""
    group = next((name for name in cells if column_key(name) == "group"), None)
    labels = _chains({name: values for name, values in cells.items() if name not in (group, path)})
    if group and labels and _promise(leaf := labels[0][-1]) >= 0 and _nests(cells[group], cells[leaf]):
        return group if len(set(cells[group])) < len(set(cells[leaf])) else None
    return None


def _path_columns(table: Table, cells: Columns) -> dict[str, str]:
    """Find the column of files; and one of folders, if that is what makes their names lead to the pictures."""
    files = _path_column(table, cells)
    step, root = max(1, len(table.rows) // 20), table.path.parent

    def found(folders: list[str]) -> int:
        pairs = zip(folders[::step], cells[files][::step], strict=True)
        return sum(os.path.isfile(root / folder.replace("\\", "/") / file.replace("\\", "/")) for folder, file in pairs)

    folders = [name for name in cells if name != files and _FOLDERS.search(_word(name))]
    best = max(folders, key=lambda name: found(cells[name]), default=None)
    return {"path": files} | ({"folder": best} if best and found(cells[best]) > found([""] * len(table.rows)) else {})


def _path_column(table: Table, cells: Columns) -> str:
    """Choose the column whose cells find pictures; failing that, the one that is named like it."""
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
    if _CIRCUMSTANCES.search(word):
        return -1
    if _LABELS.search(word):
        return 1 if word.endswith("id") else 2
    return -1 if word.endswith("id") else 0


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


def picture_columns(table: Table) -> dict[str, str]:
    """Find the columns that name the pictures of a table that need have no labels."""
    return _path_columns(table, {name: table.cells(name) for name in table.header})
