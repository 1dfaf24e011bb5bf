"""The walk as a score for studies."""

import torch
from torch import Tensor

from finegrain._util.tensors import prefixed, under
from finegrain.models.outputs import Outputs
from finegrain.scores.base import Fitted, State
from finegrain.scores.fit_data import FitData
from finegrain.scores.gaussian import RelativeDiscriminant
from finegrain.scores.pool.fit import PoolFit
from finegrain.scores.pool.walk import Crowding

_SPREAD_IMAGES = 2000


class Walk(RelativeDiscriminant):
    """Adds how scarce labels are among the unlabelled pictures nearby, as `fit --unlabelled` does."""

    name: str = "walk"

    reads = ("features", "unlabelled")

    def fit(self, known: FitData) -> State:
        assert known.unlabelled is not None
        plain, walk = RelativeDiscriminant(shrinkage=self.shrinkage), PoolFit.of(known, known.unlabelled)
        if not walk or not walk.is_usable:
            return plain.fit(known)
        folds = known.in_folds(limit=_SPREAD_IMAGES)
        spread = torch.cat([Fitted(plain, plain.fit(rest))(rest.outputs.rows(rows)) for rest, rows in folds]).std()
        return plain.fit(known) | prefixed("pool", walk.crowding(spread).tensors())

    def compute(self, outputs: Outputs, state: State) -> Tensor:
        distances, pool = super().compute(outputs, state), under("pool", state)
        return distances + Crowding.load(pool).compute(outputs.features) if pool else distances
