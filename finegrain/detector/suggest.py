"""Which pictures to label next: those between two classes, and some that may be of new ones."""

import numpy as np
import torch
from numpy.typing import NDArray

from finegrain._util.errors import InputError
from finegrain.detector.detector import Detector
from finegrain.detector.discovery.batch import likeness_space
from finegrain.detector.objects import find_same
from finegrain.detector.predictions import Predictions
from finegrain.scores.pool.space import spread_sample
from finegrain.scores.pool.walk import Space

_CANDIDATES = 4
"""Each suggestion stands for so many doubtful pictures, so that they are not all alike."""
_LEAST_NOVEL, _MOST_NOVEL = 0.08, 0.5


def suggested(detector: Detector, found: Predictions, count: int, space: Space | None = None) -> NDArray[np.intp]:
    """Choose positions in `found`. Pictures that are broken, foreign or labelled already come last or never."""
    if isinstance(count, bool) or not isinstance(count, int | np.integer) or count < 1:
        raise InputError(f"count is {count}. Ask for a whole number of pictures, such as 100.")
    usable, features = np.flatnonzero(found.images.is_usable), found.outputs.features
    table, is_open = found.table.iloc[usable], np.ones(len(usable), dtype=bool)
    if detector.examples:
        is_open[find_same(features, detector.examples.features)[:, 0]] = False
    if not is_open.any():
        return usable[:0]
    p_values, is_foreign = table.p_value.to_numpy(float), (table.verdict == "foreign").to_numpy()
    points = (space or likeness_space(detector, features, p_values)).points(features)
    best = found.probabilities(2)[0].numpy()
    margins = best[:, 0] - best[:, 1] + is_foreign
    excess = (table.verdict != "known").mean() - (1 - detector.info.settings.accept)

    def spread(doubts: NDArray[np.float64], wanted: int) -> list[int]:
        candidates = np.flatnonzero(is_open)[np.argsort(doubts[is_open], kind="stable")][: _CANDIDATES * wanted]
        if not len(candidates):
            return []
        chosen = candidates[spread_sample(points[torch.tensor(candidates)], wanted).numpy()]
        chosen = np.array(list(dict.fromkeys([*chosen, *candidates]))[:wanted])
        is_open[chosen] = False
        return chosen.tolist()

    novel = spread(np.where(is_foreign, 0, p_values), round(count * np.clip(3 * excess, _LEAST_NOVEL, _MOST_NOVEL)))
    close = spread(margins, count - len(novel))
    # Both kinds alternate, so that a person who stops early has some of each.
    turns = np.concatenate([np.arange(len(kind)) / max(1, len(kind)) for kind in (close, novel)])
    return usable[np.array([*close, *novel], dtype=np.intp)[turns.argsort(kind="stable")]]
