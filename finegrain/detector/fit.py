"""The one way to a detector. `fit`, `export`, `add` and `edit` all come here."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch

from finegrain._util.devices import seeded
from finegrain._util.errors import InputError, counted, listed
from finegrain._util.progress import log
from finegrain.data.imageset import ALIKE, PICKED, ImageSet
from finegrain.detector.calibrate import CalibrationImages, FittedScores, fit_rule
from finegrain.detector.detector import Detector
from finegrain.detector.domain_trials import with_domains
from finegrain.detector.estimate import Estimate, Unknowns
from finegrain.detector.examples import as_examples
from finegrain.detector.info import DetectorInfo
from finegrain.detector.irrelevant import fit_irrelevant
from finegrain.detector.objects import find_objects
from finegrain.detector.pool_figures import caught_in_pool, pool_figures
from finegrain.detector.probabilities import temperature_in_folds
from finegrain.detector.sentences import pool_warning
from finegrain.detector.thresholds import shortage
from finegrain.detector.trials import TrialReader, doubtful_labels, estimate_of, hidden_figures, known_outcomes
from finegrain.measures.ranges import Figure
from finegrain.models.backbones.side_by_side import SideBySide
from finegrain.models.backbones.text_tower import TextTower
from finegrain.models.encoder import Encoder
from finegrain.models.heads.linear import Classifier, HeadSettings, trunk_of
from finegrain.scores.base import Fitted, Score
from finegrain.scores.discriminant_head import discriminant_head, head_temperature
from finegrain.scores.fit_data import FitData
from finegrain.scores.pool.fit import PoolFit

_FEWEST_FAIR = 40
FEW_OBJECTS = 5
_POORLY_ACCEPTED = 0.15
"""A class is named if its acceptance is this much below what was asked for."""


def fit_detector(
    encoder: Encoder,
    examples: ImageSet | None,
    info: DetectorInfo,
    names: Score | None = None,
    run: FittedScores | None = None,
    pool: ImageSet | None = None,
) -> tuple[Detector, pd.DataFrame]:
    """Fit the head, the scores and the thresholds, with the settings in `info`, and measure the result.

    A trained `run` keeps its own head, and brings scores that were fitted with its images. Returns the detector, and
    what became of each labelled example when it was held out.
    """
    settings, irrelevant, examples = info.settings, None, examples and as_examples(examples)
    if run is None:
        assert examples
        known = fit_data(encoder, examples, info)
        known = known.with_head(discriminant_head(known, head_temperature(known)))
        encoder = _with_head(encoder, known)
        novel, foreign = (Fitted(score, score.fit(known)) for score in (settings.novel, settings.foreign))
        run = FittedScores(known, novel, foreign, Fitted(names, names.fit(known)) if names else None)
        irrelevant = fit_irrelevant(known, examples.irrelevant, settings.accept) if len(examples.irrelevant) else None
    walk = PoolFit.of(run.known, pool.features, pool.table.group.tolist()) if pool else None
    rule, images = fit_rule(run, settings, irrelevant, walk)

    outcomes, estimate = pd.DataFrame(), Estimate()
    if examples and not run.validation and _has_discriminant_head(run.known):
        rule = replace(rule, temperature=temperature_in_folds(run.known))
        outcomes = known_outcomes(run.known, images, settings.accept)
        estimate = _estimate(run.known, examples.labelled, info, images, outcomes, walk)
    if pool:
        estimate = replace(estimate, pool=pool_figures(pool, walk, rule, encoder.outputs_of(pool)))
    warnings = [
        shortage(len(images.judged), settings.accept, settings.uses_folds),
        *_class_warnings(estimate),
        pool_warning(estimate.pool),
    ]
    info = info.model_copy(update={"warnings": [*filter(None, warnings), *(irrelevant.warnings if irrelevant else [])]})
    for warning in info.warnings:
        log.warning("%s", warning)
    return Detector(replace(encoder, probe=rule.probe()), rule, info, examples, estimate, pool=pool), outcomes


def fit_data(encoder: Encoder, examples: ImageSet, info: DetectorInfo) -> FitData:
    """Prepare the labelled examples for fitting, with the pictures of one object in one fold."""
    examples, trunk = examples.labelled, trunk_of(encoder.network)
    if len(examples.classes) < 2:
        raise InputError(
            f"The labels name {counted(len(examples.classes), 'class', 'classes')}, and a detector needs two."
        )
    options: dict[str, Any] = {"levels": info.levels, "shrinkage": encoder.model.shrinkage}
    if isinstance(trunk, SideBySide):
        options |= {"is_balanced": True, "parts": trunk.parts}
    known = FitData.of(
        examples.features, examples.labels, examples.classes, text_tower=partial(TextTower.of, trunk), **options
    )
    objects, grouped = find_objects(known, examples.table)
    is_learnt = None
    if encoder.learnt_from:
        is_learnt = torch.isin(objects, objects[examples.table.hash.isin(encoder.learnt_from).tolist()])
    is_picked = (
        None if are_mostly_chosen(examples) else torch.tensor(np.isin(examples.column("added"), [PICKED, ALIKE]))
    )
    return known.with_folds(objects=objects, grouped=grouped, is_learnt=is_learnt, is_picked=is_picked)


def are_mostly_chosen(examples: ImageSet) -> bool:
    """Tell whether too few were labelled as they came for the chosen ones to stay out of the thresholds."""
    is_fair = ~np.isin(examples.column("added"), [PICKED, ALIKE])
    return is_fair.sum() < min(_FEWEST_FAIR, len(examples) / 2)


def _has_discriminant_head(known: FitData) -> bool:
    """Tell whether the head is the discriminant. The estimate is of that head, and would not hold for another."""
    if not known.head:
        return False
    weights = [head["weight"].flatten() for head in (known.head, discriminant_head(known))]
    return bool(torch.cosine_similarity(weights[0], weights[1], dim=0, eps=1e-30) > 0.9999)


def _with_head(encoder: Encoder, known: FitData) -> Encoder:
    trunk = trunk_of(encoder.network)
    assert trunk
    with seeded(0):
        network = Classifier(trunk, len(known.classes))
    network.classes = known.classes
    network.head.standardise.mean.copy_(known.moments.mean)
    network.head.assign(known.head)
    network.head.to(trunk.device)
    return replace(encoder, network=network.eval(), model=encoder.model.model_copy(update={"head": HeadSettings()}))


def _estimate(
    known: FitData,
    examples: ImageSet,
    info: DetectorInfo,
    images: CalibrationImages,
    outcomes: pd.DataFrame,
    walk: PoolFit | None,
) -> Estimate:
    settings = info.settings
    is_usual = images.comparable <= images.comparable.quantile(settings.accept)
    reader = TrialReader(known, settings, images.size_offsets, float((images.is_irrelevant & is_usual).double().mean()))
    is_tuned, in_pool = known.folds.is_learnt is not None, None
    if walk and images.crowding is not None:
        in_pool = None if is_tuned else caught_in_pool(walk, reader, examples)
        # A class that the pool lacks may gain nothing from it, and still meets the threshold that the pool has raised.
        is_crowded = ~is_usual & (images.comparable - images.crowding <= images.comparable.quantile(settings.accept))
        reader = replace(
            reader, rejected_otherwise=float((is_crowded | (images.is_irrelevant & is_usual)).double().mean())
        )
    hidden = _hidden_while_tuning(info, reader) if is_tuned else hidden_figures(reader, examples)
    estimate = replace(
        estimate_of(known, outcomes, hidden, settings.accept),
        doubtful=doubtful_labels(known, examples),
        caught_in_pool=in_pool,
    )
    if are_mostly_chosen(examples):
        return replace(estimate, basis="chosen")
    return with_domains(estimate, reader, examples.domains)


def _hidden_while_tuning(info: DetectorInfo, reader: TrialReader) -> Unknowns:
    """A tuned backbone knows every class, so its figures for unknowns date from when the tuning still lacked some."""
    stored = (info.adaptation or {}).get("hidden", {})
    hidden, accept = Unknowns.from_json(stored), info.settings.accept + reader.rejected_otherwise
    if not stored or stored["accept"] == accept:
        return hidden
    return replace(hidden, caught=Figure(float(np.interp(accept, *np.array(hidden.curve).T))))


def _class_warnings(estimate: Estimate) -> list[str]:
    warnings, least = [], estimate.accept - _POORLY_ACCEPTED
    if few := [row.name for row in estimate.classes if row.objects < FEW_OBJECTS]:
        warnings.append(
            f"{counted(len(few), 'class has', 'classes have')} fewer than {FEW_OBJECTS} different objects, too few to "
            f"check how many new pictures are accepted: {listed(few, 20)}. Add pictures of them."
        )
    checked = (row for row in estimate.classes if min(row.objects, row.judged) >= FEW_OBJECTS)
    if poor := [row.name for row in checked if (row.accepted or 0) < least - 1e-9]:
        warnings.append(
            f"Under {least:.0%} of the pictures of {listed(poor, 20)} are accepted. "
            "Check their labels, or add pictures of them."
        )
    return warnings
