"""Whether a batch looks strange because all of it has moved, as at a new site, and not because of new classes."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from torch import Tensor

from finegrain.data.imageset import ImageSet
from finegrain.detector.detector import Detector
from finegrain.detector.discovery.drift import common_shift
from finegrain.detector.predictions import Predictions
from finegrain.detector.rule import nearest_classes
from finegrain.scores.fit_data import FitData

_SAMPLE = 2500
_EXPLAINED = 0.25
"""Of what the batch's mean p-value lacks of one half."""
_LARGE = 0.15
"""A squared distance, where that of a picture from its class's mean is 1."""


def known_chances(verdicts: pd.DataFrame) -> NDArray[np.float64]:
    """The p-values. A relative score can be low on a picture that is far from everything, so foreign ones get 0."""
    return np.where(verdicts.verdict == "foreign", 0, verdicts.p_value.to_numpy(np.float64))


def shift_of(detector: Detector, features: Tensor, nearest: Tensor, known: FitData) -> Tensor | None:
    """A large move brings all pictures nearest to a few classes. Centred on the examples, they may find their own."""
    if (shift := common_shift(features, nearest, known)) is not None or not _judges_features(detector):
        return shift
    some = _sample(features)
    centred = _judged(detector, some - some.mean(dim=0) + known.moments.mean)
    shift = common_shift(some, nearest_classes(centred.outputs), known)
    return shift if shift is not None and explains_drift(detector, features, shift, known) else None


def explains_drift(detector: Detector, features: Tensor, shift: Tensor, known: FitData) -> bool:
    """Other patients or days move a batch a little and do no harm. If it then drifts, new classes are the cause."""
    if not _judges_features(detector):
        return True
    some = _sample(features)
    given, moved_back = (_judged(detector, rows).table for rows in (some, some - shift))
    before, after = known_chances(given).mean(), known_chances(moved_back).mean()
    is_large = (shift * known.spread_scale).square().sum() > _LARGE and (moved_back.verdict == "known").mean() > 0.5
    return bool(is_large or after - before > _EXPLAINED * (0.5 - before))


def _judges_features(detector: Detector) -> bool:
    return detector.encoder.takes_features


def _sample(features: Tensor) -> Tensor:
    return features[np.random.default_rng(0).permutation(len(features))[:_SAMPLE]]


def _judged(detector: Detector, features: Tensor) -> Predictions:
    return detector.judge(ImageSet.of_features(features.float()))
