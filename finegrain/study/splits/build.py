"""From a hierarchy to a split."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from finegrain._util.errors import Faults, InputError, counted, listed
from finegrain._util.hashing import digest, shuffled
from finegrain.data.hierarchy import HierarchyFile, OwnClasses, Tree
from finegrain.data.hierarchy_labels import labelled_records
from finegrain.data.inspection import Prints, find_copies, inspect
from finegrain.data.lineage import Lineage, path_of
from finegrain.data.names import ONLY_AN_ANCESTOR, VAGUE
from finegrain.data.sources.base import Record, Source
from finegrain.study.splits.attributes import attribute_holdouts, attribute_records
from finegrain.study.splits.audit import find_leaks, verify
from finegrain.study.splits.holdouts import Holdouts, choose_holdouts
from finegrain.study.splits.manifest import Row, Split
from finegrain.study.splits.partitions import UNLABELLED, assign_partitions, surplus_training_ids


@dataclass
class Survey:
    """A hierarchy's images, read, checked and partitioned. All of its hold-out draws share this work."""

    file: HierarchyFile
    records: list[tuple[str, Record]]
    """Each record, after the name of the true-OOD source that it came from, if any."""
    prints: Prints
    named: Tree
    present: Tree
    foreign: dict[Lineage, list[str]]
    """The true-OOD sets that classes of the main source belong to."""
    protocol: str

    def prints_of(self, split: Split, mask: pd.Series) -> Prints:
        position = {record.id: index for index, (_, record) in enumerate(self.records)}
        return self.prints[[position[key] for key in split.manifest.id[mask]]]


def survey(file: HierarchyFile, download: bool, faults: Faults) -> Survey:
    """Faults that leave the rest checkable are added to `faults`; the others are raised."""
    hierarchy, document = file.hierarchy, file.document
    others: list[tuple[str, Record]] = []
    prints, sources = [], {}
    _check_kinds(file)
    for name, source in hierarchy.sources().items():
        if download:
            source.download()
        if name:
            with faults.collect():
                at = document.at("true_ood", name)
                sources[name], found, found_prints = inspect(source, source.records([]), at, faults)
                others += [(name, record._replace(id=f"{name}/{record.id}", group="")) for record in found]
                prints.append(found_prints)

    records, named = (attribute_records if hierarchy.multi_label else labelled_records)(file, faults)

    def leaves(references: list[Any], *keys: str) -> set[Lineage]:
        found: set[Lineage] = set()
        for index, reference in enumerate(references):
            with faults.collect():
                found.update(*(named.below[node] for node in named.find(reference, document.at(*keys, index))))
        return found

    excluded = leaves(hierarchy.exclude, "exclude")
    foreign: dict[Lineage, list[str]] = {}
    for name, ood in hierarchy.true_ood.items():
        if isinstance(ood, OwnClasses):
            for leaf in leaves(ood.classes, "true_ood", name, "classes"):
                foreign.setdefault(leaf, []).append(name)
    records = [
        record._replace(dropped="excluded class") if record.lineage in excluded else record for record in records
    ]
    source, records, main_prints = inspect(hierarchy.source, records, document.at("source"), faults)
    hierarchy = hierarchy.model_copy(update={"source": source, "true_ood": hierarchy.true_ood | sources})
    file = replace(file, hierarchy=hierarchy)
    usable = {record.id: record for record in assign_partitions([r for r in records if not r.dropped], hierarchy)}
    if not usable:
        raise InputError(f"{document.at('source')}: none of its {len(records):,} images can be used. Check `root`.")
    everything = [("", usable.get(record.id, record)) for record in records] + others
    if repeated := [key for key, count in Counter(record.id for _, record in everything).items() if count > 1]:
        raise InputError(
            f"{document.at('source')}: more than one image has the id {listed(repeated)}. Rename or remove one."
        )
    present = Tree({record.lineage for record in usable.values()} - foreign.keys(), hierarchy.levels)
    joined = Prints.join([main_prints, *prints])
    images = sorted(
        (record.id, record.lineage, record.partition, record.group, record.box or (), key, *record.attributes)
        for (_, record), key in zip(everything, joined.digests, strict=True)
        if not record.dropped
    )
    # Without the defaults, a key that a later version adds leaves earlier draws comparable.
    choices = hierarchy.model_dump(
        mode="json", exclude={"version", "name", "source", "tree", "true_ood"}, exclude_defaults=True
    )
    protocol = digest(images, sorted(foreign.items()), choices)
    return Survey(file, everything, joined, named, present, foreign, protocol)


def _check_kinds(file: HierarchyFile) -> None:
    def kind(source: Source) -> str:
        return f"embeddings of {source.vectors_of([]).width} numbers" if source.has_vectors else "pictures"

    (_, main), *others = ((name, kind(source)) for name, source in file.hierarchy.sources().items())
    for name, held in others:
        if held != main:
            raise InputError(
                f"{file.document.at('true_ood', name)}: it holds {held}, and `source` {main}. Make them alike."
            )


def build_split(found: Survey, draw: int, faults: Faults) -> Split:
    """Raises every fault in `faults`, since a split of faulty input would mean nothing."""
    hierarchy = found.file.hierarchy
    with faults.collect():
        if hierarchy.multi_label:
            holdouts = attribute_holdouts(found.file, found.present)
        else:
            holdouts = choose_holdouts(found.file, found.named, found.present, draw, faults)
    faults.raise_any()

    known = (record for origin, record in found.records if not origin and not record.dropped)
    train = [
        r for r in known if r.partition == "train" and r.lineage not in holdouts.sets and r.lineage not in found.foreign
    ]
    surplus = surplus_training_ids(train, hierarchy)
    rows, positions, dropped = [], [], {}
    unlabelled: dict[int, Row] = {}
    for position, (origin, record) in enumerate(found.records):
        sets = _sets_of(origin, record, holdouts, found)
        if not record.dropped and sets == [(UNLABELLED, UNLABELLED)]:
            pixels = origin, record.path, record.box, found.prints.digests[position]
            unlabelled[position] = Row(record.id, UNLABELLED, UNLABELLED, (), 0, record.group, *pixels)
            continue
        if record.dropped or not sets or record.id in surplus:
            reason = "beyond train_per_class or long_tail" if sets else "held out, but not in the test partition"
            dropped[record.id] = (record.dropped or reason, "")
            continue
        level = 0 if origin else holdouts.level.get(record.lineage, 0)
        pixels = origin, record.path, record.box, found.prints.digests[position]
        rows += [Row(record.id, name, role, record.lineage, level, record.group, *pixels) for name, role in sets]
        positions += [position] * len(sets)

    leaks = find_leaks(rows, found.prints[positions], hierarchy.duplicates == "near")
    dropped |= {rows[index].id: cause for index, cause in leaks.items()}
    tested = [index for index, row in enumerate(rows) if row.set != "train" and row.id not in dropped]
    evaluated = found.prints[[positions[index] for index in tested]]
    copies = find_copies(found.prints[list(unlabelled)], evaluated, hierarchy.duplicates == "near")
    groups = {rows[index].group for index in tested} - {""}
    for index, row in enumerate(unlabelled.values()):
        if index in copies or row.group in groups:
            dropped[row.id] = ("its copy or its group is evaluated, so it left the unlabelled pool", row.group)
    pool = pd.DataFrame(sorted(row for row in unlabelled.values() if row.id not in dropped), columns=Row._fields)
    levels = [f"L{depth}" for depth in range(1, len(hierarchy.levels) + 1)]
    order = ["train", "val", "test", *levels, *hierarchy.holdout_sets, "tuning", *hierarchy.true_ood]
    kept = sorted((row for row in rows if row.id not in dropped), key=lambda row: (order.index(row.set), row.id))
    manifest = _thinned(pd.DataFrame(kept, columns=Row._fields), hierarchy.images_per_set, hierarchy.seed)
    dropped |= dict.fromkeys({row.id for row in kept} - set(manifest.id), ("beyond images_per_set", ""))
    if hierarchy.multi_label:
        attributes = {record.id: record.attributes for _, record in found.records}
        manifest["attributes"] = [attributes[key] for key in manifest.id]
    drops = pd.DataFrame(
        [(key, *dropped[key]) for key in sorted(dropped)], columns=["id", "reason", "cause"], dtype=str
    )
    split = Split(hierarchy, manifest, drops, draw, found.protocol, unlabelled=pool)
    _check_sizes(split, found, holdouts)
    verify(manifest)
    return split


def _thinned(manifest: pd.DataFrame, limit: int | None, seed: int) -> pd.DataFrame:
    if limit is None:
        return manifest
    kept = {
        (key, name) for name, part in manifest.groupby("set") for key in shuffled(part.id, "thin", seed, name)[:limit]
    }
    is_kept = [row in kept or row[1] == "train" for row in zip(manifest.id, manifest.set, strict=True)]
    return manifest[is_kept].reset_index(drop=True)


def _sets_of(origin: str, record: Record, holdouts: Holdouts, found: Survey) -> list[tuple[str, str]]:
    if origin:
        return [(origin, "true_ood")]
    if record.lineage in found.foreign:
        return [(name, "true_ood") for name in found.foreign[record.lineage]]
    sets = holdouts.sets.get(record.lineage)
    if sets == ["tuning"]:
        return [("tuning", "tuning")]
    if record.partition == UNLABELLED:
        return [(UNLABELLED, UNLABELLED)]
    if sets is None:
        return [(record.partition, "known")]
    is_evaluated = found.file.hierarchy.holdout_images == "all" or record.partition == "test"
    return [(name, "holdout") for name in sets if is_evaluated]


def _check_sizes(split: Split, found: Survey, holdouts: Holdouts) -> None:
    hierarchy, document, manifest, faults = split.hierarchy, found.file.document, split.manifest, Faults()
    drops = "; ".join(f"{count:,}: {reason}" for reason, count in split.dropped.reason.value_counts().items())
    drops = f" (dropped {drops})" if drops else ""
    trained = set(manifest.lineage[manifest.set == "train"])
    if untrained := [leaf for leaf in found.present.leaves if leaf not in holdouts.sets and leaf not in trained]:
        faults.add(
            f"{document.at('source')}: {listed(map(path_of, untrained))} would be known but has no training "
            f"image{drops}. "
            "Hold it out, exclude it, or set test_fraction to draw the partitions anew."
        )
    filled = set(manifest.set)
    for name in ("val", "test"):
        if name not in filled:
            faults.add(
                f"{document.at('source')}: no known image is left for {name}{drops}. "
                f"Add images or groups, or set {name}_fraction to draw it anew."
            )
    for name in sorted(
        ({name for sets in holdouts.sets.values() for name in sets} | {*hierarchy.holdout_sets, *hierarchy.true_ood})
        - filled
    ):
        at = document.at("true_ood", name) if name in hierarchy.true_ood else document.at("holdout")
        faults.add(f"{at}: no image is left for the set '{name}'{drops}. Choose other classes for it, or remove it.")
    faults.raise_any()
    if not hierarchy.multi_label and (lost := sorted(holdouts.sets.keys() - set(manifest.lineage))):
        split.warnings.append(f"No image of the held-out {listed(map(path_of, lost))} is left to evaluate{drops}.")
    if vague := sorted({path_of(leaf) for leaf in found.present.leaves if VAGUE.fullmatch(leaf[-1])}):
        split.warnings.append(
            f"{listed(vague, 4)} may hold pictures of other classes, and each counts as a class. If so, `exclude` them."
        )
    if count := (split.dropped.reason == ONLY_AN_ANCESTOR).sum():
        split.warnings.append(f"{counted(count, 'picture is', 'pictures are')} left out: each is {ONLY_AN_ANCESTOR}.")
    if untested := sorted(trained - set(manifest.lineage[manifest.set == "test"])):
        split.warnings.append(f"The known {listed(map(path_of, untested))} has no test image.")
