"""Training methods, one per file."""

from typing import Annotated

from pydantic import BeforeValidator, SerializeAsAny

from finegrain._util.config import Registry
from finegrain.methods.ascood import ASCOOD
from finegrain.methods.base import Baseline, Method
from finegrain.methods.distance_aware import DUQ, SNGP
from finegrain.methods.ensembles.deep import DeepEnsemble
from finegrain.methods.ensembles.diversified import A2D, HDR, DivDis
from finegrain.methods.ensembles.mc_dropout import MonteCarloDropout
from finegrain.methods.mcd import MCD
from finegrain.methods.mixoe import MixOE
from finegrain.methods.oe import OutlierExposure
from finegrain.methods.split_ensemble.method import SplitEnsemble
from finegrain.methods.ternary_mixoe import TernaryMixOE
from finegrain.methods.udg import UDG

METHODS = Registry[Method](
    "method",
    "name",
    Baseline,
    OutlierExposure,
    MixOE,
    TernaryMixOE,
    MCD,
    UDG,
    ASCOOD,
    SplitEnsemble,
    DeepEnsemble,
    HDR,
    A2D,
    DivDis,
    MonteCarloDropout,
    SNGP,
    DUQ,
)

AnyMethod = Annotated[SerializeAsAny[Method], BeforeValidator(METHODS.parse)]


def register_method(method: type[Method]) -> type[Method]:
    """A class decorator that lets recipes use a `Method` by its name."""
    return METHODS.register(method)
