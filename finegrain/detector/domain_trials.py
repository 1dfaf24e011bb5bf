"""The figures for pictures from another day, site or camera. Those that share one are more alike than new ones."""

from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from finegrain.detector.estimate import Across, Estimate, Figures
from finegrain.detector.folds import CALIBRATION_IMAGES, Judged, judge
from finegrain.detector.hidden_classes import Trial, turns_of
from finegrain.detector.trials import TrialReader, auroc_of, caught_of, shares_of
from finegrain.measures import intervals
from finegrain.measures.ranges import Figure, new_class_count
from finegrain.scores.folds import FOLDS

_ENOUGH = 30
_CLEARLY = 0.03
_UNITS_FOR_RANGE = 4


def with_domains(estimate: Estimate, reader: TrialReader, domains: pd.DataFrame) -> Estimate:
    """Add the figures across each kind of domain. The lowest lead if they are clearly lower."""
    across = [found for name in domains if (found := _across(reader, name, domains[name].to_numpy(object)))]
    if not (lower := [found for found in across if found.is_clearly_lower]):
        return replace(estimate, across=across)
    lowest, alike = min(lower, key=lambda found: found.figures()["recognised"].value), Figures(**estimate.figures())
    return replace(estimate, **lowest.figures(), across=across, holds_across=lowest.unit, alike=alike)


def _across(reader: TrialReader, unit: str, values: NDArray[np.object_]) -> Across | None:
    numbers, names = pd.factorize(pd.Series(values).mask(values == ""))
    if len(names) < 2:
        return None
    folds = torch.tensor(np.where(numbers < 0, -1, numbers % FOLDS))
    table = _table(reader, folds, hides=False)
    if table.elsewhere.sum() < _ENOUGH or (~table.elsewhere).sum() < _ENOUGH:
        return None
    table["right"] = table.label == table.nearest
    table["recognised"] = table.right & table.accepted
    away = table[table.elsewhere]
    estimates = shares_of(away, pd.Series(numbers[away.row]))
    with_hidden = _table(reader, folds, hides=True).query("elsewhere")
    if with_hidden.hidden.nunique() == 2:
        count = new_class_count(len(reader.known.classes))
        estimates["caught"] = caught_of(with_hidden, float(with_hidden.limit.iloc[0]), count)
        estimates["auroc"] = auroc_of(with_hidden, count)
    if len(names) < _UNITS_FOR_RANGE:
        estimates = {name: Figure(figure.value) for name, figure in estimates.items()}
    shared = table[table.label.isin(away.label)]
    loss = _loss_elsewhere(shared)
    noise = np.sqrt(sum(part.var() / len(part) for _, part in shared.recognised.groupby(shared.elsewhere)))
    is_lower = loss.value > max(_CLEARLY, 2 * noise) and (loss.p_value() < 0.1 or loss.value > 4 * noise)
    return Across(**estimates, unit=unit, units=len(names), is_clearly_lower=bool(is_lower))


def _loss_elsewhere(table: pd.DataFrame) -> intervals.Estimate:
    """How many fewer are recognised in another unit, with the jackknife over classes."""

    def loss(part: pd.DataFrame) -> float:
        return part.recognised[~part.elsewhere].mean() - part.recognised[part.elsewhere].mean()

    blocks = table.label % intervals.IMAGE_BLOCKS
    left_out = np.array([loss(table[blocks != block]) for block in blocks.unique()])
    return intervals.Estimate(float(loss(table)), (left_out[np.isfinite(left_out)],), len(table))


def _table(reader: TrialReader, folds: torch.Tensor, hides: bool) -> pd.DataFrame:
    """Each turn leaves out some units, and a fold of the other images, which sets the threshold as `fit` does.

    Both are scored by one fit, so what they differ by comes from the unit, and not from having fewer examples.
    """
    known, wanted = reader.known, reader.known.folds.sample(CALIBRATION_IMAGES) & reader.known.folds.fresh
    usual, away, is_hidden_away = [], [], []
    for turn, hidden in enumerate(turns_of(known, known.classes, FOLDS)):
        is_hidden = hidden if hides else torch.zeros_like(hidden)
        is_away, is_in_fold = folds == turn % (int(folds.max()) + 1), known.folds.halves % FOLDS == turn
        rest = known.without(is_away | is_in_fold | is_hidden)
        is_judged = wanted & torch.where(
            is_hidden, is_away, (is_away | is_in_fold) & (rest.folds.object_counts[known.labels] > 0)
        )
        if rest.folds.object_counts.count_nonzero() > 1 and is_judged.any():
            judged = judge(reader.settings.novel, rest, is_judged.nonzero()[:, 0])
            usual.append(judged[~is_away[judged.rows]])
            away.append(judged[is_away[judged.rows]])
            is_hidden_away += is_hidden[away[-1].rows].tolist()
    table = reader.table(Trial(Judged.join(usual), Judged.join(away)))
    limit = reader.limit(table) if (~table.hidden).any() else -np.inf
    is_hidden_row = np.array([False] * int((~table.hidden).sum()) + is_hidden_away, dtype=bool)
    return table.assign(accepted=table.comparable <= limit, limit=limit, elsewhere=table.hidden, hidden=is_hidden_row)
