"""OOD scores, one family per file."""

from typing import Annotated

from pydantic import BeforeValidator, SerializeAsAny

from finegrain._util.config import Registry
from finegrain._util.errors import InputError
from finegrain.data.lineage import LABEL_COLUMNS
from finegrain.scores import (
    class_names,
    combined,
    distance_aware,
    gaussian,
    geometry,
    hierarchical,
    members,
    neighbours,
    odin,
    shaping,
    softmax,
)
from finegrain.scores.base import Score
from finegrain.scores.curvature import scores as curvature
from finegrain.scores.pool.score import Walk

SCORES = Registry[Score](
    "score",
    "name",
    softmax.MaxSoftmax,
    softmax.Temperature,
    softmax.MaxLogit,
    softmax.Energy,
    softmax.Entropy,
    softmax.GeneralisedEntropy,
    odin.Odin,
    gaussian.Mahalanobis,
    gaussian.RelativeMahalanobis,
    gaussian.MahalanobisPlusPlus,
    gaussian.Discriminant,
    gaussian.RelativeDiscriminant,
    gaussian.AngularDiscriminant,
    Walk,
    class_names.ClassNames,
    combined.Combined,
    neighbours.NearestNeighbour,
    neighbours.NNGuide,
    geometry.VirtualLogit,
    geometry.BoundaryDistance,
    shaping.ReAct,
    shaping.Ash,
    shaping.Scale,
    hierarchical.PathProbability,
    members.SubtaskConfidence,
    members.MutualInformation,
    members.LogitVariance,
    members.PredictiveDiversity,
    members.Discrepancy,
    distance_aware.DempsterShafer,
    distance_aware.GaussianProcessVariance,
    distance_aware.KernelDistance,
    curvature.SketchedLanczos,
    curvature.LocalEnsemble,
    curvature.DiagonalLaplace,
)

AnyScore = Annotated[SerializeAsAny[Score], BeforeValidator(SCORES.parse)]


def register_score(score: type[Score]) -> type[Score]:
    """A class decorator that lets recipes and `evaluate` use a `Score` by its name."""
    if (name := score.model_fields["name"].default) in LABEL_COLUMNS:
        raise InputError(f"{score.__name__}: '{name}' is a column of every scores table. Choose another name.")
    return SCORES.register(score)
