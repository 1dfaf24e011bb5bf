"""Comparing candidates on the same classes, and telling a gain from noise."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import t

from finegrain.data.lineage import Lineage
from finegrain.scores.base import Score
from finegrain.scores.fit_data import FitData

_WIDEST_TIE = 0.01
"""Few classes make much noise, and that must not excuse a real loss."""

HideInTurn = Callable[[FitData, Score, Sequence[Lineage]], pd.DataFrame]
"""Hides these classes in turn. Gives each image's `label`, `nearest` class and `novel` score, and `hidden`."""


@dataclass(frozen=True)
class Result:
    step: str
    name: str
    candidate: Any
    cost: float
    by_class: pd.DataFrame
    """Each class's `accuracy` while known, and its `auroc` while hidden. Either may be missing."""

    @property
    def merits(self) -> pd.Series:
        return self.by_class.mean(axis=1).dropna()

    @property
    def merit(self) -> float:
        return float(self.merits.mean()) if len(self.merits) else 0.0

    def ties_with(self, better: "Result") -> bool:
        """Within one standard error of the difference, over classes."""
        noise = (better.merits - self.merits).sem()
        return better.merit - self.merit <= np.fmin(noise, _WIDEST_TIE)

    def clearly_beats(self, other: "Result") -> bool:
        """Tell whether it would gain on other classes too: by Student's t over these, at the 2.5% level."""
        gains = (self.merits - other.merits).dropna()
        return len(gains) > 1 and gains.mean() > t.ppf(0.975, len(gains) - 1) * gains.sem()

    def is_clearly_worse(self, other: "Result") -> bool:
        """A candidate that is just as good fails to tie about one time in six."""
        return other.merit - self.merit > _WIDEST_TIE

    def row(self, won: bool) -> dict[str, Any]:
        means = {name: None if np.isnan(mean) else mean for name, mean in self.by_class.mean().items()}
        return {"step": self.step, "candidate": self.name, **means, "cost": self.cost, "won": won}


def by_class(trial: pd.DataFrame, labels: Sequence[int]) -> pd.DataFrame:
    """Of these classes alone. The others only stand beside them in the fits."""
    trial = trial[trial.label.isin(labels) | ~trial.hidden]
    known, hidden = trial[~trial.hidden], trial[trial.hidden]
    counted = known[known.label.isin(labels)]
    usual = np.sort((counted if len(labels) > 2 else known).novel.to_numpy())
    ranks = (usual.searchsorted(hidden.novel, "left") + usual.searchsorted(hidden.novel, "right")) / 2
    return pd.DataFrame(
        {
            "accuracy": (counted.label == counted.nearest).groupby(counted.label).mean(),
            "auroc": pd.Series(ranks / max(1, len(usual)), hidden.index).groupby(hidden.label).mean(),
        }
    ).reindex(labels)


def best_of(results: Sequence[Result]) -> Result:
    return max(results, key=lambda result: result.merit)


def usual_unless_beaten(results: Sequence[Result]) -> Result:
    """The first is the usual one. On a few classes, one of several rivals will nearly always lead it by chance."""
    usual, *rivals = results
    return best_of([usual, *(rival for rival in rivals if rival.clearly_beats(usual))])


def cheapest_of_best(results: Sequence[Result]) -> Result:
    """Of those that tie with the best; and of equally cheap ones, the better."""
    best = best_of(results)
    return min((result for result in results if result.ties_with(best)), key=lambda r: (round(r.cost, 4), -r.merit))
