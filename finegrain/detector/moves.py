"""Whether a batch looks strange because all of it has moved, as at a new site, and not because of new classes."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from torch import Tensor

from finegrain.detector.embedder import EmbeddedBatch
from finegrain.detector.rule.rule import nearest_classes
from finegrain.detector.storage.bundle import Bundle
from finegrain.detector.verdicts import picture_verdicts
from finegrain.discovery.drift import common_shift
from finegrain.scores.base import ModelScore
from finegrain.scores.fit_data import FitData

_SAMPLE = 2500
_EXPLAINED = 0.25
"""Of what the batch's mean p-value lacks of one half."""
_LARGE = 0.15
"""A squared distance, where that of a picture from its class's mean is 1."""


def known_chances(verdicts: pd.DataFrame) -> NDArray[np.float64]:
    """The p-values. A relative score can be low on a picture that is far from everything, so foreign ones get 0."""
    return np.where(verdicts.verdict == "foreign", 0, verdicts.p_value.to_numpy(np.float64))


def shift_of(bundle: Bundle, features: Tensor, nearest: Tensor, known: FitData) -> Tensor | None:
    """A large move brings all pictures nearest to a few classes. Centred on the examples, they may find their own."""
    if (shift := common_shift(features, nearest, known)) is not None or not _judges_features(bundle):
        return shift
    some = _sample(features)
    centred = _embedded(bundle, some - some.mean(dim=0) + known.moments.mean)
    shift = common_shift(some, nearest_classes(centred.outputs), known)
    return shift if shift is not None and explains_drift(bundle, features, shift, known) else None


def explains_drift(bundle: Bundle, features: Tensor, shift: Tensor, known: FitData) -> bool:
    """Other patients or days move a batch a little and do no harm. If it then drifts, new classes are the cause."""
    if not _judges_features(bundle):
        return True
    some = _sample(features)
    given, moved_back = (picture_verdicts(bundle.rule, _embedded(bundle, rows)) for rows in (some, some - shift))
    before, after = known_chances(given).mean(), known_chances(moved_back).mean()
    is_large = (shift * known.spread_scale).square().sum() > _LARGE and (moved_back.verdict == "known").mean() > 0.5
    return bool(is_large or after - before > _EXPLAINED * (0.5 - before))


def _judges_features(bundle: Bundle) -> bool:
    return not isinstance(bundle.rule.novel.score, ModelScore)


def _sample(features: Tensor) -> Tensor:
    return features[np.random.default_rng(0).permutation(len(features))[:_SAMPLE]]


def _embedded(bundle: Bundle, features: Tensor) -> EmbeddedBatch:
    return bundle.embedder.embed(features.float().numpy(), bundle.rule.novel, "This detector")
