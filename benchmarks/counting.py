"""How near `count` comes to the truth, how often its intervals hold, and how the aids to labelling do.

    python benchmarks/counting.py DATA --draws 5

A fifth of the classes is unknown, and a quarter of the objects is labelled. Samples of 400 are drawn from the others,
with shares from Dirichlet(0.3). With QuaPy installed, its methods run on the same features and samples.
"""

import argparse
import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from importlib.util import find_spec

import numpy as np
import pandas as pd
import torch
from embedded import QUICK, add_draw_options, divided, embedded, fit_embedded, pictures_of
from PIL import Image, ImageEnhance, ImageFilter
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from finegrain.data.arguments import picture_set
from finegrain.data.reading import ReadOptions
from finegrain.models.features import frozen_backbone, frozen_features
from finegrain.review.clusters import cluster_heap

SIZE, SAMPLES = 400, 6
CHANGES: dict[str, Callable[[Image.Image], Image.Image]] = {
    "blurred": lambda picture: picture.filter(ImageFilter.GaussianBlur(1.5)),
    "darkened": lambda picture: ImageEnhance.Brightness(picture).enhance(0.5),
}


@dataclass(frozen=True)
class Case:
    name: str = "plankton-large"
    unknown: float = 0.0
    labels: int | None = None
    checked: int = 0
    change: str = ""


CASES = {
    "plankton": Case(),
    "10% unknown": Case(unknown=0.1),
    "10 labels a class": Case(labels=10),
    "10 labels a class, 10% unknown": Case(labels=10, unknown=0.1),
    "100 checked, 10% unknown": Case(checked=100, unknown=0.1),
    "blurred": Case(change="blurred"),
    "blurred, 100 checked": Case(checked=100, change="blurred", unknown=0.1),
    "darkened, 100 checked": Case(checked=100, change="darkened", unknown=0.1),
    "chromosomes": Case("chromosomes"),
    "chromosomes, 100 checked": Case("chromosomes", checked=100, unknown=0.1),
    "birds, 10% unknown": Case("birds-sample", unknown=0.1),
}


@cache
def changed(data: str, name: str, change: str) -> tuple[np.ndarray, torch.Tensor]:
    """Embed a changed copy of a fifth of the pictures. Returns their rows too."""
    images = pictures_of(data, name)
    rows = np.flatnonzero(divided(images, np.random.default_rng(100))[2] >= 0.8)
    pictures = [CHANGES[change](Image.open(file).convert("L")) for file in images.table.name[rows]]
    return rows, frozen_features(frozen_backbone(QUICK.recipe.model), picture_set(pictures, ReadOptions()).hashed())


def sample_rows(
    classes: np.ndarray, is_new: np.ndarray, rows: np.ndarray, unknown: float, rng: np.random.Generator
) -> np.ndarray:
    drawn = []
    for own, count in ((rows[~is_new[rows]], round(SIZE * (1 - unknown))), (rows[is_new[rows]], round(SIZE * unknown))):
        kinds = np.unique(classes[own])
        for kind, wanted in zip(kinds, rng.multinomial(count, rng.dirichlet([0.3] * len(kinds))), strict=True):
            members = own[classes[own] == kind]
            drawn += rng.choice(members, wanted, replace=wanted > len(members)).tolist()
    return rng.permutation(drawn)


def quapy_methods(features: np.ndarray, labels: np.ndarray) -> dict[str, Callable[[np.ndarray], np.ndarray]]:
    from quapy.method.aggregative import EMQ, PACC, KDEyML

    scale, methods = StandardScaler().fit(features), {}
    heads = {
        "logistic": lambda: LogisticRegression(C=0.1, max_iter=300),
        "LDA": lambda: LinearDiscriminantAnalysis("lsqr", 0.3),
    }
    for kind, head in [(EMQ, "logistic"), (EMQ, "LDA"), (PACC, "logistic"), (KDEyML, "logistic")]:
        fitted = kind(heads[head]()).fit(scale.transform(features), labels)
        methods[f"{kind.__name__} {head}"] = lambda rows, fitted=fitted: fitted.predict(scale.transform(rows))
    return methods


def one_draw(data: str, case: Case, seed: int, with_quapy: bool) -> Iterator[dict[str, float]]:
    images, rng = embedded(data, case.name), np.random.default_rng(seed)
    classes, is_new, lots = divided(images, rng)
    is_labelled, features, rows = (lots < 0.25) & ~is_new, images.features, np.flatnonzero(lots >= 0.25)
    if case.labels:
        is_labelled &= pd.Series(lots).groupby(classes).rank(method="first").to_numpy() <= case.labels
    detector = fit_embedded(images[is_labelled])
    is_new = ~np.isin(classes, classes[is_labelled])
    if case.change:
        places, others = changed(data, case.name, case.change)
        features, rows = features.index_copy(0, torch.tensor(places), others), np.intersect1d(rows, places)
    numbers = images.table.lineage.map(lambda own: [*detector.classes, own].index(own)).to_numpy()
    rivals = quapy_methods(images.features[is_labelled].numpy(), numbers[is_labelled]) if with_quapy else {}
    samples = [sample_rows(classes, is_new, rows, case.unknown, rng) for _ in range(SAMPLES)]
    every = np.concatenate(samples)
    checked = {n: images.table.lineage[row] for n, row in enumerate(every) if n % SIZE < case.checked}
    table = detector.count(features[every], np.arange(SAMPLES).repeat(SIZE), checked=checked)
    for sample, (_, own) in zip(samples, table.groupby("sample"), strict=True):
        truth = np.bincount(numbers[sample], minlength=len(own))
        guesses = {"plain": own.counted, "estimate": own.estimate}
        guesses |= {name: SIZE * np.append(rival(features[sample].numpy()), 0) for name, rival in rivals.items()}
        yield {name: np.abs(guess - truth).sum() / (2 * SIZE) for name, guess in guesses.items()} | {
            "held": ((own.low <= truth) & (truth <= own.high))[truth > 0].mean(),
            "absent called present": (own.low > 0)[truth == 0].mean(),
            "width": (own.high - own.low)[truth > 0].mean(),
            "unknown held": own.low.iloc[-1] <= truth[-1] <= own.high.iloc[-1],
        }


def calibration_error(data: str, name: str, seed: int) -> float:
    images = embedded(data, name)
    _, is_new, lots = divided(images, np.random.default_rng(seed))
    test = images[(lots >= 0.25) & ~is_new]
    table = fit_embedded(images[(lots < 0.25) & ~is_new]).predict(test.features)
    gaps = table.probability - (table.nearest == test.table.lineage.str[-1])
    return gaps.groupby((table.probability * 15).astype(int)).sum().abs().sum() / len(table)


def labelling(data: str, seed: int) -> dict[str, float]:
    """From 5 labels a class, five rounds of 80 on a pool by Zipf's law. It is tested on others of that mix."""
    images, rng = embedded(data, "plankton-large"), np.random.default_rng(seed)
    classes, _, lots = divided(images, rng)
    is_first = pd.Series(lots).groupby(classes).rank(method="first").to_numpy() <= 5
    shares = np.minimum(1, 6 / (1 + rng.permutation(len(images.classes))))
    is_kept = (rng.random(len(classes)) < shares[classes]) & ~is_first
    pool, test, found = np.flatnonzero(is_kept & (lots < 0.75)), images[is_kept & (lots >= 0.75)], {}
    for way in ("chance", "suggest"):
        rows = np.flatnonzero(is_first)
        for _ in range(5):
            left = np.setdiff1d(pool, rows)
            chosen = (
                fit_embedded(images[rows]).suggest(images.features[left], 80)
                if way == "suggest"
                else rng.permutation(len(left))[:80]
            )
            rows = np.append(rows, left[chosen])
        found[way] = (fit_embedded(images[rows]).predict(test.features).nearest == test.table.lineage.str[-1]).mean()
    return found


def sorting(data: str, share: float) -> dict[str, float]:
    """The clusters of `sort`, on a random share of the pictures."""
    images = embedded(data, "plankton-large")
    heap = images[np.random.default_rng(0).random(len(images)) < share]
    clusters = cluster_heap(heap.features)[0]
    table = pd.crosstab(clusters[clusters >= 0], heap.labels.numpy()[clusters >= 0])
    purity, per_class = table.max(axis=1).sum() / table.sum().sum(), len(table) / len(heap.classes)
    return {f"purity of {len(heap):,}": purity, f"clusters a class of {len(heap):,}": per_class}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    add_draw_options(parser, [*CASES, "probability", "suggest", "sort"])
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    data, draws = arguments.data, range(arguments.first, arguments.first + arguments.draws)
    for name in arguments.only:
        if name == "probability":
            rows = [
                {n: calibration_error(data, n, draw) for n in ("plankton-large", "chromosomes", "cars-sample")}
                for draw in draws
            ]
        elif name == "suggest":
            rows = [labelling(data, draw) for draw in draws]
        elif name == "sort":
            rows = [sorting(data, 1) | sorting(data, 0.5)]
        else:
            with_quapy = bool(find_spec("quapy")) and replace(CASES[name], unknown=0) == Case()
            rows = [row for draw in draws for row in one_draw(data, CASES[name], draw, with_quapy)]
        print(
            name,
            *(f"{figure} {value:.3f}" for figure, value in pd.DataFrame(rows).astype(float).mean().items()),
            sep=" | ",
            flush=True,
        )


if __name__ == "__main__":
    main()
