"""Finding the labels in whatever a user has: class folders, a table, boxes, a data package or a hierarchy.

`fit`, `add`, `calibrate` and `init` all come here. No picture is opened yet.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import dropwhile
from pathlib import Path, PurePath
from typing import Any

from finegrain._util.errors import Faults, InputError, listed
from finegrain._util.io import as_it_looks, clean_name, comma_list
from finegrain._util.paths import PathLike, find_yaml, shipped
from finegrain._util.tables import find_table
from finegrain.data.columns import announced, guess_columns
from finegrain.data.folder_levels import FolderLevels, folder_levels
from finegrain.data.groups import BY_FOLDER, groups_of
from finegrain.data.hierarchy import OwnClasses, load_hierarchy
from finegrain.data.hierarchy_labels import labelled_records
from finegrain.data.lineage import IRRELEVANT, Lineage, path_of
from finegrain.data.names import check_spelling, settled, with_known_spelling
from finegrain.data.sources.base import Record, Source
from finegrain.data.sources.boxes import Boxes, boxes_source
from finegrain.data.sources.camtrap_dp import CamtrapDP, package_in
from finegrain.data.sources.labelling import LabelledFolder, LabelledTable, ReviewedTable, is_irrelevant, is_review
from finegrain.data.sources.table import LabelTable


@dataclass(frozen=True)
class BoxOptions:
    """The flags that say which boxes to take."""

    path: PathLike | None = None
    min_confidence: float = 0.0
    categories: str | Sequence[str] = ()

    def check_unused(self) -> None:
        if self.min_confidence or self.categories:
            raise InputError("--min-confidence and --categories choose among boxes. Add --boxes, or leave them out.")


@dataclass(frozen=True)
class LabelOptions:
    levels: Sequence[str] = ()
    group: str | None = None
    """A table's column; or else `folder`, or a pattern in the files' names."""
    data: PathLike | None = None
    skip_broken: bool = False
    boxes: BoxOptions = BoxOptions()
    cropping: Mapping[str, Any] = field(default_factory=dict)
    classes: Sequence[Lineage] = ()
    """Those of the detector that the labels are for. One of them needs only its own name."""
    group_column: str | None = None
    """The column that named the objects of that detector's pictures, which this table need not have."""
    may_be_short: bool = False
    """Whether a new class needs only its own name too."""


@dataclass(frozen=True)
class Labels:
    source: Source
    records: list[Record]
    levels: list[str]
    domains: Mapping[str, Mapping[int, str]] = field(default_factory=dict)
    """The values of each site, day or camera column, by a record's line."""
    group_pattern: str | None = None
    has_short_lineages: bool = False


def find_labels(given: PathLike, options: LabelOptions) -> Labels:
    """Recognise the layout, and give each picture a whole lineage or the reason why it is left out."""
    path, at = Path(given).expanduser(), str(given)
    choice = {"min_confidence": options.boxes.min_confidence, "categories": comma_list(options.boxes.categories)}
    broken = "skip" if options.skip_broken else "error"
    if frames := boxes_source(given, options.boxes.path, cropping=dict(options.cropping), broken=broken, **choice):
        labels, at = _of_boxes(frames, options), str(frames.root / frames.boxes)
    else:
        options.boxes.check_unused()
        if options.cropping:
            raise InputError(f"--{min(options.cropping)} says how boxes are cut out. Add --boxes, or leave it out.")
        if path.suffix.lower() in (".yaml", ".yml") or (not path.exists() and at in shipped("hierarchies")):
            labels = _of_hierarchy(find_yaml(given, "hierarchies"), options)
        elif package := package_in(path):
            source, levels = CamtrapDP(root=package.resolve()), list(options.levels or CamtrapDP.levels)
            labels = Labels(source, source.records(levels), levels)
        elif path.exists():
            labels = _of_folder(path, options) if path.is_dir() else _of_table(path, options)
        else:
            raise InputError(f"{given}: there is no such folder, table or hierarchy. Check the path.")
    if options.group and (options.classes or not isinstance(labels.source, LabelTable)):
        labels = _grouped(labels, options.group, at, must_match=not options.classes)
    return _with_whole_lineages(labels, options, at)


def _of_boxes(frames: Boxes, options: LabelOptions) -> Labels:
    levels = list(options.levels)
    if not options.classes:
        frames, levels = frames.with_levels(levels)
    irrelevant: dict[str, Any] = {"lineage": (), "dropped": IRRELEVANT}
    records = [
        r._replace(**irrelevant) if is_irrelevant(r.lineage) and not r.dropped else r for r in frames.records(levels)
    ]
    return Labels(frames, records, levels, frames.sites(levels))


def _of_folder(root: Path, options: LabelOptions) -> Labels:
    source, by_object = LabelledFolder(root=root.resolve()), options.group == BY_FOLDER
    found = [record._replace(partition="", line=line) for line, record in enumerate(source.labelled(), start=1)]
    found = source.without_non_classes(found)
    named, dropped = [r for r in found if not r.dropped], [r for r in found if r.dropped]
    if options.classes:
        by_object = by_object and any(len(record.lineage) > len(options.levels) for record in named)
    elif by_object and (loose := [record.path for record in named if len(record.lineage) < 2]):
        raise InputError(
            f"--group folder: {root} must hold CLASS/OBJECT/picture.jpg, but has {listed(loose, 2)}. Give each "
            "object a folder inside its class's, or leave the flag out."
        )
    if options.classes and not any(record.lineage for record in named):
        layout = FolderLevels(list(options.levels), [])
    else:
        layout = folder_levels(root, [record.lineage for record in named], options.levels, by_object)
    places = {
        record.line: "/".join(
            record.lineage[depth - 1 : depth][0] for depth in layout.places if depth <= len(record.lineage)
        )
        for record in found
    }
    if layout.objects and not by_object:
        named = [record._replace(group=str(PurePath(source.locate(record.path)).parent)) for record in named]
    if by_object and not options.classes:  # Classes may lie at different depths, and each object's folder is the last.
        named = [record._replace(lineage=record.lineage[:-1]) for record in named]
    source = source.model_copy(update={"not_levels": layout.not_levels})
    named = source.without_non_classes(named)
    if not options.classes:
        named = source.at_levels(named, layout.levels)
        if len(named[0].lineage) != len(layout.levels):
            raise InputError(f"--levels: {root} has one depth of class folders. Name one level.")
    return Labels(source, named + dropped, layout.levels, {"place": places} if layout.places else {})


def _of_table(file: Path, options: LabelOptions) -> Labels:
    group, kind = options.group, LabelledTable
    if options.classes:
        group = options.group_column if options.group_column and find_table(file, options.group_column) else None
        kind = ReviewedTable
    if (table := find_table(file, "page_folder")) and is_review(table):
        kind = ReviewedTable
    guess = guess_columns(file, options.levels, only_last=bool(options.classes), group=group)
    columns = (guess if options.classes else announced(guess)).columns
    source = kind(root=file.resolve().parent, file=file.resolve(), columns=columns)
    return Labels(source, source.records(guess.levels), guess.levels, source.domains(guess.levels))


def _grouped(labels: Labels, pattern: str, at: str, must_match: bool) -> Labels:
    names = groups_of([PurePath(labels.source.locate(record.path)) for record in labels.records], pattern)
    if must_match and not any(names):
        raise InputError(
            f"--group {pattern}: no name of a picture in {at} holds this pattern. Write `folder`, or a pattern such "
            r"as '(burst\d+)_'. In a table of boxes, name the column `group`, and leave the flag out."
        )
    is_stated = isinstance(labels.source, LabelTable)
    records = [
        record._replace(group=(record.group if is_stated else "") or name or record.group)
        for record, name in zip(labels.records, names, strict=True)
    ]
    return replace(labels, records=records, group_pattern=pattern)


def _with_whole_lineages(labels: Labels, options: LabelOptions, at: str) -> Labels:
    records = [record._replace(lineage=tuple(map(clean_name, record.lineage))) for record in labels.records]
    if options.classes:
        records = _among_classes(records, labels.source, options, at)
    spelt = with_known_spelling([record.lineage for record in records], options.classes)
    records = [record._replace(lineage=lineage) for record, lineage in zip(records, spelt, strict=True)]
    is_short = any(not all(record.lineage) for record in records)
    records = settled(records, labels.levels, "pad", at)
    check_spelling([record.lineage for record in records if not record.dropped], options.classes, at)
    return replace(labels, records=records, has_short_lineages=is_short)


def _among_classes(records: list[Record], source: Source, options: LabelOptions, at: str) -> list[Record]:
    """Complete each label from the classes of a detector."""
    faults, placed = Faults(), []
    is_a_class = any(known[-1] == IRRELEVANT for known in options.classes)
    for record in records:
        is_in_folder = isinstance(source, LabelledFolder)
        if record.dropped == IRRELEVANT and is_a_class and is_in_folder:
            record = record._replace(lineage=(IRRELEVANT,), dropped="")
        place = str(PurePath(source.locate(record.path)).parent) if is_in_folder else f"{at}:{record.line}"
        with faults.collect():
            if not record.dropped:
                place = f"{at}: the box {record.id}" if isinstance(source, Boxes) else place
                record = record._replace(lineage=_whole_lineage(record.lineage, options, place))
            placed.append(record)
    faults.raise_any()
    return placed


def _whole_lineage(names: Lineage, options: LabelOptions, at: str) -> Lineage:
    levels = options.levels
    if not any(names):
        raise InputError(f"{at}: a picture has no label. Name its class, in the table or by its folder.")
    ending = list(dropwhile(lambda name: not name, names))
    if len(ending) == len(levels) and all(ending):
        is_a_path = names not in options.classes and "/" in names[-1]
        return next((known for known in options.classes if is_a_path and path_of(known) == names[-1]), names)
    for parts in (ending, ending[-1].split("/")):  # One cell may hold a path, but a name may hold a slash too.
        wanted = list(map(as_it_looks, parts))
        fitting = [known for known in options.classes if list(map(as_it_looks, known[-len(parts) :])) == wanted]
        if len(fitting) == 1:
            return fitting[0]
    if len(parts) == len(levels) and all(parts) and (len(ending) == 1 or "/" in ending[-1]):
        return tuple(parts)
    if options.may_be_short and not fitting and len(names) <= len(levels):
        given = tuple(filter(None, names))
        return given[:1] * (len(levels) - len(given)) + given
    raise InputError(
        f"{at}: '{path_of(names)}' is no known class, and a new one needs a name at each level: {'/'.join(levels)}."
    )


def _of_hierarchy(path: Path, options: LabelOptions) -> Labels:
    """Its hold-outs are learnt too. Classes that it excludes are left out, and its true-OOD classes are irrelevant."""
    faults, levels, group = Faults(), options.levels, options.group
    file = load_hierarchy(path, options.data, faults)
    hierarchy, at = file.hierarchy, file.document.at
    if hierarchy.multi_label:
        raise InputError(f"{at('multi_label')}: a detector names one class for each picture. Use `finegrain run`.")
    if levels and list(levels) != hierarchy.levels:
        raise InputError(f"--levels: {path} names its own levels. Change them there, and leave the flag out.")
    if group and isinstance(hierarchy.source, LabelTable):
        table = hierarchy.source.model_copy(update={"columns": hierarchy.source.columns | {"group": group}})
        file = replace(file, hierarchy=hierarchy.model_copy(update={"source": table}))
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
    source = file.hierarchy.source
    domains = source.domains(hierarchy.levels) if isinstance(source, LabelTable) else {}
    return Labels(source, marked, hierarchy.levels, domains, source.dump().get("group_pattern"))
