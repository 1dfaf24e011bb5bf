"""A run's detector: which images calibrate it, and its rule."""

import pandas as pd
import torch

from finegrain.detector.calibration import ancestor_doubts, distance_of_relatives, thresholds
from finegrain.detector.rule import Rule, Test
from finegrain.detector.settings import DetectorSettings
from finegrain.evaluation.scorer import Scorer
from finegrain.scores.hierarchical import node_numbers
from finegrain.sources.base import Record
from finegrain.splits.manifest import Split
from finegrain.splits.partitions import draw_share


def calibration_share(split: Split, settings: DetectorSettings, model_chose: bool) -> float | None:
    """The share of the validation images that must choose nothing. None if they need no dividing."""
    return settings.calibration if (model_chose or settings.fits_on_val) and not split.is_multi_label else None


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


def fit_rule(scorer: Scorer, settings: DetectorSettings, calibrates: pd.Series) -> Rule:
    novel, foreign = scorer.fit(settings.novel), scorer.fit(settings.foreign)
    novel_scores, foreign_scores = (torch.tensor(scorer.values(f, calibrates)).sort().values for f in (novel, foreign))
    novel_threshold, foreign_threshold = thresholds(novel_scores, foreign_scores, settings.accept)
    foreign_threshold = foreign_threshold.maximum(distance_of_relatives(foreign.score, scorer.known))
    labels = torch.tensor(scorer.split.labels())[calibrates.tolist()]
    doubts = ancestor_doubts(
        scorer.outputs(calibrates).logits.double(), labels, node_numbers(scorer.split.classes), settings.sure
    )
    return Rule(
        scorer.split.classes,
        Test(novel, novel_threshold, novel_scores),
        Test(foreign, foreign_threshold, foreign_scores),
        doubts,
    )
