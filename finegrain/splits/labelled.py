"""All the labelled pictures of a folder, a table or a hierarchy, with none held out: what `fit` learns from."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePath
from typing import Any

import pandas as pd

from finegrain.config.lineage import IRRELEVANT
from finegrain.files.text import clean_name
from finegrain.runtime.errors import Faults, InputError, listed
from finegrain.runtime.hashing import digest
from finegrain.runtime.paths import PathLike, find_yaml, shipped
from finegrain.runtime.progress import log
from finegrain.sources.base import Record, Source
from finegrain.sources.boxes import Boxes
from finegrain.sources.camtrap_dp import CamtrapDP, package_in
from finegrain.sources.folder import folder_levels
from finegrain.sources.frames import FrameSource
from finegrain.sources.groups import BY_FOLDER, groups_of
from finegrain.sources.guessing import announced, guess_columns
from finegrain.sources.labelling import LabelledFolder, LabelledTable, is_irrelevant
from finegrain.sources.table import LabelTable
from finegrain.sources.units import TAKEN, days_of, exif_times
from finegrain.splits.duplicates import copy_numbers
from finegrain.splits.hierarchy import OwnClasses, load_hierarchy
from finegrain.splits.inspection import inspect
from finegrain.splits.labels import labelled_records
from finegrain.splits.short_lineages import settled
from finegrain.splits.spellings import with_known_spelling

UNIT = "unit:"
"""Starts the name of a column of days, sites or cameras."""


@dataclass(frozen=True)
class LabelledPictures:
    sources: dict[str, Source]
    """The main one is under the empty name."""
    table: pd.DataFrame
    """As in a manifest: `id`, `origin`, `path`, `box`, `digest`, `group`, and a `lineage`, empty if irrelevant."""
    levels: list[str]
    name: str = "fitted"
    group_pattern: str | None = None
    group_column: str | None = None

    @property
    def known(self) -> pd.DataFrame:
        return self.table[self.table.lineage.map(bool)]

    @property
    def fingerprint(self) -> str:
        columns = [self.table[name].tolist() for name in self.table.columns.drop(["id", "path"])]
        return digest(columns, self.levels, self.sources[""].banner, self.group_pattern)

    def with_irrelevant(self, origin: str, source: Source, skip_broken: bool = False) -> "LabelledPictures":
        source = source.model_copy(update={"value_range": self.sources[""].value_range})
        records = [record._replace(lineage=(), group="") for record in source.records([])]
        source, table = inspected(source, records, origin, skip_broken)
        table = table.assign(origin=origin, id=list(map(source.locate, table.path)))
        joined = pd.concat([self.table, table], ignore_index=True)
        units = dict.fromkeys(joined.columns[joined.columns.str.startswith((UNIT, "taken"))], "")
        return replace(self, sources=self.sources | {origin: source}, table=joined.fillna(units))


def read_labelled_boxes(source: Boxes, levels: Sequence[str], group: str | None) -> LabelledPictures:
    """`group` is `folder`, or a pattern in the frames' names. Without it, each frame or sequence is one."""
    source, levels = source.with_levels(levels)
    records, at = source.records(levels), str(source.root / source.boxes)
    irrelevant: dict[str, Any] = {"lineage": (), "dropped": IRRELEVANT}
    records = [r._replace(**irrelevant) if is_irrelevant(r.lineage[-1:]) and not r.dropped else r for r in records]
    records = _with_whole_lineages(records, levels, at)
    records = _grouped(source, records, group, at) if group else records
    return labelled_pictures(
        source, records, levels, at, source.skips("broken"), source.sites(levels), source.root.name, group
    )


def read_labelled(
    given: PathLike, levels: Sequence[str], group: str | None, data: PathLike | None, skip_broken: bool
) -> LabelledPictures:
    """`group` is a table's column; or else `folder`, or a pattern in the files' names."""
    path = Path(given).expanduser()
    if path.suffix.lower() in (".yaml", ".yml") or (not path.exists() and str(given) in shipped("hierarchies")):
        source, records, levels = _of_hierarchy(find_yaml(given, "hierarchies"), levels, group, data)
    elif package := package_in(path):
        source, levels = CamtrapDP(root=package.resolve()), levels or CamtrapDP.levels
        records = _with_whole_lineages(source.records(levels), levels, str(given))
    elif path.exists():
        source, records, levels = _of_folder(path, levels, group) if path.is_dir() else _of_table(path, levels, group)
        records = _with_whole_lineages(records, levels, str(given))
    else:
        raise InputError(f"{given}: there is no such folder, table or hierarchy. Check the path.")
    pattern = source.dump().get("group_pattern")
    if group and not isinstance(source, LabelTable):
        pattern, records = group, _grouped(source, records, group, str(given))
    units = source.units(levels) if isinstance(source, LabelTable) else {}
    pictures = labelled_pictures(source, records, levels, str(given), skip_broken, units, path.resolve().stem, pattern)
    return replace(pictures, group_column=source.columns.get("group")) if isinstance(source, LabelTable) else pictures


def _grouped(source: Source, records: Sequence[Record], pattern: str, at: str) -> list[Record]:
    names = groups_of([PurePath(source.locate(record.path)) for record in records], pattern)
    if not any(names):
        raise InputError(
            f"--group {pattern}: no name of a picture in {at} holds this pattern. Write `folder`, or a pattern such "
            r"as '(burst\d+)_'. In a table of boxes, name the column `group`, and leave the flag out."
        )
    return [record._replace(group=name or record.group) for record, name in zip(records, names, strict=True)]


def labelled_pictures(
    source: Source,
    records: Sequence[Record],
    levels: Sequence[str],
    at: str,
    skip_broken: bool = False,
    units: Mapping[str, Mapping[int, str]] = {},
    name: str = "fitted",
    group_pattern: str | None = None,
) -> LabelledPictures:
    """With each picture opened once. `units` have their values by a record's line."""
    for reason, count in Counter(record.dropped for record in records).items():
        if reason not in ("", IRRELEVANT):
            log.warning("%s: %d picture(s) are left out: %s.", at, count, reason)
    usable = [record._replace(dropped="") for record in records if record.dropped in ("", IRRELEVANT)]
    if len(classes := {record.lineage for record in usable} - {()}) < 2:
        raise InputError(f"{at}: the labels name {len(classes)} class(es), and a detector needs two. Add more classes.")
    source, table = inspected(source, usable, at, skip_broken, units)
    if UNIT + TAKEN in table:
        table["taken"] = table.pop(UNIT + TAKEN)
    elif not source.has_vectors and (times := exif_times(source, table.path.tolist())):
        table["taken"] = times
        if not units and not isinstance(source, FrameSource) and (days := days_of(times)):
            table[f"{UNIT}day"] = days
    return LabelledPictures({"": source}, table, list(levels), name, group_pattern)


def inspected(
    source: Source, records: Sequence[Record], at: str, skip_broken: bool, units: Mapping[str, Mapping[int, str]] = {}
) -> tuple[Source, pd.DataFrame]:
    if skip_broken:
        source = source.model_copy(update={"missing": "skip", "broken": "skip"})
    faults = Faults()
    source, marked, prints = inspect(source, records, at, faults, "leave them out with --skip-broken")
    faults.raise_any()
    for reason, count in Counter(record.dropped for record in marked if record.dropped).items():
        log.warning("%s: %d picture(s) are left out: %s.", at, count, reason)
    kept = [(record, key) for record, key in zip(marked, prints.digests, strict=True) if not record.dropped]
    rows = [(record.id, "", record.path, record.box, key, record.group, record.lineage) for record, key in kept]
    table = pd.DataFrame(rows, columns=["id", "origin", "path", "box", "digest", "group", "lineage"], dtype=object)
    if prints.views.size and len(table):
        usable = prints.within([record.box for record in marked])[[n for n, r in enumerate(marked) if not r.dropped]]
        copies = table.digest.groupby(copy_numbers(usable, pd.factorize(table.lineage)[0]))
        table.loc[(table.group == "") & (copies.transform("size") > 1), "group"] = "like " + copies.transform("min")
    for header, by_line in units.items():
        table[UNIT + header] = [by_line[record.line] for record, _ in kept]
    return source, table


def _of_folder(root: Path, levels: Sequence[str], group: str | None) -> tuple[Source, list[Record], Sequence[str]]:
    source = LabelledFolder(root=root.resolve())
    records = source.labelled()
    named = [record._replace(partition="") for record in records if not record.dropped]
    if group == BY_FOLDER:
        if loose := [record.path for record in named if len(record.lineage) < 2]:
            raise InputError(
                f"--group folder: {root} must hold CLASS/OBJECT/picture.jpg, but has {listed(loose, 2)}. Give each "
                "object a folder inside its class's, or leave the flag out."
            )
        named = [record._replace(lineage=record.lineage[:-1]) for record in named]
    levels = levels or folder_levels(root, named)
    named = source.at_levels(named, levels)
    if len(named[0].lineage) != len(levels):
        raise InputError(f"--levels: {root} has one depth of class folders. Name one level.")
    return source, named + [record for record in records if record.dropped], levels


def _of_table(file: Path, levels: Sequence[str], group: str | None) -> tuple[Source, list[Record], Sequence[str]]:
    guess = guess_columns(file, levels, group=group)
    source = LabelledTable(root=file.resolve().parent, file=file.resolve(), columns=announced(guess).columns)
    return source, source.records(guess.levels), guess.levels


def _with_whole_lineages(records: list[Record], levels: Sequence[str], at: str) -> list[Record]:
    cleaned = with_known_spelling([tuple(map(clean_name, record.lineage)) for record in records])
    records = [record._replace(lineage=lineage) for record, lineage in zip(records, cleaned, strict=True)]
    return settled(records, levels, "pad", at)


def _of_hierarchy(
    path: Path, levels: Sequence[str], group: str | None, data: PathLike | None
) -> tuple[Source, list[Record], Sequence[str]]:
    """Its hold-outs are learnt too. Classes that it excludes are left out, and its true-OOD classes are irrelevant."""
    faults = Faults()
    file = load_hierarchy(path, data, faults)
    hierarchy, at = file.hierarchy, file.document.at
    if hierarchy.multi_label:
        raise InputError(f"{at('multi_label')}: a detector names one class for each picture. Use `finegrain run`.")
    if levels and list(levels) != hierarchy.levels:
        raise InputError(f"--levels: {path} names its own levels. Change them there, and leave the flag out.")
    if group and isinstance(hierarchy.source, LabelTable):
        source = hierarchy.source.model_copy(update={"columns": hierarchy.source.columns | {"group": group}})
        file = replace(file, hierarchy=hierarchy.model_copy(update={"source": source}))
    records, tree = labelled_records(file, faults)
    foreign = [name for ood in hierarchy.true_ood.values() if isinstance(ood, OwnClasses) for name in ood.classes]
    reasons = {
        leaf: reason
        for names, key, reason in ((foreign, "true_ood", IRRELEVANT), (hierarchy.exclude, "exclude", "excluded class"))
        for name in names
        for node in tree.find(name, at(key))
        for leaf in tree.below[node]
    }
    faults.raise_any()
    marked = [r._replace(lineage=(), dropped=reasons[r.lineage]) if r.lineage in reasons else r for r in records]
    return file.hierarchy.source, marked, hierarchy.levels


def irrelevant_folder(folder: PathLike) -> Source:
    if not Path(folder).expanduser().is_dir():
        raise InputError(f"--irrelevant {folder}: there is no such folder. Name a folder of irrelevant pictures.")
    return LabelledFolder(root=Path(folder).expanduser().resolve())
