"""Assigning images to train, val and test: by group, stratified, and whatever their order."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from finegrain._util.hashing import shuffled
from finegrain.data.hierarchy import Hierarchy
from finegrain.data.lineage import Lineage
from finegrain.data.sources.base import Record

UNLABELLED = "unlabelled"
DEFAULT_TEST_FRACTION = 0.2
DEFAULT_VAL_FRACTION = 0.1


def assign_partitions(records: Sequence[Record], hierarchy: Hierarchy) -> list[Record]:
    """Keep the source's own partitions, and draw those that it lacks or that the hierarchy asks for anew."""
    partitions = {record.id: record.partition or "train" for record in records}
    given = set(partitions.values())
    if hierarchy.test_fraction:
        partitions, given = dict.fromkeys(partitions, "train"), set()
    elif hierarchy.val_fraction:
        partitions = {key: "train" if partition == "val" else partition for key, partition in partitions.items()}
        given.discard("val")
    fractions = {
        "test": hierarchy.test_fraction or DEFAULT_TEST_FRACTION,
        "val": hierarchy.val_fraction or DEFAULT_VAL_FRACTION,
    }
    for partition, fraction in fractions.items():
        if partition not in given:
            pool = [record for record in records if partitions[record.id] == "train"]
            partitions |= dict.fromkeys(draw_share(pool, fraction, hierarchy.seed, partition), partition)
    if hierarchy.unlabelled_fraction:
        train = [record for record in records if partitions[record.id] == "train"]
        drawn = draw_share(train, hierarchy.unlabelled_fraction, hierarchy.seed, UNLABELLED)
        partitions |= dict.fromkeys(drawn, UNLABELLED)
    return [record._replace(partition=partitions[record.id]) for record in records]


def draw_share(records: Sequence[Record], fraction: float, *seed: Any) -> list[str]:
    """The ids of about `fraction` of each class, in whole groups. Every class keeps an image."""
    members: dict[tuple[str, str], list[Record]] = defaultdict(list)
    groups_of: dict[Lineage, set[tuple[str, str]]] = defaultdict(set)
    for record in records:
        group = (record.group, "" if record.group else record.id)
        members[group].append(record)
        groups_of[record.lineage].add(group)
    total = Counter(record.lineage for record in records)
    taken: Counter[Lineage] = Counter()
    drawn = []
    # Rare classes choose first, since they have the fewest groups to choose from.
    for lineage in sorted(total, key=lambda lineage: (total[lineage], lineage)):
        for group in shuffled(groups_of[lineage] & members.keys(), "partition", *seed):
            images = members.pop(group)
            counts = Counter(record.lineage for record in images)
            is_wanted = not taken[lineage] or taken[lineage] + counts[lineage] / 2 <= fraction * total[lineage]
            if is_wanted and all(taken[other] + count < total[other] for other, count in counts.items()):
                taken += counts
                drawn += [record.id for record in images]
    return drawn


def surplus_training_ids(train: Sequence[Record], hierarchy: Hierarchy) -> set[str]:
    """What `train_per_class` and `long_tail` leave out. Class sizes fall geometrically, in a seeded order."""
    if hierarchy.long_tail == 1 and not hierarchy.train_per_class:
        return set()
    ids = defaultdict(list)
    for record in train:
        ids[record.lineage].append(record.id)
    largest = min(max(map(len, ids.values()), default=0), hierarchy.train_per_class or len(train))
    surplus = set()
    for rank, lineage in enumerate(shuffled(ids, "long tail", hierarchy.seed)):
        keep = max(1, round(largest * hierarchy.long_tail ** (-rank / max(1, len(ids) - 1))))
        surplus.update(shuffled(ids[lineage], "surplus", hierarchy.seed)[keep:])
    return surplus
