"""The estimate in plain sentences, and what would improve it."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import TypeGuard

from finegrain._util.errors import counted, listed
from finegrain.detector.estimate import Estimate, Figures, PoolFigures
from finegrain.measures.ranges import Figure

_SMALL_CLASS = 10
_CONFUSED = 0.25
_NAMED = 3
_GROUPED_BY = {
    "copies": "as copies",
    "time": "by when they were taken",
    "path": "by runs in their file names",
    "name": "by runs in their file names",
    "order": "by runs in their order",
    "likeness": "as tight clumps within a class",
}


def _is_supported(figure: Figure | None) -> TypeGuard[Figure]:
    return figure is not None and not figure.is_vague


def _worded(figure: Figure, form: str = "{:.0%}") -> str:
    return form.format(figure.value) + (
        f" ({' to '.join(map(form.format, figure.interval))})" if figure.interval else ""
    )


def in_sentences(estimate: Estimate) -> list[str]:
    unit, lines = estimate.holds_across, []
    if estimate.basis == "chosen":
        return [
            f"It knows {len(estimate.classes):,} classes. Its pictures were chosen for being alike or doubtful, so "
            "they cannot say how good it is, and it may reject too many known pictures. Run finegrain discover with "
            "it, check a random draw on that page, and give the download to finegrain add."
        ]
    if unit:
        lines.append(f"It does clearly worse on pictures from another {unit}, so these figures are for those.")
    if _is_supported(estimate.accuracy) and _is_supported(estimate.accepted):
        lines.append(
            f"It names {_worded(estimate.accuracy)} of new pictures of its {len(estimate.classes):,} classes rightly, "
            f"and accepts {_worded(estimate.accepted)} of them as known."
        )
    else:
        lines.append("Its pictures show too few different objects to say how many it names rightly or accepts.")
    if _is_supported(estimate.recognised) and _is_supported(estimate.accepted):
        lines.append(
            f"So {_worded(estimate.recognised)} of known pictures are both accepted and named rightly, and "
            f"{1 - estimate.accepted.value:.0%} are wrongly rejected."
        )
    lines += _unknowns(estimate)
    lines += [
        f"Of a whole new {_level_in_words(branch.level)}, it catches {_worded(branch.caught)}."
        for branch in estimate.branches
        if _is_supported(branch.caught) and not unit
    ]
    count = estimate.new_classes if _is_supported(estimate.caught) else 0
    ranges = "A check on some hundreds of new pictures should fall within each range 19 times in 20"
    ranges += f", if it holds {counted(count, 'new class', 'new classes')}." if count else "."
    return [*lines, *_pool(estimate.pool), *_grouping(estimate), *_scope(estimate), ranges]


def _unknowns(estimate: Estimate) -> Iterator[str]:
    if estimate.caught is None and estimate.basis != "examples":
        yield "How many unknowns it catches there could not be measured. Label 20 pictures of new classes too."
    elif estimate.caught is None:
        yield "It has too few classes to hide one, so how many unknowns it catches could not be measured."
    elif estimate.caught.is_vague:
        yield "Its classes are too few, or differ too much, to say how many pictures of a new class it catches."
    else:
        absent = ", and that its unlabelled pictures lack" if estimate.pool and estimate.pool.is_used else ""
        yield f"It catches {_worded(estimate.caught)} of the pictures of a class that it has never seen{absent}."
    if _is_supported(estimate.caught_in_pool):
        yield (
            f"It catches {_worded(estimate.caught_in_pool)} of a new class that is as common among its unlabelled "
            "pictures as a known one."
        )
    if _is_supported(estimate.auroc):
        yield f"Its AUROC is {_worded(estimate.auroc, '{:.2f}')}, where 0.5 is guessing and 1 is perfect."


def _pool(pool: PoolFigures | None) -> Iterator[str]:
    if not pool or not pool.is_used:
        return
    repeats = pool.pictures - pool.distinct
    yield (
        f"It has learnt from {pool.distinct:,} unlabelled pictures"
        + (f", and left out {repeats:,} that repeat others" if repeats else "")
        + f". It calls {pool.novel:.0%} of them novel and {pool.foreign:.0%} foreign."
    )
    if pool.crowds:
        sizes = [crowd.pictures for crowd in pool.crowds]
        yield (
            f"They hold {counted(len(sizes), 'crowd')} that may be of new classes, with {sum(sizes):,} pictures. "
            "To name those, give the pictures to finegrain discover."
        )
    else:
        yield "No new class stands out among them."


def pool_warning(pool: PoolFigures | None) -> str | None:
    """Say why the unlabelled pictures are not used, if they are not."""
    if not pool or pool.is_used:
        return None
    if pool.is_from_elsewhere:
        return (
            "The unlabelled pictures seem to come from another site or camera: known classes look new in them. So "
            f"they have no say in its verdicts yet. Label the {len(pool.to_label)} in to_label.csv, and give that "
            "table to finegrain add."
        )
    return "The unlabelled pictures have no say in its verdicts: they, or the labelled ones, show too few objects."


def _grouping(estimate: Estimate) -> Iterator[str]:
    counts = Counter[str]()
    for evidence, count in estimate.grouped.items():
        counts[_GROUPED_BY[evidence]] += count
    if counts:
        yield (
            f"Its {estimate.pictures:,} pictures seem to show {estimate.objects:,} different objects or scenes, "
            f"and each of those was tested as a whole. Pictures were grouped "
            f"{', '.join(f'{how} ({count:,})' for how, count in counts.most_common())}."
        )


def _scope(estimate: Estimate) -> Iterator[str]:
    def briefly(figures: Figures) -> str:
        values = {name: figure.value for name, figure in figures.figures().items()}
        caught = f", and catches {values['caught']:.0%} of unknowns" if _is_supported(figures.caught) else ""
        return f"it names {values['accuracy']:.0%} rightly and accepts {values['accepted']:.0%}{caught}."

    if estimate.alike:
        yield f"Where it has seen the {estimate.holds_across} before, {briefly(estimate.alike)}"
    for across in estimate.across:
        if across.unit != estimate.holds_across:
            yield f"On pictures from another {across.unit} {briefly(replace(across, caught=None))}"
    if estimate.basis != "examples":
        yield f"These figures come from the {estimate.judged:,} pictures that it was calibrated on."
    elif not estimate.across:
        yield "These figures hold for pictures taken like these. On another day, site or camera they may be lower."


def advice(estimate: Estimate, has_irrelevant: bool) -> Iterator[str]:
    """Say what would help most, the surest gains first."""
    small = sorted((row for row in estimate.classes if row.objects < _SMALL_CLASS), key=lambda row: row.objects)
    for row in small[:_NAMED]:
        objects = "" if row.objects == row.pictures else f" of {counted(row.objects, 'object')}"
        yield f"{row.name} has {counted(row.pictures, 'picture')}{objects}. Aim for {_SMALL_CLASS} objects or more."
    if len(small) > _NAMED:
        yield f"These are small too: {listed(row.name for row in small[_NAMED:])}."
    if unit := estimate.holds_across:
        yield f"Add pictures from more than one {unit}, or run finegrain calibrate on some from each new one."
    if estimate.doubtful:
        yield (
            f"Check the {counted(len(estimate.doubtful), 'doubtful label')} in doubtful_labels.csv. Correct that "
            "table, and give it to finegrain add."
        )
    mistakes = [
        (share, row.name, other)
        for row in estimate.classes
        for other, share in row.mistaken_for.items()
        if share >= _CONFUSED and row.judged >= _SMALL_CLASS
    ]
    for share, name, other in sorted(mistakes, reverse=True)[:_NAMED]:
        yield f"{share:.0%} of {name} is taken for {other}. Add pictures that show the difference, or merge the two."
    if not has_irrelevant:
        yield "It has seen no junk. If your pictures hold some, give ten of each kind as --irrelevant."


def _level_in_words(level: str) -> str:
    """Class folders give their levels no names."""
    return re.sub(r"^level(\d+)$", r"branch at level \1", level)
