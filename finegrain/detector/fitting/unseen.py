"""Choosing the fifth of the objects that a tuning never sees, and that alone sets its thresholds."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from finegrain.detector.fitting.out_of_fold import CALIBRATION_IMAGES, judge_in_folds
from finegrain.scores.base import Score
from finegrain.scores.fit_data import FitData

_PARTS, _TRIES = 5, 100
_TAILS = np.array([1, 0.5, 0.2, 0.1, 0.05])


def unseen_fifth(frozen: FitData, score: Score) -> Tensor:
    """Of many random fifths, the one with its fair share of the pictures that the frozen backbone finds unusual.

    A few cases or bursts may hold most of those, and a fifth that had none of them would set too low a threshold.
    """
    judged = judge_in_folds(score, frozen, _PARTS, CALIBRATION_IMAGES)
    from_top = pd.Series(judged.novel.numpy()).rank(ascending=False, pct=True).to_numpy()
    is_in_tail = from_top[:, None] <= _TAILS
    fair = is_in_tail.sum(axis=0) / _PARTS

    def unfairness(is_unseen: Tensor) -> float:
        counts = is_in_tail[is_unseen[judged.rows].numpy()].sum(axis=0)
        return float(((counts - fair) ** 2 / fair.clip(1)).sum())

    return min((random_fifth(frozen, seed) for seed in range(_TRIES)), key=unfairness)


def random_fifth(known: FitData, seed: int) -> Tensor:
    """About a fifth of each class's objects. Every class keeps one to learn from."""
    objects, firsts = np.unique(known.objects.numpy(), return_index=True)
    order = np.lexsort((np.random.default_rng(seed).random(len(objects)), known.labels.numpy()[firsts]))
    is_unseen = torch.isin(known.objects, torch.tensor(objects[order[seed % _PARTS :: _PARTS]]))
    for label in (known.without(is_unseen).object_counts == 0).nonzero()[:, 0]:
        is_unseen &= known.objects != known.objects[known.labels == label][0]
    return is_unseen
