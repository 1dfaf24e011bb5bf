"""Multi-label hierarchies: a model learns attributes, and images that have a held-out one are the unknown.

An image's lineage is then one name, which lists the held-out attributes that it has.
"""

from collections.abc import Iterable

from finegrain._util.errors import Faults, InputError, suggest
from finegrain.data.hierarchy import HierarchyFile, OwnClasses, Tree
from finegrain.data.sources.base import Record
from finegrain.study.splits.holdouts import Holdouts

KNOWN, _AND = "known", " + "


def attribute_records(file: HierarchyFile, faults: Faults) -> tuple[list[Record], Tree]:
    hierarchy, document = file.hierarchy, file.document
    naming_classes = [key for key in ("tree", "holdout", "tuning", "exclude") if getattr(hierarchy, key)]
    if any(isinstance(ood, OwnClasses) for ood in hierarchy.true_ood.values()):
        naming_classes.append("true_ood")
    for key in naming_classes:
        raise InputError(
            f"{document.at(key)}: a multi-label hierarchy has no classes. Hold out attributes in `holdout_sets`."
        )
    names, records = hierarchy.source.attribute_records(document.at("multi_label"))
    held: set[str] = set()
    for name, members in hierarchy.holdout_sets.items():
        for member in members or [""]:
            if not isinstance(member, str) or member not in names:
                faults.add(
                    f"{document.at('holdout_sets', name)}: '{member}' is no attribute. {suggest(str(member), names)}"
                )
            held.add(str(member))

    def labelled(record: Record) -> Record:
        lineage = (_AND.join(sorted(held.intersection(record.attributes))) or KNOWN,)
        return record._replace(lineage=lineage, attributes=tuple(sorted(set(record.attributes) - held)))

    records = list(map(labelled, records))
    return records, Tree({record.lineage for record in records}, hierarchy.levels)


def attribute_holdouts(file: HierarchyFile, present: Tree) -> Holdouts:
    def sets_of(attributes: Iterable[str]) -> list[str]:
        return [name for name, members in file.hierarchy.holdout_sets.items() if any(a in members for a in attributes)]

    return Holdouts({leaf: sets for leaf in present.leaves if (sets := sets_of(leaf[0].split(_AND)))})
