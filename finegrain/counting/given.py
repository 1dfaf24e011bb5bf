"""The samples, groups and checks that a user gives to `count`."""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from finegrain._util.errors import InputError, counted, listed
from finegrain._util.io import as_it_looks
from finegrain._util.progress import log
from finegrain.counting.counts import UNKNOWN, Counts, count_samples
from finegrain.data.arguments import as_group_names, as_lineages
from finegrain.data.groups import numbered_groups
from finegrain.data.imageset import ImageSet
from finegrain.data.lineage import Lineage, path_of
from finegrain.detector.detector import Detector

ONE_SAMPLE = "all"


def count_given(detector: Detector, images: ImageSet, samples: Any, checked: Mapping[int, Any], groups: Any) -> Counts:
    """Count a set. Each of `samples` and `groups` has an entry for every row, and `checked` is by position."""
    names = [ONE_SAMPLE] * len(images) if samples is None else as_group_names(samples, len(images), "samples")
    if unnamed := [row for row, name in enumerate(names) if not name and images.is_usable[row]]:
        raise InputError(f"samples[{unnamed[0]}] is empty. Name a sample for every picture.")
    truths = _truths(checked, detector.classes, len(images))
    if groups is None:
        return _with_own_names(count_samples(detector, detector.judge(images), names, truths), samples, names)
    # Each sample may number its own objects.
    keys = [
        group and f"{len(name)}:{name}{group}"
        for name, group in zip(names, as_group_names(groups, len(images)), strict=True)
    ]
    objects, by_object = numbered_groups(pd.Series(keys)), dict[int, Lineage]()
    for row, lineage in truths.items():
        if by_object.setdefault(int(objects[row]), lineage) != lineage:
            raise InputError(
                f"checked: {images.table.id[row] or row} and another picture of its object have different labels. "
                "Give them one."
            )
    firsts = np.unique(objects, return_index=True)[1]
    counts = count_samples(detector, detector.judge(images, groups=keys), [names[row] for row in firsts], by_object)
    return _with_own_names(counts, samples, names)


def _with_own_names(counts: Counts, samples: Any, names: list[str]) -> Counts:
    """Samples that were given as numbers or dates come back as those."""
    given = dict(zip(names, names if samples is None else samples, strict=True))
    return replace(counts, samples=[replace(sample, name=given[sample.name]) for sample in counts.samples])


def _truths(checked: Mapping[int, Any], classes: list[Lineage], count: int) -> dict[int, Lineage]:
    """Complete each check to a known class, or leave it empty if it names none."""
    if not hasattr(checked, "items") or any(
        not isinstance(row, Integral) or not 0 <= row < count for row, _ in checked.items()
    ):
        raise InputError(
            f"checked: map positions from 0 to {count - 1:,} to lineages, as in {{17: ('copepod', 'oithona')}}."
        )
    endings: dict[Lineage, list[Lineage]] = {}
    for lineage in classes:
        for ending in {*(lineage[start:] for start in range(len(lineage))), (path_of(lineage),)}:
            endings.setdefault(tuple(map(as_it_looks, ending)), []).append(lineage)
    truths, others = {}, set()
    for row, given in checked.items():
        names = (
            ()
            if given is None or (isinstance(given, tuple | list) and not given)
            else as_lineages([given], 1, None, True)[0]
        )
        if len(fitting := endings.get(tuple(map(as_it_looks, names)), [()])) > 1:
            raise InputError(
                f"checked[{row}]: '{path_of(names)}' could be {listed(map(path_of, fitting))}. Give its whole lineage."
            )
        truths[int(row)] = fitting[0]
        others |= {path_of(names)} - {"", UNKNOWN} if not fitting[0] else set()
    if others:
        log.warning(
            "%s no known class, and counted as unknown: %s.",
            counted(len(others), "checked name is", "checked names are"),
            listed(sorted(others)),
        )
    return truths
