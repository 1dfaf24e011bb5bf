"""The estimate in plain sentences, and what would improve it."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from finegrain.measures.ranges import Figure
from finegrain.runtime.errors import counted, listed

Estimate = Mapping[str, Any]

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


def is_supported(figures: Estimate, name: str) -> bool:
    """Whether there is such a figure, with a range that says something."""
    interval = figures["intervals"].get(name)
    return figures[name] is not None and not Figure(figures[name], tuple(interval) if interval else None).is_vague


def with_interval(figures: Estimate, name: str) -> str:
    form = "{:.2f}" if name == "auroc" else "{:.0%}"
    interval = figures["intervals"].get(name)
    return form.format(figures[name]) + (f" ({' to '.join(map(form.format, interval))})" if interval else "")


def in_sentences(estimate: Estimate) -> list[str]:
    unit, lines = estimate["holds_across"], []
    if unit:
        lines.append(f"It does clearly worse on pictures from another {unit}, so these figures are for those.")
    if is_supported(estimate, "accuracy") and is_supported(estimate, "accepted"):
        lines.append(
            f"It names {with_interval(estimate, 'accuracy')} of new pictures of its {len(estimate['classes']):,} "
            f"classes rightly, and accepts {with_interval(estimate, 'accepted')} of them as known."
        )
    else:
        lines.append("Its pictures show too few different objects to say how many it names rightly or accepts.")
    lines += _unknowns(estimate)
    if not unit:
        lines += [
            f"Of a whole new {_level_in_words(branch['level'])}, it catches {with_interval(branch, 'caught')}."
            for branch in estimate["branches"]
            if is_supported(branch, "caught")
        ]
    count = estimate.get("new_classes") if is_supported(estimate, "caught") else 0
    ranges = "A check on some hundreds of new pictures should fall within each range 19 times in 20"
    ranges += f", if it holds {counted(count, 'new class', 'new classes')}." if count else "."
    return [*lines, *_grouping(estimate), *_scope(estimate), ranges]


def _unknowns(estimate: Estimate) -> Iterator[str]:
    if estimate["caught"] is None and estimate.get("is_calibrated"):
        yield "How many unknowns it catches there could not be measured. Label 20 pictures of new classes too."
    elif estimate["caught"] is None:
        yield "It has too few classes to hide one, so how many unknowns it catches could not be measured."
    elif not is_supported(estimate, "caught"):
        yield "Its classes are too few, or differ too much, to say how many pictures of a new class it catches."
    else:
        yield f"It catches {with_interval(estimate, 'caught')} of the pictures of a class that it has never seen."
    if is_supported(estimate, "auroc"):
        yield f"Its AUROC is {with_interval(estimate, 'auroc')}, where 0.5 is guessing and 1 is perfect."


def _grouping(estimate: Estimate) -> Iterator[str]:
    counts = Counter[str]()
    for evidence, count in estimate.get("grouped", {}).items():
        counts[_GROUPED_BY[evidence]] += count
    if counts:
        yield (
            f"Its {estimate['pictures']:,} pictures seem to show {estimate['objects']:,} different objects or scenes, "
            f"and each of those was tested as a whole. Pictures were grouped "
            f"{', '.join(f'{how} ({count:,})' for how, count in counts.most_common())}."
        )


def _scope(estimate: Estimate) -> Iterator[str]:
    if alike := estimate.get("alike"):
        caught = "" if alike["caught"] is None else f", and catches {alike['caught']:.0%} of unknowns"
        yield (
            f"Where it has seen the {estimate['holds_across']} before, it names {alike['accuracy']:.0%} rightly, "
            f"accepts {alike['accepted']:.0%}{caught}."
        )
    for across in estimate["across"]:
        if across["unit"] != estimate["holds_across"]:
            yield (
                f"On pictures from another {across['unit']} it names {across['accuracy']:.0%} rightly and accepts "
                f"{across['accepted']:.0%}."
            )
    if estimate.get("is_calibrated"):
        yield f"These figures come from the {estimate['judged']:,} pictures that it was calibrated on."
    elif not estimate["across"]:
        yield "These figures hold for pictures taken like these. On another day, site or camera they may be lower."


def advice(estimate: Estimate, has_irrelevant: bool) -> Iterator[str]:
    """What would help most, the surest gains first."""
    classes = estimate["classes"]
    small = sorted((row for row in classes if row["objects"] < _SMALL_CLASS), key=lambda row: row["objects"])
    for row in small[:_NAMED]:
        objects = "" if row["objects"] == row["pictures"] else f" of {row['objects']} object(s)"
        yield f"{row['name']} has {row['pictures']} picture(s){objects}. Aim for {_SMALL_CLASS} objects or more."
    if len(small) > _NAMED:
        yield f"These are small too: {listed(row['name'] for row in small[_NAMED:])}."
    if unit := estimate["holds_across"]:
        yield f"Add pictures from more than one {unit}, or `finegrain calibrate` it with some from each new one."
    if count := len(estimate["doubtful"]):
        yield (
            f"Check the {counted(count, 'doubtful label')} in doubtful_labels.csv. Correct that table, and give it to "
            "finegrain add."
        )
    mistakes = [
        (share, row["name"], other)
        for row in classes
        for other, share in row["mistaken_for"].items()
        if share >= _CONFUSED and row["judged"] >= _SMALL_CLASS
    ]
    for share, name, other in sorted(mistakes, reverse=True)[:_NAMED]:
        yield f"{share:.0%} of {name} is taken for {other}. Add pictures that show the difference, or merge the two."
    if not has_irrelevant:
        yield "It has seen no junk. If your pictures hold some, give ten of each kind as `--irrelevant`."


def _level_in_words(level: str) -> str:
    """Class folders give their levels no names."""
    return re.sub(r"^level(\d+)$", r"branch at level \1", level)
