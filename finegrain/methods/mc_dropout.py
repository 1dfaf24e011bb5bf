from typing import Annotated

from pydantic import Field

from finegrain.methods.baseline import Baseline
from finegrain.models.blueprint import Blueprint
from finegrain.models.ensembles import DropoutClassifier


class MonteCarloDropout(Baseline):
    """Train with dropout, and predict from several passes with it on.

    Gal and Ghahramani, 2016, arXiv:1506.02142.
    """

    name: str = "mc_dropout"
    rate: Annotated[float, Field(ge=0, lt=1)] = 0.1
    passes: Annotated[int, Field(ge=2)] = 10

    default_scores = ("msp", "entropy", "mutual_information")
    heads = ("linear",)
    is_convex_on_features = False

    def build(self, blueprint: Blueprint) -> DropoutClassifier:
        return DropoutClassifier(blueprint.classifier(), self.rate, self.passes)
