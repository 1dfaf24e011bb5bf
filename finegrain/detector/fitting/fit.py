"""The one way to a detector. `fit`, `export`, `add` and `edit` all come here."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch

from finegrain.compute.devices import seeded
from finegrain.detector.embedder import Embedder
from finegrain.detector.fitting.estimate import TrialReader, estimate_of, hidden_figures, known_outcomes
from finegrain.detector.fitting.examples import PICKED, Examples
from finegrain.detector.fitting.irrelevant import fit_irrelevant
from finegrain.detector.fitting.objects import find_objects
from finegrain.detector.fitting.rule import CalibrationImages, FittedScores, fit_rule
from finegrain.detector.fitting.units import with_units
from finegrain.detector.info import DetectorInfo
from finegrain.detector.rule.thresholds import shortage
from finegrain.detector.storage.bundle import Bundle
from finegrain.methods.baseline import Baseline
from finegrain.models.backbones.side_by_side import SideBySide
from finegrain.models.backbones.text_tower import TextTower
from finegrain.models.heads.linear import Classifier, HeadSettings, trunk_of
from finegrain.runtime.errors import InputError, listed
from finegrain.runtime.progress import log
from finegrain.scores.base import Score
from finegrain.scores.discriminant_head import discriminant_head, head_temperature
from finegrain.scores.fit_data import FitData
from finegrain.scores.fitted import Fitted

FEW_OBJECTS = 5
_POORLY_ACCEPTED = 0.15
"""A class is named if its acceptance is this much below what was asked for."""


def fit_detector(
    embedder: Embedder,
    examples: Examples | None,
    info: DetectorInfo,
    names: Score | None = None,
    run: FittedScores | None = None,
) -> tuple[Bundle, pd.DataFrame]:
    """The detector, and what became of each known example that could be judged. The settings are in `info`.

    A trained `run` keeps its own head, and brings scores that were fitted with its images.
    """
    settings, irrelevant, examples = info.settings, None, examples and examples.without_private_paths()
    if run is None:
        assert examples
        known = fit_data(embedder, examples, info)
        known = known.with_head(discriminant_head(known, head_temperature(known)))
        embedder = _with_head(embedder, known)
        novel, foreign = (Fitted(score, score.fit(known)) for score in (settings.novel, settings.foreign))
        run = FittedScores(known, novel, foreign, Fitted(names, names.fit(known)) if names else None)
        irrelevant = fit_irrelevant(known, examples.irrelevant, settings.accept) if len(examples.irrelevant) else None
    rule, images = fit_rule(run, settings, irrelevant)
    outcomes, estimate = pd.DataFrame(), {}
    if examples and not run.validation and _has_discriminant_head(run.known):
        outcomes = known_outcomes(run.known, images, settings.accept)
        estimate = _estimate(run.known, examples.known, info, images, outcomes)
    warnings = [shortage(len(images.judged), settings.accept, settings.uses_folds), *_class_warnings(estimate)]
    info = info.model_copy(update={"warnings": [*filter(None, warnings), *(irrelevant.warnings if irrelevant else [])]})
    for warning in info.warnings:
        log.warning("%s", warning)
    return Bundle(embedder, rule, info, examples, estimate), outcomes


def fit_data(embedder: Embedder, examples: Examples, info: DetectorInfo) -> FitData:
    """Of the known examples, with copies counted as one object."""
    examples, trunk = examples.known, trunk_of(embedder.network)
    if len(examples.classes) < 2:
        raise InputError(f"The labels name {len(examples.classes)} class(es), and a detector needs two.")
    shrinkage = embedder.reader.model.shrinkage
    options: dict[str, Any] = {"levels": info.levels, "shrinkage": shrinkage}
    if isinstance(trunk, SideBySide):
        options |= {"is_balanced": True, "parts": trunk.parts}
    known = FitData.of(
        examples.features, examples.labels, examples.classes, text_tower=partial(TextTower.of, trunk), **options
    )
    objects, grouped = find_objects(known, examples.table)
    is_learnt = None
    if embedder.learnt_from:
        is_learnt = torch.isin(objects, objects[examples.table.hash.isin(embedder.learnt_from).tolist()])
    is_picked = torch.tensor(examples.texts("added") == PICKED)
    whole = replace(known, groups=objects, grouped=grouped, is_learnt=is_learnt, is_picked=is_picked)
    vars(whole)["moments"] = known.moments
    return whole


def _has_discriminant_head(known: FitData) -> bool:
    """The estimate is of that head, and would not hold for another."""
    if not known.head:
        return False
    weights = [head["weight"].flatten() for head in (known.head, discriminant_head(known))]
    return bool(torch.cosine_similarity(weights[0], weights[1], dim=0, eps=1e-30) > 0.9999)


def _with_head(embedder: Embedder, known: FitData) -> Embedder:
    trunk = trunk_of(embedder.network)
    assert trunk
    with seeded(0):
        network = Classifier(trunk, len(known.classes))
    network.classes = known.classes
    network.head.standardise.mean.copy_(known.moments.mean)
    network.head.assign(known.head)
    network.head.to(trunk.device)
    reader = replace(embedder.reader, model=embedder.reader.model.model_copy(update={"head": HeadSettings()}))
    return replace(embedder, network=network.eval(), reader=reader, method=Baseline())


def _estimate(
    known: FitData, examples: Examples, info: DetectorInfo, images: CalibrationImages, outcomes: pd.DataFrame
) -> dict[str, Any]:
    settings = info.settings
    is_usual = images.comparable <= images.comparable.quantile(settings.accept)
    reader = TrialReader(known, settings, images.size_offsets, float((images.is_irrelevant & is_usual).double().mean()))
    if known.is_learnt is None:
        estimate = estimate_of(known, examples, outcomes, hidden_figures(reader, examples), settings.accept)
        return with_units(estimate, reader, examples.units)
    # A tuned backbone knows every class, so these figures were taken while the tuning still lacked some.
    hidden = dict((info.adaptation or {}).get("hidden", {}))
    if hidden and (hidden["accept"] != settings.accept or reader.rejected_as_irrelevant):
        accepted, caught = np.array(hidden["curve"]).T
        hidden["caught"] = float(np.interp(settings.accept + reader.rejected_as_irrelevant, accepted, caught))
        hidden["intervals"] = {"auroc": hidden["intervals"]["auroc"]}
    return with_units(estimate_of(known, examples, outcomes, hidden, settings.accept), reader, examples.units)


def _class_warnings(estimate: dict[str, Any]) -> list[str]:
    classes, warnings = estimate.get("classes", []), []
    if few := [row["name"] for row in classes if row["objects"] < FEW_OBJECTS]:
        warnings.append(
            f"{len(few):,} class(es) have fewer than {FEW_OBJECTS} different objects, too few to check how many of "
            f"their fresh pictures are accepted: {listed(few, 20)}. Add pictures of them."
        )
    checked = (row for row in classes if row["objects"] >= FEW_OBJECTS and row["judged"] >= FEW_OBJECTS)
    if poor := [row["name"] for row in checked if row["accepted"] < estimate["accept"] - _POORLY_ACCEPTED - 1e-9]:
        warnings.append(
            f"Under {estimate['accept'] - _POORLY_ACCEPTED:.0%} of the pictures of {listed(poor, 20)} are accepted. "
            "Check their labels, or add pictures of them."
        )
    return warnings
