"""Making a new detector from an old one's examples, without its pictures."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.stats import binom

from finegrain.config.lineage import Lineage, path_of
from finegrain.detector.fitting.estimate import known_outcomes
from finegrain.detector.fitting.examples import ADDED, IRRELEVANT, PICKED, Examples
from finegrain.detector.fitting.fit import FEW_OBJECTS, fit_data, fit_detector
from finegrain.detector.fitting.irrelevant import fit_irrelevant
from finegrain.detector.fitting.objects import find_same
from finegrain.detector.fitting.out_of_fold import held_out_folds, refusal_of_folds
from finegrain.detector.fitting.rule import calibration_images
from finegrain.detector.info import Event
from finegrain.detector.recalibrating import FEWEST_PICTURES, can_calibrate, known_count, recalibrated
from finegrain.detector.storage.bundle import Bundle
from finegrain.inference.passes import head_of
from finegrain.measures.intervals import wilson
from finegrain.models.heads.linear import trunk_of
from finegrain.models.outputs import Outputs
from finegrain.runtime.errors import InputError, listed
from finegrain.runtime.hashing import digest
from finegrain.runtime.progress import log

_CHANCE = 0.01
Draw = Callable[[str], bytes | None]
"""Gives the thumbnail of the example with a hash, if its picture is at hand."""


def examples_of(bundle: Bundle, origin: str) -> Examples:
    """Those of a detector that can be fitted again from them."""
    if trunk_of(bundle.embedder.network) is None:
        raise InputError(
            f"{origin}: only a plain classifier on a frozen backbone can learn without its old pictures. Train again "
            "with the new ones, or make the detector with `finegrain fit`."
        )
    if bundle.examples is None:
        raise InputError(
            f"{origin}: it lacks the features of its training images. Export its run again, and use that: "
            "finegrain export RUN --out DETECTOR"
        )
    if bundle.examples.known.table.hash.isin(bundle.embedder.learnt_from).all():
        raise InputError(
            f"{origin}: its backbone was tuned on all of its examples, so none can set a new threshold. Train again "
            "with the new ones, or make the detector with `finegrain fit --effort thorough`."
        )
    if refusal_of_folds(score := bundle.rule.novel.score, True) or score.name == "temperature":
        raise InputError(
            f"{origin}: its score '{score.name}' cannot be fitted again from features. Export its run with another: "
            "finegrain export RUN --out DETECTOR --novel relative_discriminant"
        )
    return bundle.examples


def refitted(
    old: Bundle, examples: Examples, event: Event, draw: Draw = lambda key: None, **settings: Any
) -> tuple[Bundle, pd.DataFrame]:
    """With other examples or settings; and what became of each known example."""
    changes = {"thresholds": "out_of_fold", "by_class": old.info.settings.by_class is not False} | settings
    new_settings = old.info.settings.model_copy(update=changes)
    key = digest(old.info.key, examples.digest(), new_settings.dump())
    info = old.info.after(event, key=key, settings=new_settings)
    new, outcomes = fit_detector(old.embedder, examples, info, old.rule.names.score if old.rule.names else None)
    if old.thumbnails:
        doubtful = (row["hash"] for row in new.estimate["doubtful"])
        new = replace(new, thumbnails=old.thumbnails.renewed(examples, doubtful, draw))
    if old.site and known_count(new, old.site.without(~can_calibrate(new, old.site))) >= FEWEST_PICTURES:
        outputs = Outputs({"features": old.site.features}, head_of(new.embedder.network))
        new = recalibrated(new, old.site.without_private_paths(), outputs, new_settings.accept)[0]
    elif old.site:
        log.warning(
            "Too few of the pictures that it was calibrated on are left, so its examples set the thresholds. "
            "Calibrate it again."
        )
    return new, outcomes


def edited(
    old: Bundle,
    stored: Examples,
    classes: Mapping[Lineage, Lineage],
    is_forgotten: NDArray[np.bool_],
    site: Examples | None,
) -> tuple[Bundle, str]:
    """`classes` says what each class that stays becomes, and `site` is what is left of the calibration pictures.

    Returns the new bundle, and what has changed, in words.
    """
    lineages = stored.table.lineage
    is_dropped = is_forgotten | ~lineages.isin([*classes, IRRELEVANT]).to_numpy()
    examples = stored.relabelled({row: classes[name] for row, name in enumerate(lineages) if name in classes})
    examples = examples.without(is_dropped)
    lines = [
        f"{'Merged' if list(classes.values()).count(new) > 1 else 'Renamed'} {path_of(was)} into {path_of(new)}"
        for was, new in classes.items()
        if was != new
    ]
    if removed := [path_of(was) for was in stored.classes if classes.get(was) not in examples.classes]:
        lines.append(f"Removed {len(removed):,} class(es): {listed(removed)}")
    if is_forgotten.any():
        lines.append(f"Forgot {is_forgotten.sum():,} example(s)")
    if old.site and (count := len(old.site) - len(site or ())):
        lines.append(f"Forgot {count:,} of the pictures that it was calibrated on")
    if not lines:
        raise InputError("That would change nothing. Name a class to rename, remove or keep, or examples to forget.")
    if site:
        is_gone = site.table.lineage.isin([was for was in stored.classes if classes.get(was) not in examples.classes])
        site = site.relabelled({row: classes.get(name, name) for row, name in enumerate(site.table.lineage)})
        site = site.without(is_gone.to_numpy())
    new, outcomes = refitted(replace(old, site=site), examples, Event(action="edit", summary="; ".join(lines)))
    after = outcomes.set_axis(np.flatnonzero(~is_dropped & (stored.labels >= 0).numpy())[outcomes.index])
    return new, "\n".join([*lines, *effect_on_old_classes(old, stored, after)])


def added(old: Bundle, stored: Examples, given: Examples, draw: Draw) -> tuple[Bundle, str]:
    """The new bundle, and what has changed, in words. A picture that is stored already only gets its new label."""
    given = _without_repeats(given)
    same = find_same(given.features, stored.features).tolist()
    lineages = {there: given.table.lineage[here] for here, there in same}
    relabelled = {there: lineage for there, lineage in lineages.items() if lineage != stored.table.lineage[there]}
    is_fresh = ~np.isin(np.arange(len(given)), [here for here, _ in same])
    is_rejected, is_mistaken = _mistakes(old, given)
    disputed = [there for here, there in same if is_mistaken[here] and not stored.table.added[there]]
    is_old_class = is_fresh & given.table.lineage.isin(old.rule.classes).to_numpy()
    is_picked = is_old_class & _were_picked(old, is_rejected[is_old_class], is_mistaken[is_old_class])
    fresh = replace(given, table=given.table.assign(added=np.where(is_picked, PICKED, ADDED))).without(~is_fresh)
    counts = Counter([*fresh.table.lineage, *relabelled.values()])
    repeats = (
        [f"Stored already: {len(given) - len(fresh):,} picture(s), {len(relabelled):,} relabelled"] if same else []
    )
    if not counts and not disputed:
        return old, "\n".join([*repeats, "Nothing has changed."])

    is_confirmed = stored.table.index.isin(lineages) & (stored.table.added == "")
    examples = replace(stored, table=stored.table.assign(added=stored.table.added.mask(is_confirmed, ADDED)))
    examples = examples.relabelled(relabelled).joined(fresh)
    if old.site:
        at_site = find_same(old.site.features, given.features).tolist()
        old = replace(old, site=old.site.relabelled({row: given.table.lineage[other] for row, other in at_site}))
    event = Event(action="add", summary=f"{len(fresh):,} picture(s) added and {len(relabelled):,} relabelled")
    new, outcomes = refitted(old, examples, event, draw)
    after = outcomes.set_axis(np.flatnonzero(examples.labels >= 0)[outcomes.index])
    lines = [_class_line(lineage, count, old, new) for lineage, count in sorted(counts.items()) if lineage]
    if IRRELEVANT in counts:
        lines.append(f"Irrelevant: {counts[IRRELEVANT]:,} picture(s)")
    lines += [*repeats, *effect_on_old_classes(old, stored, after.drop(index=list(relabelled), errors="ignore"))]
    return new, "\n".join(
        [*lines, "Recognised means accepted and named rightly, by a fit that has not seen the object."]
    )


def _mistakes(bundle: Bundle, given: Examples) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Which pictures the detector rejects; and for which its answer is not the given label."""
    rule, outputs = bundle.rule, Outputs({"features": given.features}, head_of(bundle.embedder.network))
    columns = rule.columns(outputs, rule.novel(outputs), rule.foreign(outputs))
    verdicts, labels = np.array(columns["verdict"]), given.table.lineage
    is_other = np.array([answer != label for answer, label in zip(columns["lineage"], labels, strict=True)])
    return verdicts != "known", np.where(labels.map(bool), is_other, verdicts != "foreign")


def _were_picked(bundle: Bundle, is_rejected: NDArray[np.bool_], is_mistaken: NDArray[np.bool_]) -> bool:
    """Tell whether new pictures of old classes were chosen by their verdicts: as the mistakes, or as the accepted.

    The first would raise the threshold, and the second would lower it.
    """
    count, accept = len(is_rejected), bundle.info.settings.accept
    usual = max(1 - accept, 1 - (bundle.estimate.get("recognised") or accept))
    are_mistakes = (
        is_mistaken.sum() > count * (1 + usual) / 2 and binom.sf(is_mistaken.sum() - 1, count, usual) < _CHANCE
    )
    return bool(are_mistakes or (not is_rejected.any() and accept**count < _CHANCE))


def _without_repeats(given: Examples) -> Examples:
    pairs = find_same(given.features, given.features)
    is_repeat, table = np.zeros(len(given), dtype=bool), given.table
    for first, second in pairs[pairs[:, 0] < pairs[:, 1]].tolist():
        if table.lineage[first] != table.lineage[second]:
            one, other = (table.id[row] or f"pictures[{row}]" for row in (first, second))
            raise InputError(f"{other}: this is the same picture as {one}, with another label. Keep one.")
        is_repeat[second] = True
    return given.without(is_repeat)


def _class_line(lineage: Lineage, count: int, old: Bundle, new: Bundle) -> str:
    row = new.estimate["classes"][list(new.rule.classes).index(lineage)]
    if new.site and not row["judged"]:
        return f"{path_of(lineage)}: {count:,} picture(s). None of those that it was calibrated on shows this class"
    start = f"{'More of' if lineage in old.rule.classes else 'New class'} {path_of(lineage)}: {count:,} picture(s)"
    if row["objects"] < FEW_OBJECTS or row["judged"] < FEW_OBJECTS:
        return f"{start}. With {row['objects']} different object(s), it is too early to say how many are recognised"
    low, high = wilson(row["recognised"], min(row["objects"], row["judged"]))
    return f"{start}, {row['recognised']:.0%} recognised (likely {low:.0%} to {high:.0%})"


def effect_on_old_classes(old: Bundle, stored: Examples, after: pd.DataFrame) -> Sequence[str]:
    """`after` has the new detector's outcomes, by position among the `stored` examples."""
    known, settings = fit_data(old.embedder, stored, old.info), old.info.settings
    irrelevant = fit_irrelevant(known, stored.irrelevant, settings.accept) if len(stored.irrelevant) else None
    images = calibration_images(known, held_out_folds(known, settings.novel, settings.foreign), settings, irrelevant)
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
