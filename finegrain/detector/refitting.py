"""A detector from features alone: a first one, or one that has learnt more."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from finegrain.compute.devices import seeded
from finegrain.compute.tensor_files import tensors_digest
from finegrain.config.lineage import Lineage, path_of
from finegrain.config.settings import validate
from finegrain.detector.bundle import Bundle
from finegrain.detector.calibration import shortage
from finegrain.detector.estimator import out_of_fold_rule, recognised, refusal_of_folds
from finegrain.detector.examples import Examples
from finegrain.detector.irrelevant import fit_irrelevant
from finegrain.detector.reading import Picture, Reader
from finegrain.detector.settings import DetectorSettings
from finegrain.files.text import as_it_looks
from finegrain.files.yaml import Document, Place, read_document
from finegrain.methods.baseline import Baseline
from finegrain.models.backbones.base import Backbone
from finegrain.models.backbones.given import Given
from finegrain.models.heads.linear import Classifier, HeadSettings, trunk_of
from finegrain.models.outputs import MAX_WIDTH
from finegrain.models.settings import ModelSettings, for_embeddings
from finegrain.runtime.errors import Faults, InputError
from finegrain.runtime.hashing import digest
from finegrain.runtime.paths import shipped
from finegrain.runtime.progress import log
from finegrain.scores.base import Score
from finegrain.scores.discriminant_head import discriminant_head, head_temperature
from finegrain.scores.fitted import Fitted

THUMBNAILS_PER_CLASS = 4


def best_settings(accept: float, precision: float | None) -> DetectorSettings:
    """The `detector` block of the shipped `bases/best`."""
    given = read_document(shipped("recipes")["bases/best"]).data["detector"] | {"accept": accept}
    faults = Faults()
    given |= {} if precision is None else {"precision": precision}
    settings = validate(DetectorSettings, Document(given, {(): Place("Detector.fit")}), faults)
    faults.raise_any()
    return settings


def first_bundle(
    features: Tensor, lineages: Sequence[Lineage], groups: Tensor, settings: DetectorSettings, levels: Sequence[str]
) -> Bundle:
    numbers = {lineage: number for number, lineage in enumerate(sorted(set(lineages)))}
    if len(numbers) < 2:
        raise InputError(f"lineages: they name {len(numbers)} class(es), and a detector needs two.")
    if features.shape[1] > MAX_WIDTH:
        raise InputError(
            f"features: {features.shape[1]:,} numbers to a row are over {MAX_WIDTH:,}. Reduce them, as by PCA."
        )
    examples = Examples(features, torch.tensor([numbers[own] for own in lineages]), groups, features[:0])
    model = ModelSettings.model_validate(for_embeddings(features.shape[1]))
    about = {"name": "fitted", "levels": list(levels)}
    return _fitted(Given(model), Reader(model), examples, list(numbers), settings, about, None)


def _fitted(
    trunk: Backbone,
    reader: Reader,
    examples: Examples,
    classes: list[Lineage],
    settings: DetectorSettings,
    about: dict[str, Any],
    names: Score | None,
) -> Bundle:
    known = examples.fit_data(classes, about["levels"], trunk)
    temperature = head_temperature(known)
    known = known.with_head(discriminant_head(known, temperature))
    with seeded(0):
        network = Classifier(trunk, len(classes))
    network.classes = classes
    network.head.standardise.mean.copy_(known.moments.mean)
    network.head.assign(known.head)
    network.head.to(trunk.device)
    novel, foreign = (Fitted(score, score.fit(known)) for score in (settings.novel, settings.foreign))
    rule = replace(
        out_of_fold_rule(known, novel, foreign, settings),
        irrelevant=fit_irrelevant(known, examples.irrelevant) if len(examples.irrelevant) else {},
        names=Fitted(names, names.fit(known)) if names else None,
    )
    images = len(rule.novel.calibration)
    warnings = list(filter(None, [shortage(images, settings.accept, uses_folds=True)]))
    for warning in warnings:
        log.warning("%s", warning)
    key = digest(about.get("key"), classes, tensors_digest({"": known.moments.sums}), len(examples.irrelevant))
    about = about | {"key": key, "accept": settings.accept, "precision": settings.precision}
    reader = replace(reader, model=reader.model.model_copy(update={"head": HeadSettings()}))
    return Bundle(
        network.eval(), Baseline(), reader, rule, about | {"calibration_images": images, "warnings": warnings}, examples
    )


def check_can_learn(bundle: Bundle, origin: str) -> None:
    if trunk_of(bundle.network) is None:
        raise InputError(
            f"{origin}: only a plain classifier on a frozen backbone can learn without its old pictures. Train again "
            "with the new ones, or use a recipe that extends bases/best or bases/fast."
        )
    if bundle.examples is None:
        raise InputError(
            f"{origin}: it lacks the features of its training images. Export its run again, and add to that: "
            "finegrain export RUN --out DETECTOR"
        )
    if refusal_of_folds(score := bundle.rule.novel.fitted.score, True) or score.name == "temperature":
        raise InputError(
            f"{origin}: its score '{score.name}' cannot be fitted again from features. Export its run with another: "
            "finegrain export RUN --out DETECTOR --novel relative_discriminant"
        )


def extended_bundle(
    old: Bundle, features: Tensor, lineages: Sequence[Lineage | None], groups: Tensor
) -> tuple[Bundle, str]:
    """The new bundle, and what has changed, in words."""
    trunk, rule = trunk_of(old.network), old.rule
    assert trunk and old.examples
    examples, classes = old.examples.extended(rule.classes, features, lineages, groups)
    asked = {"accept": old.about["accept"], "precision": old.about.get("precision", DetectorSettings().precision)}
    settings = DetectorSettings(novel=rule.novel.fitted.score, foreign=rule.foreign.fitted.score, **asked)
    new = _fitted(trunk, old.reader, examples, classes, settings, old.about, rule.names.score if rule.names else None)
    return replace(new, thumbnails=old.thumbnails), _changes(old, new, lineages)


def _changes(old: Bundle, new: Bundle, lineages: Sequence[Lineage | None]) -> str:
    before, after = (recognised(bundle.known(), bundle.rule, bundle.about["accept"]) for bundle in (old, new))
    assert old.examples and new.examples
    counts, lines = Counter(lineages), []
    for lineage in sorted(own for own in counts if own):
        share = after[new.examples.labels == new.rule.classes.index(lineage)].nanmean()
        kind = "More of" if lineage in old.rule.classes else "New class"
        measured = "" if share.isnan() else f", {share:.0%} recognised"
        lines.append(f"{kind} {path_of(lineage)}: {counts[lineage]:,} picture(s){measured}")
    lines += [f"Irrelevant: {counts[None]:,} picture(s)"] * (None in counts)
    table = pd.DataFrame({"label": old.examples.labels, "before": before, "after": after[: len(before)]}).dropna()
    was, now = table.before.mean(), table.after.mean()
    lines.append(
        f"The old classes: {was:.1%} recognised before and {now:.1%} now, a change of {100 * (now - was):+.1f} points"
    )
    by_class = table.groupby("label").mean()
    for label in (by_class.after - by_class.before).nsmallest(3).loc[lambda change: change < -0.05].index:
        lines.append(
            f"  {path_of(old.rule.classes[label])} lost: {by_class.before[label]:.0%} to {by_class.after[label]:.0%}"
        )
    thresholds = " to ".join(f"{bundle.rule.novel.threshold:.4g}" for bundle in (old, new))
    note = "Recognised means accepted and named rightly, by a fit that has not seen the picture."
    return "\n".join([*lines, f"The novel threshold went from {thresholds}.", note])


def respelt(lineages: Sequence[Lineage], classes: Sequence[Lineage]) -> list[Lineage]:
    """A name that differs from an earlier one only in case or spaces is that one."""
    spellings: dict[tuple[Lineage, str], str] = {}

    def spelt(lineage: Lineage) -> Lineage:
        found: Lineage = ()
        for name in lineage:
            found += (spellings.setdefault((found, as_it_looks(name)), name),)
        return found

    known = {lineage: spelt(lineage) for lineage in dict.fromkeys([*classes, *lineages])} | dict(
        zip(classes, classes, strict=True)
    )
    return [known[lineage] for lineage in lineages]


def with_thumbnails(
    old: Bundle, pictures: Sequence[Picture], lineages: Sequence[Lineage | None]
) -> dict[Lineage, list[bytes]]:
    thumbnails = {lineage: list(own) for lineage, own in old.thumbnails.items()}
    for picture, lineage in zip(pictures, lineages, strict=True):
        if lineage and len(own := thumbnails.setdefault(lineage, [])) < THUMBNAILS_PER_CLASS:
            own.append(old.reader.thumbnail(picture))
    return thumbnails
