"""Making a new detector from an old one's examples, without its pictures."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.stats import binom

from finegrain._util.errors import InputError, counted, listed
from finegrain._util.hashing import digest
from finegrain._util.progress import log
from finegrain.data.imageset import ADDED, ALIKE, PICKED, ImageSet
from finegrain.data.lineage import Lineage, path_of
from finegrain.detector.calibrate import calibration_images, with_crowding
from finegrain.detector.detector import Detector
from finegrain.detector.examples import as_examples, examples_digest, rows_named
from finegrain.detector.fit import FEW_OBJECTS, fit_data, fit_detector
from finegrain.detector.folds import held_out_folds, refusal_of_folds
from finegrain.detector.info import Event
from finegrain.detector.irrelevant import fit_irrelevant
from finegrain.detector.objects import find_same
from finegrain.detector.pool_pictures import as_pool, merged
from finegrain.detector.predictions import judge_pictures
from finegrain.detector.recalibrate import FEWEST_PICTURES, can_calibrate, known_count, recalibrated
from finegrain.detector.trials import known_outcomes
from finegrain.measures.intervals import wilson
from finegrain.models.heads.linear import trunk_of

_CHANCE = 0.01


def examples_of(detector: Detector) -> ImageSet:
    """Get a detector's examples, and refuse one that cannot be fitted again from them."""
    origin = detector.origin
    if trunk_of(detector.encoder.network) is None:
        raise InputError(
            f"{origin}: only a plain classifier on a frozen backbone can learn without its old pictures. Train again "
            "with the new ones, or make the detector with finegrain fit."
        )
    if detector.examples is None:
        raise InputError(
            f"{origin}: it lacks the features of its training images. Export its run again, and use that: "
            "finegrain export RUN --out DETECTOR"
        )
    if detector.examples.labelled.table.hash.isin(detector.encoder.learnt_from).all():
        raise InputError(
            f"{origin}: its backbone was tuned on all of its examples, so none can set a new threshold. Train again "
            "with the new ones, or make the detector with finegrain fit --effort thorough."
        )
    if refusal_of_folds(score := detector.rule.novel.score, True) or score.name == "temperature":
        raise InputError(
            f"{origin}: its score '{score.name}' cannot be fitted again from features. Export its run with another: "
            "finegrain export RUN --out DETECTOR --novel relative_discriminant"
        )
    return detector.examples


def can_learn(detector: Detector) -> bool:
    try:
        return bool(examples_of(detector))
    except InputError:
        return False


def _refitted(
    old: Detector, examples: ImageSet, event: Event, *pictures: ImageSet | None
) -> tuple[Detector, pd.DataFrame]:
    """Fit on other examples. Returns the detector, and the outcome of each labelled one by its position.

    New thumbnails are drawn from `pictures`.
    """
    changes = {"thresholds": "out_of_fold", "by_class": old.info.settings.by_class is not False}
    settings = old.info.settings.model_copy(update=changes)
    site = old.calibration_set
    held = (examples_digest(images) for images in (examples, site, old.pool) if images)
    key = digest(old.info.key, settings.dump(), *held)
    info = old.info.after(event, key=key, settings=settings)
    names = old.rule.names.score if old.rule.names else None
    if old.rule.crowding and old.pool is None:
        log.warning("The features of its unlabelled pictures have been deleted, so the new detector has no pool.")
    new, outcomes = fit_detector(old.encoder, examples, info, names, pool=old.pool or None)
    if old.thumbnails:
        new = replace(new, thumbnails=old.thumbnails.renewed(examples, new.estimate, *pictures))
    if site and known_count(new, site[can_calibrate(new, site)]) >= FEWEST_PICTURES:
        new = recalibrated(new, site, settings.accept)
    elif site is not None:
        log.warning(
            "Too few of the pictures that it was calibrated on are left, so its examples set the thresholds. "
            "Calibrate it again."
        )
    return new, outcomes.set_axis(np.flatnonzero(examples.labels >= 0)[outcomes.index])


def edited(old: Detector, classes: Mapping[Lineage, Lineage], forget: ImageSet | None) -> Detector:
    """Rename and drop classes, and forget pictures. `classes` says what each class that stays becomes."""
    stored, site, held = examples_of(old), old.calibration_set, all_held(old)
    is_forgotten = np.isin(np.arange(len(held)), [] if forget is None else _rows_of(old, forget, held))
    of_examples, of_site, of_pool = np.split(is_forgotten, [len(stored), len(stored) + len(site or ())])
    is_kept = ~of_examples & stored.table.lineage.isin([*classes, ()]).to_numpy()
    examples = _renamed(stored, classes)[is_kept]
    removed = [was for was in stored.classes if classes.get(was) not in examples.classes]
    lines = [
        f"{'Merged' if list(classes.values()).count(new) > 1 else 'Renamed'} {path_of(was)} into {path_of(new)}"
        for was, new in classes.items()
        if was != new
    ]
    if removed:
        lines.append(f"Removed {counted(len(removed), 'class', 'classes')}: {listed(map(path_of, removed))}")
    if count := of_examples.sum():
        lines.append(f"Forgot {counted(count, 'example')}")
    if count := of_site.sum():
        lines.append(f"Forgot {count:,} of the pictures that it was calibrated on")
    if count := of_pool.sum():
        lines.append(f"Forgot {counted(count, 'unlabelled picture')}")
    if not lines:
        raise InputError("That would change nothing. Name a class to rename, remove or keep, or examples to forget.")
    if site:
        site = _renamed(site, classes)[~of_site & ~site.table.lineage.isin(removed).to_numpy()]
    event = Event(action="edit", summary="; ".join(lines))
    new, outcomes = _refitted(replace(old, calibration_set=site, pool=old.pool and old.pool[~of_pool]), examples, event)
    after = outcomes.set_axis(np.flatnonzero(is_kept)[outcomes.index])
    return replace(new, changes="\n".join([*lines, *_effect_on_old_classes(old, stored, after)]))


def all_held(detector: Detector) -> ImageSet:
    """Join a detector's examples, the pictures that it was calibrated on, and its pool, in that order."""
    return reduce(ImageSet.joined, filter(None, (detector.calibration_set, detector.pool)), examples_of(detector))


def _renamed(images: ImageSet, classes: Mapping[Lineage, Lineage]) -> ImageSet:
    return images.assign(lineage=[classes.get(lineage, lineage) for lineage in images.table.lineage])


def _rows_of(detector: Detector, given: ImageSet, held: ImageSet) -> list[int]:
    """Find pictures among those that a detector holds: by their content, or by name if the file is gone."""
    is_gone = np.array([bool(name) and not Path(name).is_file() for name in given.table.name], dtype=bool)
    rows = [row for name in given.table.name[is_gone] for row in rows_named(held, name)]
    if not is_gone.all():
        rows += find_same(detector.encode(given[~is_gone]).require_sound().features, held.features)[:, 1].tolist()
    if not rows:
        raise InputError(f"forget: {detector.origin} holds none of these. predict --explain shows its examples' ids.")
    if len(set(rows)) < len(given):
        log.warning("Only %d of the %d pictures to forget are among its examples.", len(set(rows)), len(given))
    return rows + find_same(held.features[rows], held.features)[:, 1].tolist()  # It may be learnt and calibrated on.


def added(old: Detector, pictures: ImageSet, unlabelled: ImageSet | None = None) -> Detector:
    """Learn encoded pictures. One that is stored already only gets its new label."""
    pool = old.pool if unlabelled is None else merged(old.pool, as_pool(unlabelled))
    pooled = len({*pool.table.hash} - {*(old.pool.table.hash if old.pool else ())}) if pool else 0
    stored, given = examples_of(old), _without_repeats(as_examples(pictures))
    same = find_same(given.features, stored.features).tolist()
    lineages = {there: given.table.lineage[here] for here, there in same}
    relabelled = {there: lineage for there, lineage in lineages.items() if lineage != stored.table.lineage[there]}
    is_fresh = ~np.isin(np.arange(len(given)), [here for here, _ in same])
    is_rejected, is_mistaken = _mistakes(old, given)
    is_old_class = is_fresh & (given.column("added") == "") & given.table.lineage.isin(old.rule.classes).to_numpy()
    is_picked = is_old_class & _were_picked(old, is_rejected[is_old_class], is_mistaken[is_old_class])
    stated = given.column("added")
    fresh = given.assign(added=np.where(stated != "", stated, np.where(is_picked, PICKED, ADDED)).tolist())[is_fresh]
    counts = Counter([*fresh.table.lineage, *relabelled.values()])
    repeats = (
        [f"Stored already: {counted(len(given) - len(fresh), 'picture')}, {len(relabelled):,} relabelled"]
        if same
        else []
    )
    if (
        not counts
        and not pooled
        and not any(is_mistaken[here] and not stored.table.added[there] for here, there in same)
    ):
        return replace(old, changes="\n".join([*repeats, "Nothing has changed."]))

    marks = [own or (ADDED if row in lineages else "") for row, own in enumerate(stored.table.added)]
    names = {there: given.table.id[here] for here, there in same if given.table.id[here]}  # It may have moved.
    stored = stored.assign(id=[names.get(row, own) for row, own in enumerate(stored.table.id)])
    examples, site = stored.assign(added=marks).relabelled(relabelled).joined(fresh), old.calibration_set
    if site:
        site = site.relabelled(
            {row: given.table.lineage[other] for row, other in find_same(site.features, given.features).tolist()}
        )
    summary = f"{counted(len(fresh), 'picture')} added and {len(relabelled):,} relabelled"
    event = Event(action="add", summary=summary + (f", and {pooled:,} added without labels" if pooled else ""))
    new, outcomes = _refitted(replace(old, calibration_set=site, pool=pool), examples, event, pictures, unlabelled)
    lines = [_class_line(lineage, count, old, new) for lineage, count in sorted(counts.items()) if lineage]
    if () in counts:
        lines.append(f"Irrelevant: {counted(counts[()], 'picture')}")
    if pooled:
        lines.append(f"Unlabelled: {counted(pooled, 'picture')}")
    lines += [*repeats, *_effect_on_old_classes(old, stored, outcomes.drop(index=list(relabelled), errors="ignore"))]
    lines.append("Recognised means accepted and named rightly, by a fit that has not seen the object.")
    return replace(new, changes="\n".join(lines))


def _mistakes(detector: Detector, given: ImageSet) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Mask the pictures that the detector rejects, and those for which its answer is not the given label."""
    table, labels = judge_pictures(detector.rule, given, detector.encoder.outputs_of(given)).table, given.table.lineage
    is_wrong = np.where(labels.map(bool), table.lineage != labels.map(path_of), table.verdict != "foreign")
    return (table.verdict != "known").to_numpy(), is_wrong


def _were_picked(detector: Detector, is_rejected: NDArray[np.bool_], is_mistaken: NDArray[np.bool_]) -> bool:
    """Tell whether new pictures of old classes were chosen by their verdicts: as the mistakes, or as the accepted.

    The first would raise the threshold, and the second would lower it.
    """
    count, accept = len(is_rejected), detector.info.settings.accept
    usual = max(1 - accept, 1 - (recognised.value if (recognised := detector.estimate.recognised) else accept))
    are_mistakes = (
        is_mistaken.sum() > count * (1 + usual) / 2 and binom.sf(is_mistaken.sum() - 1, count, usual) < _CHANCE
    )
    return bool(are_mistakes or (not is_rejected.any() and accept**count < _CHANCE))


def _without_repeats(given: ImageSet) -> ImageSet:
    pairs = find_same(given.features, given.features)
    is_repeat, table = np.zeros(len(given), dtype=bool), given.table
    for first, second in pairs[pairs[:, 0] < pairs[:, 1]].tolist():
        if table.lineage[first] != table.lineage[second]:
            one, other = (table.id[row] or f"pictures[{row}]" for row in (first, second))
            raise InputError(f"{other}: this is the same picture as {one}, with another label. Keep one.")
        is_repeat[second] = True
    return given[~is_repeat]


def _class_line(lineage: Lineage, count: int, old: Detector, new: Detector) -> str:
    row, pictures = new.estimate.classes[new.classes.index(lineage)], counted(count, "picture")
    if new.calibration_set and not row.judged:
        return f"{path_of(lineage)}: {pictures}. None of those that it was calibrated on shows this class"
    start = f"{'More of' if lineage in old.rule.classes else 'New class'} {path_of(lineage)}: {pictures}"
    marks = examples_of(new).table.added[examples_of(new).table.lineage.map(lineage.__eq__)]
    if (marks == ALIKE).any() and (row.judged < FEW_OBJECTS or new.estimate.basis == "chosen"):
        return (
            f"{start}. They were chosen for being alike, so they cannot say how many others are recognised. To find "
            "the rest of the class, run discover with the new detector, and open Label next"
        )
    if row.recognised is None or min(row.objects, row.judged) < FEW_OBJECTS:
        return (
            f"{start}. With {counted(row.objects, 'different object')}, it is too early to say how many are recognised"
        )
    low, high = wilson(row.recognised, min(row.objects, row.judged))
    return f"{start}, {row.recognised:.0%} recognised (likely {low:.0%} to {high:.0%})"


def _effect_on_old_classes(old: Detector, stored: ImageSet, after: pd.DataFrame) -> Sequence[str]:
    """Say what the old classes lost. `after` has the new outcomes, by position among the `stored` examples."""
    known, settings = fit_data(old.encoder, stored, old.info), old.info.settings
    irrelevant = fit_irrelevant(known, stored.irrelevant, settings.accept) if len(stored.irrelevant) else None
    parts = held_out_folds(known, settings.novel, settings.foreign)
    if crowding := old.rule.crowding:
        parts = [with_crowding(part, crowding.held_out_at(part.judged.rows)) for part in parts]
    images = calibration_images(known, parts, settings, irrelevant)
    before = known_outcomes(known, images, settings.accept)
    before = before.set_axis(np.flatnonzero(stored.labels >= 0)[before.index])
    table = before[["label"]].assign(before=before.recognised).join(after.recognised.rename("after"), how="inner")
    if table.empty:
        return []
    was, now = table.before.mean(), table.after.mean()
    lines = [
        f"The old classes: {was:.1%} recognised before and {now:.1%} now, a change of {100 * (now - was):+.1f} points"
    ]
    by_class = table.groupby("label").mean()
    for label in (by_class.after - by_class.before).nsmallest(3).loc[lambda change: change < -0.05].index:
        shares = f"{by_class.before[label]:.0%} to {by_class.after[label]:.0%}"
        lines.append(f"  {path_of(stored.classes[label])} lost: {shares}")
    return lines
