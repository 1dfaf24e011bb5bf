"""New thresholds from labelled pictures of another site, camera or season. The scores and the head stay."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from finegrain.compute.tensor_files import under
from finegrain.config.lineage import path_of
from finegrain.detector.embedder import NOVEL
from finegrain.detector.fitting.estimate import (
    Figures,
    TrialReader,
    class_rows,
    known_figures,
    known_outcomes,
)
from finegrain.detector.fitting.examples import CHOOSER, Examples
from finegrain.detector.fitting.fit import fit_data
from finegrain.detector.fitting.groups import calibrate_groups
from finegrain.detector.fitting.hidden_classes import Trial, turns_of
from finegrain.detector.fitting.objects import find_objects, find_same
from finegrain.detector.fitting.out_of_fold import HeldOut, Judged, corrected_scores, judge, refit, refusal_of_folds
from finegrain.detector.fitting.rule import CalibrationImages, novel_threshold
from finegrain.detector.info import Event
from finegrain.detector.rule.irrelevant import directions, is_irrelevant, likeness
from finegrain.detector.rule.rule import Rule, nearest_classes
from finegrain.detector.rule.thresholds import Threshold, shortage
from finegrain.detector.storage.bundle import Bundle
from finegrain.measures.intervals import wilson
from finegrain.measures.ranges import new_class_count
from finegrain.models.outputs import Outputs
from finegrain.runtime.errors import InputError
from finegrain.runtime.hashing import digest
from finegrain.runtime.progress import log
from finegrain.scores.fit_data import FOLDS, FitData
from finegrain.scores.fitted import Fitted

FEWEST_PICTURES = 10
_FEWEST_UNKNOWN = 20
_NAMES_LOST = 0.05


def can_calibrate(bundle: Bundle, given: Examples) -> NDArray[np.bool_]:
    """Mask out the pictures that the detector has learnt from and cannot judge fairly.

    After `add` they stay, and are judged out of fold. Users add the pictures that went wrong, and without those only
    the easy ones would set the threshold.
    """
    if not bundle.examples:
        return np.ones(len(given), dtype=bool)
    here, there = find_same(given.features, bundle.examples.features).T
    if any(event.action == "add" for event in bundle.info.history):
        here = here[bundle.examples.table.hash.isin(bundle.embedder.learnt_from).to_numpy()[there.numpy()]]
    return ~np.isin(np.arange(len(given)), here)


def known_count(bundle: Bundle, given: Examples) -> int:
    return int(given.table.lineage.isin(bundle.rule.classes).sum())


def recalibrated(old: Bundle, offered: Examples, outputs: Outputs, accept: float) -> tuple[Bundle, str]:
    """Set the thresholds on labelled pictures. Returns the new bundle, and how the old one fared on them, in words."""
    is_usable = can_calibrate(old, offered)
    rule, given, outputs = old.rule, offered.without(~is_usable), outputs.rows(torch.tensor(is_usable))
    if (count := known_count(old, given)) < FEWEST_PICTURES:
        raise InputError(
            f"Only {count} of the {len(offered):,} pictures are of known classes and new to the detector. Label at "
            f"least {FEWEST_PICTURES} that it has not learnt, and better 100."
        )
    is_known = torch.tensor(given.table.lineage.isin(rule.classes).tolist())
    is_new = ~is_known & (given.labels >= 0)
    novel = outputs[NOVEL] if NOVEL in outputs else rule.novel(outputs)
    foreign, nearest = rule.foreign(outputs), nearest_classes(outputs)
    numbers = {
        lineage: number for number, lineage in enumerate([*rule.classes, *sorted(set(given.classes) - {*rule.classes})])
    }
    labels = torch.tensor([numbers.get(lineage, 0) for lineage in given.table.lineage])
    site = FitData.of(given.features, labels, list(numbers))
    site = replace(site, groups=find_objects(site, given.table).numbers)
    everything = Judged.of(torch.arange(len(given)), novel, nearest)
    whole = HeldOut(rule.novel, outputs, labels, site.objects, everything, foreign)
    parts = _held_out(old, whole, is_known)
    new_rule, images = _with_thresholds(rule, parts, accept)
    outcomes, settings = known_outcomes(site, images, accept), old.info.settings.model_copy(update={"accept": accept})
    novel, foreign = novel.clone(), foreign.clone()
    novel[images.judged.rows], foreign[images.judged.rows] = images.judged.novel, images.foreign
    was, now = (np.array(each.columns(outputs, novel, foreign)["verdict"]) == "known" for each in (rule, new_rule))
    if is_new.sum() >= _FEWEST_UNKNOWN:
        reader = TrialReader(site, settings.model_copy(update={"by_class": False}))
        table = reader.table(Trial(images.judged, everything[is_new]))
        table["comparable"] = rule.calibration.comparable(novel, nearest).numpy()[table.row]
        hidden = reader.figures(table, range(len(numbers)), new_class_count(len(rule.classes)))
        hidden["caught_from"] = "new classes"
    else:
        hidden = _hidden_at_site(
            replace(old, info=old.info.model_copy(update={"settings": settings})), _rows(whole, is_known)
        )
    estimate = _estimate(old, site.without(~is_known), outcomes, hidden, accept)
    warnings = list(filter(None, [shortage(count, accept, fix="Label more pictures")]))
    for warning in warnings:
        log.warning("%s", warning)
    event = Event(action="calibrate", summary=f"thresholds set on {count:,} labelled pictures")
    info = old.info.after(event, key=digest(old.info.key, given.digest(), accept), settings=settings, warnings=warnings)
    new = replace(old, rule=new_rule, info=info, estimate=estimate, site=given if old.examples else None)
    lines = _account(old, new, outcomes.assign(was=was[outcomes.index]))
    if left_out := len(offered) - len(given):
        lines.append(f"{left_out:,} picture(s) are left out, as the detector has learnt from them.")
    for lineage, rows in given.table[is_new.numpy()].groupby("lineage").groups.items():
        lines.append(
            f"New class {path_of(lineage)}: {len(rows):,} picture(s), {1 - was[rows].mean():.0%} caught before and "
            f"{1 - now[rows].mean():.0%} now"
        )
    return new, "\n".join(lines)


def _rows(part: HeldOut, index: Tensor) -> HeldOut:
    columns = (part.labels, part.groups, part.judged, part.foreign)
    return HeldOut(part.fitted, part.outputs.rows(index), *(column[index] for column in columns))  # type: ignore[arg-type]


def _held_out(bundle: Bundle, whole: HeldOut, is_known: Tensor) -> list[HeldOut]:
    """Score the known pictures. Where the detector has learnt an object since, a fit without that object does it."""
    if not bundle.examples or not len(same := find_same(whole.outputs.features, bundle.examples.known.features)):
        return [_rows(whole, is_known)]
    stored, (here, there) = fit_data(bundle.embedder, bundle.examples, bundle.info), same.T
    learnt, by_fold = whole.groups[here].unique(), []
    for fold in range(min(2 * FOLDS, len(learnt))):
        is_in_fold = torch.isin(whole.groups, learnt[fold :: 2 * FOLDS])
        rest = stored.without(torch.isin(stored.objects, stored.objects[there[is_in_fold[here]]]))
        rows = (is_in_fold & is_known).nonzero()[:, 0]
        rows = rows[rest.object_counts[whole.labels[rows]] > 0]
        if len(rows) and rest.object_counts.count_nonzero() > 1:
            (fitted, blank), foreign = refit(whole.fitted.score, rest, rows[:0]), bundle.rule.foreign.score
            outputs = Outputs(head=blank.head, features=whole.outputs.features[rows])
            labels, objects = whole.labels[rows], whole.groups[rows]
            judged = corrected_scores(fitted, outputs, labels, objects, rest, rows)
            by_fold.append(
                HeldOut(fitted, outputs, labels, objects, judged, Fitted(foreign, foreign.fit(rest))(outputs))
            )
    is_unlearnt = is_known & ~torch.isin(whole.groups, learnt)
    return [*by_fold, _rows(whole, is_unlearnt)] if is_unlearnt.any() else by_fold


def _with_thresholds(rule: Rule, parts: Sequence[HeldOut], accept: float) -> tuple[Rule, CalibrationImages]:
    """The tests for foreign and irrelevant pictures only ever become more lenient."""
    judged, objects = Judged.join(part.judged for part in parts), torch.cat([part.groups for part in parts])
    features, foreign = torch.cat([p.outputs.features.double() for p in parts]), torch.cat([p.foreign for p in parts])
    old, irrelevant = rule.calibration, dict(rule.irrelevant)
    if machine := under("machine", irrelevant):
        needed = likeness(directions(features, irrelevant), machine).quantile((1 + accept) / 2)
        irrelevant["machine.limit"] = machine["limit"].maximum(needed)
    is_mistaken = is_irrelevant(features, irrelevant) if irrelevant else torch.zeros(len(features), dtype=torch.bool)
    comparable = old.comparable(judged.novel, judged.nearest)
    images = CalibrationImages(judged, objects, comparable, foreign, is_mistaken, None, old.class_offsets)
    foreign_threshold = Threshold(old.foreign.limit.maximum(foreign.max()), foreign.sort().values)
    calibration = replace(
        old,
        novel=novel_threshold(images, accept, foreign_threshold),
        foreign=foreign_threshold,
        groups=calibrate_groups(parts, old.groups.scale, old.class_offsets) if old.groups else None,
    )
    return replace(rule, calibration=calibration, irrelevant=irrelevant), images


def _hidden_at_site(bundle: Bundle, part: HeldOut) -> Figures:
    """The stored classes are hidden in turn, and the new pictures judged. A tuned backbone knows them all."""
    settings, examples = bundle.info.settings, bundle.examples
    if (
        not examples
        or bundle.embedder.learnt_from
        or refusal_of_folds(settings.novel, True)
        or settings.novel.fits_on_val
    ):
        return {}
    stored = fit_data(bundle.embedder, examples, bundle.info)
    both = replace(
        stored,
        outputs=Outputs(features=torch.cat([stored.outputs.features, part.outputs.features])),
        labels=torch.cat([stored.labels, part.labels]),
        groups=torch.cat([stored.objects, part.groups + stored.objects.max() + 1]),
        is_picked=None,
    )
    is_new, known_parts, hidden_parts = torch.arange(len(both.labels)) >= len(stored.labels), [], []
    twins = stored.objects[find_same(part.outputs.features, stored.outputs.features)[:, 1]]
    is_left_out = is_new | torch.isin(both.objects, twins)
    for is_hidden in turns_of(both, both.classes, min(FOLDS, len(both.classes))):
        if (rest := both.without(is_left_out | is_hidden)).object_counts.count_nonzero() > 1:
            judged = judge(settings.novel, rest, is_new.nonzero()[:, 0])
            is_present = rest.object_counts[both.labels[judged.rows]] > 0
            known_parts.append(judged[is_present])
            hidden_parts.append(judged[is_hidden[judged.rows]])
    choosers = set(examples.labels[torch.tensor(examples.texts("role") == CHOOSER)].tolist())
    reader = TrialReader(both, settings.model_copy(update={"by_class": False}))
    table = reader.table(Trial(Judged.join(known_parts), Judged.join(hidden_parts)))
    return reader.figures(table, [label for label in range(len(both.classes)) if label not in choosers])


def _estimate(old: Bundle, site: FitData, outcomes: pd.DataFrame, hidden: Figures, accept: float) -> dict[str, Any]:
    rows = class_rows(site, outcomes, hidden.get("caught_by_class", {}))[: len(old.rule.classes)]
    stored = old.estimate.get("classes", rows)
    counts = {name: old.estimate.get(name, 0) for name in ("pictures", "objects")}
    return (
        known_figures(outcomes, hidden, accept)
        | counts
        | {
            "classes": [
                row | {name: was[name] for name in ("pictures", "objects")}
                for row, was in zip(rows, stored, strict=True)
            ],
            "doubtful": old.estimate.get("doubtful", []),
            "across": [],
            "holds_across": None,
            "grouped": old.estimate.get("grouped", {}),
            "is_calibrated": True,
            "caught_from": hidden.get("caught_from", "hidden classes"),
        }
    )


def _account(old: Bundle, new: Bundle, outcomes: pd.DataFrame) -> list[str]:
    by_class = outcomes.groupby("label").agg(
        pictures=("was", "size"), accepted=("was", "mean"), right=("right", "mean")
    )
    promised = old.estimate.get("classes") or [{"recognised": None}] * len(old.rule.classes)
    table = pd.DataFrame(
        {
            "pictures": by_class.pictures,
            "accepted": by_class.accepted,
            "named rightly": by_class.right,
            "both": (outcomes.was & outcomes.right).groupby(outcomes.label).mean(),
            "both, by the estimate": [promised[label]["recognised"] for label in by_class.index],
        }
    ).set_axis([path_of(old.rule.classes[label]) for label in by_class.index])
    accuracy = new.estimate["accuracy"]
    lines = [
        table.astype({"both, by the estimate": float}).to_string(float_format="{:.0%}".format, na_rep="-"),
        f"It accepted {outcomes.was.mean():.1%} of these {len(outcomes):,} known pictures, of "
        f"{old.info.settings.accept:.1%} asked for. With new thresholds it accepts {new.estimate['accepted']:.1%}.",
        f"It names {accuracy:.1%} of them rightly"
        + (f", where its estimate says {old.estimate['accuracy']:.1%}." if old.estimate else "."),
    ]
    expected = [promised[label].get("accuracy") for label in outcomes.label]
    if None not in expected and np.mean(expected) > max(accuracy + _NAMES_LOST, wilson(accuracy, len(outcomes))[1]):
        lines.append(
            "The names have gone wrong too, which no threshold mends. Teach it these pictures with `finegrain add`."
        )
    return lines
