"""The estimate for pictures from another day, site or camera. Those that share one are more alike than fresh ones."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from finegrain.detector.fitting.estimate import FIGURES, Figures, TrialReader, auroc, figures_of, over_classes
from finegrain.detector.fitting.hidden_classes import Trial, turns_of
from finegrain.detector.fitting.out_of_fold import CALIBRATION_IMAGES, Judged, judge
from finegrain.scores.fit_data import FOLDS

_ENOUGH = 30
_CLEARLY = 0.03


def with_units(estimate: Figures, reader: TrialReader, units: Mapping[str, NDArray[np.object_]]) -> Figures:
    """With the figures across each kind of unit. The lowest lead if they are clearly lower, and the others stay."""
    across = [found | {"unit": name} for name, values in units.items() if (found := _across(reader, values))]
    estimate = estimate | {"across": across, "holds_across": None}
    if not (lower := [found for found in across if found["is_clearly_lower"]]):
        return estimate
    lowest, names = min(lower, key=lambda found: found["recognised"]), (*FIGURES, "recognised", "intervals")
    leading = {name: lowest[name] for name in names if name in lowest}
    leading["intervals"] = estimate["intervals"] | lowest["intervals"]
    return estimate | leading | {"holds_across": lowest["unit"], "alike": {name: estimate[name] for name in names}}


def _across(reader: TrialReader, values: NDArray[np.object_]) -> Figures:
    numbers, names = pd.factorize(pd.Series(values).mask(values == ""))
    if len(names) < 2:
        return {}
    folds = torch.tensor(np.where(numbers < 0, -1, numbers % FOLDS))
    table = _table(reader, folds, hides=False)
    if table.elsewhere.sum() < _ENOUGH or (~table.elsewhere).sum() < _ENOUGH:
        return {}
    table["right"] = table.label == table.nearest
    table["recognised"] = table.right & table.accepted
    away = table[table.elsewhere]
    estimates = {
        "accuracy": over_classes(lambda part: part.right.mean(), away),
        "accepted": over_classes(lambda part: part.accepted.mean(), away),
        "recognised": over_classes(lambda part: part.recognised.mean(), away),
    }
    with_hidden = _table(reader, folds, hides=True).query("elsewhere")
    if with_hidden.hidden.nunique() == 2:
        estimates["caught"] = over_classes(lambda part: 1 - part.accepted[part.hidden].mean(), with_hidden)
        estimates["auroc"] = over_classes(auroc, with_hidden)
    shared = table[table.label.isin(away.label)]
    loss = over_classes(lambda p: p.recognised[~p.elsewhere].mean() - p.recognised[p.elsewhere].mean(), shared)
    noise = np.sqrt(sum(part.var() / len(part) for _, part in shared.recognised.groupby(shared.elsewhere)))
    is_lower = loss.value > max(_CLEARLY, 2 * noise) and (loss.p_value() < 0.1 or loss.value > 4 * noise)
    return figures_of(estimates) | {"units": len(names), "is_clearly_lower": bool(is_lower)}


def _table(reader: TrialReader, folds: torch.Tensor, hides: bool) -> pd.DataFrame:
    """Each turn leaves out some units, and a fold of the other images, which sets the threshold as `fit` does.

    Both are scored by one fit, so what they differ by comes from the unit, and not from having fewer examples.
    """
    known, wanted = reader.known, reader.known.sample(CALIBRATION_IMAGES) & reader.known.fresh
    usual, away, is_hidden_away = [], [], []
    for turn, hidden in enumerate(turns_of(known, known.classes, FOLDS)):
        is_hidden = hidden if hides else torch.zeros_like(hidden)
        is_away, is_in_fold = folds == turn % (int(folds.max()) + 1), known.folds % FOLDS == turn
        rest = known.without(is_away | is_in_fold | is_hidden)
        is_judged = wanted & torch.where(
            is_hidden, is_away, (is_away | is_in_fold) & (rest.object_counts[known.labels] > 0)
        )
        if rest.object_counts.count_nonzero() > 1 and is_judged.any():
            judged = judge(reader.settings.novel, rest, is_judged.nonzero()[:, 0])
            usual.append(judged[~is_away[judged.rows]])
            away.append(judged[is_away[judged.rows]])
            is_hidden_away += is_hidden[away[-1].rows].tolist()
    table = reader.table(Trial(Judged.join(usual), Judged.join(away)))
    accepted = table.comparable <= reader.limit(table) if (~table.hidden).any() else False
    is_hidden_row = np.array([False] * int((~table.hidden).sum()) + is_hidden_away, dtype=bool)
    return table.assign(accepted=accepted, elsewhere=table.hidden, hidden=is_hidden_row)
