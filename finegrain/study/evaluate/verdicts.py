"""A run's detector: which images calibrate it, and its rule."""

from collections.abc import Callable, Iterator, Sequence

import pandas as pd
import torch

from finegrain.data.sources.base import Record
from finegrain.detector.calibrate import FittedScores
from finegrain.detector.folds import HeldOut, Judged, refusal_of_folds
from finegrain.detector.info import DetectorSettings
from finegrain.detector.rule import nearest_classes
from finegrain.scores.base import Score
from finegrain.scores.class_names import catalogue_score
from finegrain.study.evaluate.scorer import Scorer
from finegrain.study.results.run import Run, has_cautious_thresholds
from finegrain.study.splits.manifest import Split
from finegrain.study.splits.partitions import draw_share
from finegrain.training.settings import TrainSettings


def calibration_share(split: Split, settings: DetectorSettings, model_chose: bool) -> float | None:
    """The share of the validation images that must choose nothing. None if they need no dividing."""
    is_divided = (model_chose or settings.fits_on_val) and not (split.is_multi_label or settings.uses_folds)
    return settings.calibration if is_divided else None


def validation_roles(split: Split, share: float | None) -> tuple[pd.Series, pd.Series]:
    """The manifest rows that may choose, and those that calibrate. With no `share`, all do both."""
    manifest, is_val = split.manifest, split.manifest.set == "val"
    if share is None:
        return is_val, is_val
    val = manifest[is_val]
    # With a lone image per class, a draw within each class would leave nothing to calibrate on.
    for lineages in (val.lineage, [()] * len(val)):
        records = [
            Record(key, "", name, group=group) for key, name, group in zip(val.id, lineages, val.group, strict=True)
        ]
        drawn = draw_share(records, share, split.hierarchy.seed, "calibration")
        if len(drawn) >= share * len(val) / 2:
            break
    calibrates = is_val & manifest.id.isin(drawn)
    return is_val & ~calibrates, calibrates


def calibration_images(split: Split, settings: DetectorSettings, calibrates: pd.Series) -> int:
    return int((split.manifest.set == "train").sum() if settings.uses_folds else calibrates.sum())


def run_scores(
    scorer: Scorer, settings: DetectorSettings, calibrates: pd.Series, others: Sequence[Score], run: Run
) -> FittedScores:
    """A catalogue among the run's `others` scores lets the detector suggest names."""
    known, novel, foreign = scorer.known, scorer.fit(settings.novel), scorer.fit(settings.foreign)
    validation, names = None, catalogue_score([novel.score, *others])
    if not settings.uses_folds:
        outputs, rows = scorer.outputs(calibrates), torch.tensor(calibrates.to_numpy().nonzero()[0])
        novelty, distances = (torch.tensor(scorer.values(fitted, calibrates)) for fitted in (novel, foreign))
        judged = Judged.of(rows, novelty, nearest_classes(outputs))
        validation = HeldOut(novel, outputs, scorer.labels[rows], scorer.groups[rows], judged, distances)
    return FittedScores(
        known, novel, foreign, scorer.fit(names) if names else None, validation, has_cautious_thresholds(run.info)
    )


def detector_faults(
    settings: DetectorSettings, is_tuned: bool, train: TrainSettings, at: Callable[[str], str]
) -> Iterator[str]:
    """`is_tuned`: whether the backbone has learnt from the training labels, in this run or in its init."""
    if settings.uses_folds and is_tuned:
        yield (
            f"{at('thresholds')}: out-of-fold thresholds and `precision` need model.freeze: all, here and in any "
            "init, as a tuned backbone has seen every fold. Set detector.thresholds to validation."
        )
    elif settings.uses_folds and (reason := refusal_of_folds(settings.novel, train.optimizer == "lda")):
        yield f"{at('novel')}: {reason}. Choose a feature distance, or set detector.thresholds to validation."
