"""The estimate in plain sentences, and what would improve it."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from finegrain.runtime.errors import listed

Estimate = Mapping[str, Any]

_SMALL_CLASS = 10
_CONFUSED = 0.25
_NAMED = 3


def with_interval(figures: Estimate, name: str) -> str:
    form = "{:.2f}" if name == "auroc" else "{:.0%}"
    interval = figures["intervals"].get(name)
    return form.format(figures[name]) + (f" ({' to '.join(map(form.format, interval))})" if interval else "")


def in_sentences(estimate: Estimate) -> list[str]:
    unit = estimate["holds_across"]
    lines = [
        f"It names {with_interval(estimate, 'accuracy')} of fresh pictures of its {len(estimate['classes']):,} classes "
        f"rightly, and accepts {with_interval(estimate, 'accepted')} of them as known."
    ]
    if unit:
        lines.insert(0, f"It does clearly worse on pictures from another {unit}, so these figures are for those.")
    if estimate["caught"] is None and estimate.get("is_calibrated"):
        lines.append("How many unknowns it catches there could not be measured. Label 20 pictures of new classes too.")
    elif estimate["caught"] is None:
        lines.append("It has too few classes to hide one, so how many unknowns it catches could not be measured.")
    else:
        lines.append(
            f"It catches {with_interval(estimate, 'caught')} of the pictures of a class that it has never seen. "
            f"Its AUROC is {with_interval(estimate, 'auroc')}, where 0.5 is guessing and 1 is perfect."
        )
    if not unit:
        lines += [
            f"Of a whole new {_level_in_words(branch['level'])}, it catches {with_interval(branch, 'caught')}."
            for branch in estimate["branches"]
        ]
    return [*lines, *_scope(estimate), "The ranges are 95% intervals over classes."]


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
        yield f"Check the {count} doubtful label(s) below. To correct one, `finegrain add` it with the right label."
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
