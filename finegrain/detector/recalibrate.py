"""New thresholds from labelled pictures of another site, camera or season. The scores and the head stay."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from finegrain._util.errors import InputError, counted
from finegrain._util.hashing import digest
from finegrain._util.progress import log
from finegrain._util.tensors import under
from finegrain.data.imageset import ImageSet
from finegrain.data.lineage import path_of
from finegrain.detector.calibrate import CalibrationImages, calibrate_groups, novel_threshold, with_crowding
from finegrain.detector.detector import Detector
from finegrain.detector.estimate import Estimate, Unknowns
from finegrain.detector.examples import as_examples, examples_digest
from finegrain.detector.fit import fit_data
from finegrain.detector.folds import HeldOut, Judged, corrected_scores, judge, refit, refusal_of_folds
from finegrain.detector.hidden_classes import Trial, turns_of
from finegrain.detector.info import Event
from finegrain.detector.irrelevant import directions, is_irrelevant, likeness
from finegrain.detector.objects import find_objects, find_same
from finegrain.detector.probabilities import temperature_of
from finegrain.detector.rule import CROWDING, Rule, nearest_classes
from finegrain.detector.thresholds import Threshold, shortage
from finegrain.detector.trials import TrialReader, estimate_of, evaluation_classes, known_outcomes
from finegrain.measures.intervals import wilson
from finegrain.measures.ranges import new_class_count
from finegrain.models.encoder import PROBED
from finegrain.models.outputs import Outputs
from finegrain.scores.base import Fitted
from finegrain.scores.fit_data import FitData
from finegrain.scores.folds import FOLDS, Folds

FEWEST_PICTURES = 10
_FEWEST_UNKNOWN, _FEWEST_FOR_TEMPERATURE = 20, 50
_NAMES_LOST = 0.05


def can_calibrate(detector: Detector, given: ImageSet) -> NDArray[np.bool_]:
    """Mask out the pictures that the detector has learnt from and cannot judge fairly.

    After `add` they stay, and are judged out of fold. Users add the pictures that went wrong, and without those only
    the easy ones would set the threshold.
    """
    if not detector.examples:
        return np.ones(len(given), dtype=bool)
    here, there = find_same(given.features, detector.examples.features).T
    if any(event.action == "add" for event in detector.info.history):
        here = here[detector.examples.table.hash.isin(detector.encoder.learnt_from).to_numpy()[there.numpy()]]
    return ~np.isin(np.arange(len(given)), here)


def known_count(detector: Detector, given: ImageSet) -> int:
    return int(given.table.lineage.isin(detector.rule.classes).sum())


def recalibrated(old: Detector, offered: ImageSet, accept: float) -> Detector:
    """Set the thresholds on encoded, labelled pictures. The new detector's `changes` says how the old one fared."""
    rule, given = old.rule, offered[can_calibrate(old, offered)]
    outputs, given = rule.with_crowding(old.encoder.outputs_of(given)), as_examples(given)
    if (count := known_count(old, given)) < FEWEST_PICTURES:
        raise InputError(
            f"Only {count} of the {len(offered):,} pictures are of known classes and new to the detector. Label at "
            f"least {FEWEST_PICTURES} that it has not learnt, and better 100."
        )
    is_known = torch.tensor(given.table.lineage.isin(rule.classes).tolist())
    is_new = ~is_known & (given.labels >= 0)
    novel = (outputs[PROBED] if PROBED in outputs else rule.novel(outputs)) + outputs.get(CROWDING, 0)
    foreign, nearest = rule.foreign(outputs), nearest_classes(outputs)
    numbers = {
        lineage: number for number, lineage in enumerate([*rule.classes, *sorted(set(given.classes) - {*rule.classes})])
    }
    labels = torch.tensor([numbers.get(lineage, 0) for lineage in given.table.lineage])
    site = FitData.of(given.features, labels, list(numbers))
    site = site.with_folds(objects=find_objects(site, given.table).numbers)
    everything = Judged.of(torch.arange(len(given)), novel, nearest)
    whole = HeldOut(rule.novel, outputs, labels, site.folds.objects, everything, foreign)
    parts = _held_out(old, whole, is_known)
    new_rule, images = _with_thresholds(rule, parts, accept)
    outcomes, settings = known_outcomes(site, images, accept), old.info.settings.model_copy(update={"accept": accept})
    novel, foreign = novel.clone(), foreign.clone()
    novel[images.judged.rows], foreign[images.judged.rows] = images.judged.novel, images.foreign
    alone = novel - outputs.get(CROWDING, 0)
    was, now = (np.array(each.columns(outputs, alone, foreign)["verdict"]) == "known" for each in (rule, new_rule))
    if is_new.sum() >= _FEWEST_UNKNOWN:
        reader = TrialReader(site, settings.model_copy(update={"by_class": False}))
        table = reader.table(Trial(images.judged, everything[is_new]))
        table["comparable"] = rule.calibration.comparable(novel, nearest).numpy()[table.row]
        hidden = reader.figures(table, range(len(numbers)), new_class_count(len(rule.classes)))
    else:
        limit, added = new_rule.calibration.novel.limit, torch.cat([_crowding_of(part) for part in parts])
        crowded = float(((images.comparable > limit) & (images.comparable - added <= limit)).double().mean())
        at_rate = replace(old, info=old.info.model_copy(update={"settings": settings}))
        hidden = _hidden_at_site(at_rate, _rows(whole, is_known), crowded)
    estimate = _estimate(old, estimate_of(site.without(~is_known), outcomes, hidden, accept))
    estimate = replace(
        estimate, basis="calibration with new classes" if is_new.sum() >= _FEWEST_UNKNOWN else "calibration"
    )
    warnings = list(filter(None, [shortage(count, accept, fix="Label more pictures")]))
    for warning in warnings:
        log.warning("%s", warning)
    event = Event(action="calibrate", summary=f"thresholds set on {count:,} labelled pictures")
    info = old.info.after(
        event, key=digest(old.info.key, examples_digest(given), accept), settings=settings, warnings=warnings
    )
    new = replace(old, rule=new_rule, info=info, estimate=estimate, calibration_set=given if old.examples else None)
    lines = _account(old, outcomes.assign(was=was[outcomes.index]))
    if left_out := len(offered) - len(given):
        lines.append(f"Left out, as the detector has learnt from them: {counted(left_out, 'picture')}.")
    for lineage, rows in given.table[is_new.numpy()].groupby("lineage").groups.items():
        lines.append(
            f"New class {path_of(lineage)}: {counted(len(rows), 'picture')}, "
            f"{1 - was[rows].mean():.0%} caught before and "
            f"{1 - now[rows].mean():.0%} now"
        )
    return replace(new, changes="\n".join(lines))


def _crowding_of(part: HeldOut) -> Tensor:
    return part.outputs.get(CROWDING, torch.zeros_like(part.judged.novel))


def _rows(part: HeldOut, index: Tensor) -> HeldOut:
    columns = (part.labels, part.groups, part.judged, part.foreign)
    return HeldOut(part.fitted, part.outputs.rows(index), *(column[index] for column in columns))  # type: ignore[arg-type]


def _held_out(detector: Detector, whole: HeldOut, is_known: Tensor) -> list[HeldOut]:
    """Score the known pictures. Where the detector has learnt an object since, a fit without that object does it."""
    if not detector.examples or not len(same := find_same(whole.outputs.features, detector.examples.labelled.features)):
        return [_rows(whole, is_known)]
    stored, (here, there) = fit_data(detector.encoder, detector.examples, detector.info), same.T
    learnt, by_fold = whole.groups[here].unique(), []
    for fold in range(min(2 * FOLDS, len(learnt))):
        is_in_fold = torch.isin(whole.groups, learnt[fold :: 2 * FOLDS])
        rest = stored.without(torch.isin(stored.folds.objects, stored.folds.objects[there[is_in_fold[here]]]))
        rows = (is_in_fold & is_known).nonzero()[:, 0]
        rows = rows[rest.folds.object_counts[whole.labels[rows]] > 0]
        if len(rows) and rest.folds.object_counts.count_nonzero() > 1:
            (fitted, blank), foreign = refit(whole.fitted.score, rest, rows[:0]), detector.rule.foreign.score
            outputs = Outputs(head=blank.head, features=whole.outputs.features[rows])
            labels, objects = whole.labels[rows], whole.groups[rows]
            judged = corrected_scores(fitted, outputs, labels, objects, rest, rows)
            part = HeldOut(fitted, outputs, labels, objects, judged, Fitted(foreign, foreign.fit(rest))(outputs))
            if crowding := detector.rule.crowding:
                added = whole.outputs[CROWDING].index_put((here,), crowding.held_out_at(there))
                part = with_crowding(part, added[rows])
            by_fold.append(part)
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
    unlearnt = [part for part in parts if part.fitted is rule.novel and len(part.labels) >= _FEWEST_FOR_TEMPERATURE]
    temperature = temperature_of(unlearnt[0].outputs, unlearnt[0].labels) if unlearnt else rule.temperature
    return replace(rule, calibration=calibration, irrelevant=irrelevant, temperature=temperature), images


def _hidden_at_site(detector: Detector, part: HeldOut, rejected_otherwise: float) -> Unknowns:
    """Hide the stored classes in turn, and score the new pictures. A tuned backbone knows them all, and gets none."""
    settings, examples = detector.info.settings, detector.examples
    if (
        not examples
        or detector.encoder.learnt_from
        or refusal_of_folds(settings.novel, True)
        or settings.novel.fits_on_val
    ):
        return Unknowns()
    stored = fit_data(detector.encoder, examples, detector.info)
    both = replace(
        stored,
        outputs=Outputs(features=torch.cat([stored.outputs.features, part.outputs.features])),
        folds=Folds(
            torch.cat([stored.labels, part.labels]),
            len(stored.classes),
            torch.cat([stored.folds.objects, part.groups + stored.folds.objects.max() + 1]),
        ),
    )
    is_new, known_parts, hidden_parts = torch.arange(len(both.labels)) >= len(stored.labels), [], []
    twins = stored.folds.objects[find_same(part.outputs.features, stored.outputs.features)[:, 1]]
    is_left_out = is_new | torch.isin(both.folds.objects, twins)
    for is_hidden in turns_of(both, both.classes, min(FOLDS, len(both.classes))):
        if (rest := both.without(is_left_out | is_hidden)).folds.object_counts.count_nonzero() > 1:
            judged = judge(settings.novel, rest, is_new.nonzero()[:, 0])
            is_present = rest.folds.object_counts[both.labels[judged.rows]] > 0
            known_parts.append(judged[is_present])
            hidden_parts.append(judged[is_hidden[judged.rows]])
    reader = TrialReader(both, settings.model_copy(update={"by_class": False}), None, rejected_otherwise)
    table = reader.table(Trial(Judged.join(known_parts), Judged.join(hidden_parts)))
    return reader.figures(table, evaluation_classes(examples))


def _estimate(old: Detector, at_site: Estimate) -> Estimate:
    """Keep the shares from the new pictures, and all that describes the examples from the old estimate."""
    was, rows = old.estimate, at_site.classes[: len(old.classes)]
    pairs = zip(rows, was.classes or rows, strict=True)
    classes = [replace(row, pictures=before.pictures, objects=before.objects) for row, before in pairs]
    return replace(
        at_site,
        pictures=was.pictures,
        objects=was.objects,
        grouped=was.grouped,
        classes=classes,
        doubtful=was.doubtful,
        pool=was.pool,
    )


def _account(old: Detector, outcomes: pd.DataFrame) -> list[str]:
    by_class = outcomes.groupby("label").agg(
        pictures=("was", "size"), accepted=("was", "mean"), right=("right", "mean")
    )
    promised = old.estimate.classes
    table = pd.DataFrame(
        {
            "pictures": by_class.pictures,
            "accepted": by_class.accepted,
            "named rightly": by_class.right,
            "both": (outcomes.was & outcomes.right).groupby(outcomes.label).mean(),
            "both, by the estimate": [promised[label].recognised if promised else None for label in by_class.index],
        }
    ).set_axis([path_of(old.rule.classes[label]) for label in by_class.index])
    accuracy = outcomes.right.mean()
    lines = [
        table.astype({"both, by the estimate": float}).to_string(float_format="{:.0%}".format, na_rep="-"),
        f"It accepted {outcomes.was.mean():.1%} of these {len(outcomes):,} known pictures, of "
        f"{old.info.settings.accept:.1%} asked for. With new thresholds it accepts {outcomes.accepted.mean():.1%}.",
        f"It names {accuracy:.1%} of them rightly"
        + (f", where its estimate says {old.estimate.accuracy.value:.1%}." if old.estimate.accuracy else "."),
    ]
    expected = np.array([promised[label].accuracy if promised else None for label in outcomes.label], dtype=float)
    if expected.mean() > max(accuracy + _NAMES_LOST, wilson(accuracy, len(outcomes))[1]):
        lines.append(
            "The names have gone wrong too, which no threshold mends. Teach it these pictures with finegrain add."
        )
    return lines
