"""What `fit` promises, beside what the detector then does: acceptance, catch, and how often each range holds.

    python benchmarks/promise.py DATA --draws 20

The real sets are embedded once by the backbone of `quick`. Each draw holds out a fifth of the classes and a quarter of
the objects. The simulated sets are Gaussian classes, and are tested on 60 new ones.
"""

import argparse
import logging
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from embedded import embedded, fit_embedded
from sklearn.metrics import roc_auc_score

from finegrain import Detector

FIGURES = ("accuracy", "accepted", "caught", "auroc")
Trial = tuple[Detector, Any, list[str], np.ndarray]
"""A detector; and its test features, their classes' names, and which of those are new."""


def real(
    data: str, name: str, rng: np.random.Generator, per_class: int = 0, cases: int = 0, grouped: bool = True
) -> Trial:
    images = embedded(data, name)
    table, features = images.table, images.features
    classes, objects = pd.factorize(table.lineage)[0], pd.factorize(table.group.mask(table.group == "", table.id))[0]
    is_new = np.isin(classes, rng.permutation(classes.max() + 1)[: round((classes.max() + 1) / 5)])
    lots = rng.permutation(objects.max() + 1)[objects]
    is_test = lots < (objects.max() + 1) / 4
    is_train = ~is_test & ~is_new & (lots > objects.max() - cases if cases else True)
    if per_class:
        is_train &= pd.Series(lots).where(is_train).groupby(classes).rank(method="first") <= per_class
    train = images[is_train] if grouped else images[is_train].assign(group="")
    is_test &= is_new | table.lineage.isin(train.classes).to_numpy()
    return fit_embedded(train), features[is_test], table.lineage[is_test].str[-1], is_new[is_test]


def simulated(
    sizes: list[int], width: int, apart: float, rng: np.random.Generator, frames: int = 1, alike: float = 0.0,
    grouped: bool = False, shuffled: bool = False,
) -> Trial:  # fmt: skip
    means = apart * rng.normal(size=(len(sizes) + 60, width))

    def draw(labels: np.ndarray, frames: int) -> np.ndarray:
        centres = (means[labels] + alike**0.5 * rng.normal(size=(len(labels), width))).repeat(frames, 0)
        spreads = np.exp(0.15 * rng.normal(size=(len(centres), 1)))
        return centres + (1 - alike) ** 0.5 * spreads * rng.normal(size=centres.shape)

    labels = np.repeat(np.arange(len(sizes)), sizes)
    order = rng.permutation(len(labels) * frames) if shuffled else np.arange(len(labels) * frames)
    groups = np.arange(len(labels)).repeat(frames)[order] if grouped else None
    detector = Detector.fit(draw(labels, frames)[order], labels.repeat(frames)[order], groups=groups)
    test = np.append(rng.choice(labels, 1500), np.arange(len(sizes), len(means)).repeat(20))
    return detector, draw(test, 1), list(map(str, test)), test >= len(sizes)


def outcome(detector: Detector, features: Any, names: list[str], is_new: np.ndarray) -> Iterator[tuple[str, float]]:
    table, estimate = detector.predict(features), detector.estimate
    is_known = (table.verdict == "known").to_numpy()
    found = {
        "accuracy": (table.nearest.to_numpy() == np.array(names))[~is_new].mean(),
        "accepted": is_known[~is_new].mean(),
        "caught": 1 - is_known[is_new].mean(),
        "auroc": roc_auc_score(is_new, table.novelty),
    }
    for name in FIGURES:
        low, high = estimate["intervals"][name]
        yield from (
            (f"{name} said", estimate[name]),
            (f"{name} got", found[name]),
            (f"{name} held", low <= found[name] <= high),
        )


def cases(data: str) -> dict[str, Callable[[np.random.Generator], Trial]]:
    long_tail = [3, 3, 3, 3, 5, 5, 10, 10, 30, 30, 100, 100, 300, 300, 1000, 3000]
    return {
        "plankton, 36 a class": partial(real, data, "plankton-large", per_class=36),
        "plankton, 4 a class": partial(real, data, "plankton-large", per_class=4),
        "chromosomes, --group": partial(real, data, "chromosomes"),
        "chromosomes, no group": partial(real, data, "chromosomes", grouped=False),
        "chromosomes, 5 cases": partial(real, data, "chromosomes", cases=5),
        "cars, 4 a class": partial(real, data, "cars-sample", per_class=4),
        "simulated, 200 classes of 4": partial(simulated, [4] * 200, 128, 0.7),
        "simulated, long tail": partial(simulated, long_tail, 48, 0.7),
        "simulated, 3 groups a class": partial(simulated, [3] * 20, 128, 0.6, frames=15, alike=0.3, grouped=True),
        "simulated, bursts": partial(simulated, [8] * 8, 64, 0.6, frames=8, alike=0.5),
        "simulated, bursts shuffled": partial(simulated, [8] * 8, 64, 0.6, frames=8, alike=0.6, shuffled=True),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--draws", type=int, default=20)
    parser.add_argument("--only", default="", help="A part of the names of the cases to run.")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    print("Each cell is promised / measured (how often the range held):", *FIGURES)
    for name, trial in cases(arguments.data).items():
        if arguments.only in name:
            rows = [dict(outcome(*trial(np.random.default_rng(draw)))) for draw in range(arguments.draws)]
            mean = pd.DataFrame(rows).mean()
            cells = (f"{mean[f'{n} said']:.1%} / {mean[f'{n} got']:.1%} ({mean[f'{n} held']:.0%})" for n in FIGURES)
            print(name, *cells, sep=" | ", flush=True)


if __name__ == "__main__":
    main()
