"""New thresholds from labelled pictures of another site, camera or season. The scores and the head stay."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from finegrain.compute.tensor_files import under
from finegrain.config.lineage import path_of
from finegrain.detector.embedder import NOVEL
from finegrain.detector.fitting.copies import find_same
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
from finegrain.detector.fitting.out_of_fold import HeldOut, Judged, judge, refusal_of_folds
from finegrain.detector.fitting.rule import CalibrationImages, novel_threshold
from finegrain.detector.info import Event
from finegrain.detector.rule.irrelevant import directions, is_irrelevant, likeness
from finegrain.detector.rule.rule import Rule, nearest_classes
from finegrain.detector.rule.thresholds import Threshold, shortage
from finegrain.detector.storage.bundle import Bundle
from finegrain.discovery.objects import object_components
from finegrain.measures.intervals import wilson
from finegrain.models.outputs import Outputs
from finegrain.runtime.errors import InputError
from finegrain.runtime.hashing import digest
from finegrain.runtime.progress import log
from finegrain.scores.fit_data import FOLDS, FitData
from finegrain.splits.manifest import numbered_groups

FEWEST_PICTURES = 10
_FEWEST_UNKNOWN = 20
_NAMES_LOST = 0.05


def fresh_known(bundle: Bundle, given: Examples) -> tuple[Tensor, Tensor]:
    """Masks of those that the detector has not learnt: of its classes, and of other classes."""
    is_fresh = torch.ones(len(given), dtype=torch.bool)
    if bundle.examples:
        is_fresh[find_same(given.features, bundle.examples.features)[:, 0]] = False
    is_known = torch.tensor(given.table.lineage.isin(bundle.rule.classes).tolist(), dtype=torch.bool)
    return is_fresh & is_known, is_fresh & ~is_known & (given.labels >= 0)


def recalibrated(old: Bundle, given: Examples, outputs: Outputs, accept: float) -> tuple[Bundle, str]:
    """The new bundle, and how the old one fared on these pictures, in words."""
    rule, (is_known, is_new) = old.rule, fresh_known(old, given)
    if (count := int(is_known.sum())) < FEWEST_PICTURES:
        raise InputError(
            f"Only {count} of the {len(given):,} pictures are of known classes and new to the detector. Label at least "
            f"{FEWEST_PICTURES} that it has not learnt, and better 100."
        )
    novel = outputs[NOVEL] if NOVEL in outputs else rule.novel(outputs)
    foreign, nearest = rule.foreign(outputs), nearest_classes(outputs)
    numbers = {
        lineage: number for number, lineage in enumerate([*rule.classes, *sorted(set(given.classes) - {*rule.classes})])
    }
    labels = torch.tensor([numbers.get(lineage, 0) for lineage in given.table.lineage])
    scale = rule.calibration.groups.scale if rule.calibration.groups else None
    objects = torch.tensor(object_components(given.features, torch.tensor(numbered_groups(given.table.group)), scale))
    site = FitData.of(given.features, labels, list(numbers), groups=objects)
    everything = Judged(torch.arange(len(given)), novel, nearest, torch.ones_like(nearest))
    part = HeldOut(
        rule.novel, outputs.rows(is_known), labels[is_known], objects[is_known], everything[is_known], foreign[is_known]
    )
    new_rule, images = _with_thresholds(rule, part, accept)

    outcomes, settings = known_outcomes(site, images, accept), old.info.settings.model_copy(update={"accept": accept})
    was, now = (np.array(each.columns(outputs, novel, foreign)["verdict"]) == "known" for each in (rule, new_rule))
    if is_new.sum() >= _FEWEST_UNKNOWN:
        reader = TrialReader(site, settings.model_copy(update={"by_class": False}))
        table = reader.table(Trial(everything[is_known], everything[is_new]))
        table["comparable"] = rule.calibration.comparable(novel, nearest).numpy()[table.row]
        hidden = reader.figures(table, range(len(numbers)))
    else:
        hidden = _hidden_at_site(replace(old, info=old.info.model_copy(update={"settings": settings})), part)
    estimate = _estimate(old, site.without(~is_known), outcomes, hidden, accept)
    warnings = list(filter(None, [shortage(count, accept, fix="Label more pictures")]))
    for warning in warnings:
        log.warning("%s", warning)
    event = Event(action="calibrate", summary=f"thresholds set on {count:,} labelled pictures")
    info = old.info.after(event, key=digest(old.info.key, given.digest(), accept), settings=settings, warnings=warnings)
    new = replace(old, rule=new_rule, info=info, estimate=estimate, site=given if old.examples else None)
    lines = _account(old, new, outcomes.assign(was=was[outcomes.index]))
    if left_out := int((given.labels >= 0).sum() - is_known.sum() - is_new.sum()):
        lines.append(f"{left_out:,} picture(s) are left out, as the detector has learnt from them.")
    for lineage, rows in given.table[is_new.numpy()].groupby("lineage").groups.items():
        lines.append(
            f"New class {path_of(lineage)}: {len(rows):,} picture(s), {1 - was[rows].mean():.0%} caught before and "
            f"{1 - now[rows].mean():.0%} now"
        )
    return new, "\n".join(lines)


def _with_thresholds(rule: Rule, part: HeldOut, accept: float) -> tuple[Rule, CalibrationImages]:
    """The tests for foreign and irrelevant pictures only ever become more lenient."""
    old, irrelevant, features = rule.calibration, dict(rule.irrelevant), part.outputs.features.double()
    if machine := under("machine", irrelevant):
        needed = likeness(directions(features, irrelevant), machine).quantile((1 + accept) / 2)
        irrelevant["machine.limit"] = machine["limit"].maximum(needed)
    is_mistaken = is_irrelevant(features, irrelevant) if irrelevant else torch.zeros(len(features), dtype=torch.bool)
    comparable = old.comparable(part.judged.novel, part.judged.nearest)
    calibration = replace(
        old,
        novel=novel_threshold(comparable, part.groups, accept, is_mistaken),
        foreign=Threshold(old.foreign.limit.maximum(part.foreign.max()), part.foreign.sort().values),
        groups=calibrate_groups([part], old.groups.scale, old.class_offsets) if old.groups else None,
    )
    images = CalibrationImages(part.judged, part.groups, comparable, part.foreign, is_mistaken, 0.0, old.class_offsets)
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
    )
    is_new, known_parts, hidden_parts = torch.arange(len(both.labels)) >= len(stored.labels), [], []
    for is_hidden in turns_of(both, both.classes, min(FOLDS, len(both.classes))):
        if (rest := both.without(is_new | is_hidden)).object_counts.count_nonzero() > 1:
            judged = judge(settings.novel, rest, is_new.nonzero()[:, 0])
            known_parts.append(judged[~is_hidden[judged.rows]])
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
            "is_calibrated": True,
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
