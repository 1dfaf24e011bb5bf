"""The real samples as features of `quick`'s backbone, for benchmarks that fit many detectors."""

import argparse
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from finegrain import Detector
from finegrain.data.imageset import ImageSet
from finegrain.data.labels import LabelOptions
from finegrain.data.read import read_labelled
from finegrain.detector.first_fit import fit_features
from finegrain.detector.options import fit_options
from finegrain.models.features import frozen_backbone, frozen_features

QUICK = fit_options("quick", ())


def pictures_of(data: str, name: str) -> ImageSet:
    """Read a shipped hierarchy's pictures, or `plankton-large`."""
    if name == "plankton-large":
        return read_labelled(Path(data, name, "labels.csv"), LabelOptions(["branch", "kind"]))
    return read_labelled(name, LabelOptions(data=data, skip_broken=True))


@cache
def embedded(data: str, name: str) -> ImageSet:
    images = pictures_of(data, name)
    return replace(images.with_features(frozen_features(frozen_backbone(QUICK.recipe.model), images)), sources={})


def fit_embedded(labelled: ImageSet, pool: ImageSet | None = None) -> Detector:
    """Fit as `fit --effort quick` does. Unlike `Detector.fit` on features, this knows the files' names."""
    return fit_features(labelled, QUICK, pool=pool)


def divided(images: ImageSet, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Draw a fifth of the classes as unknown, and a lot between 0 and 1 for each picture, which an object's share.

    Returns each picture's class, whether that is unknown, and its lot.
    """
    classes = images.labels.numpy()
    is_new = np.isin(classes, rng.permutation(len(images.classes))[: round(len(images.classes) / 5)])
    if images.table.group.map(bool).all():
        groups = pd.factorize(images.table.group)[0]
        return classes, is_new, rng.permutation(groups.max() + 1)[groups] / (groups.max() + 1)
    return classes, is_new, pd.Series(rng.random(len(classes))).groupby(classes).rank(pct=True).to_numpy() - 1e-9


def add_draw_options(parser: argparse.ArgumentParser, cases: Iterable[str]) -> None:
    parser.add_argument("--draws", type=int, default=5)
    parser.add_argument("--first", type=int, default=0, help="The first draw. Settings were chosen on those from 100.")
    parser.add_argument("--only", nargs="*", default=list(cases), help="The cases to run.")
