"""How many held-out classes `discover` finds, and how many false classes it proposes.

    python benchmarks/discover.py DATA --draws 5

A fifth of the classes is unknown, a quarter of the objects is labelled, and the rest is the batch. A class is found if
it makes up half of a proposal, with five pictures or more. A proposal is false if most of its pictures are of known
classes, and mixed if no class makes up half of it. With `--scale`, it times synthetic batches.
"""

import argparse
import logging
import resource
import time
from collections.abc import Iterator

import numpy as np
import pandas as pd
from embedded import add_draw_options, divided, embedded, fit_embedded

from finegrain import Detector

CASES = {
    "plankton": ("plankton-large", None),
    "plankton, 10 labels a class": ("plankton-large", 10),
    "birds": ("birds-sample", None),
    "cars": ("cars-sample", None),
    "aircraft": ("aircraft-sample-draws", None),
    "chromosomes": ("chromosomes", None),
}
LARGE = 30
"""Only classes with so many pictures in the batch are counted."""


def outcome(table: pd.DataFrame, classes: np.ndarray, is_new: np.ndarray) -> dict[str, float]:
    found, false, mixed = set(), 0, 0
    for rows in table.groupby("cluster").indices.values():
        counts = pd.Series(classes[rows][is_new[rows]]).value_counts()
        leading = set(counts.index[(counts >= 5) & (2 * counts >= len(rows))])
        found, is_false = found | leading, is_new[rows].mean() < 0.5
        false, mixed = false + is_false, mixed + (not is_false and not leading)
    large = set(np.flatnonzero(np.bincount(classes[is_new], minlength=1) >= LARGE))
    share = len(found & large) / len(large) if large else np.nan
    return {"found": share, "false": false, "mixed": mixed, "made": table.cluster.nunique()}


def one_draw(data: str, name: str, labels: int | None, seed: int) -> Iterator[tuple[str, float]]:
    images = embedded(data, name)
    classes, is_new, lots = divided(images, np.random.default_rng(seed))
    is_labelled, is_batch = (lots < 0.25) & ~is_new, lots >= 0.25
    if labels:
        is_labelled &= pd.Series(lots).groupby(classes).rank(method="first").to_numpy() <= labels
    detector = fit_embedded(images[is_labelled])

    def discovered(rows: np.ndarray) -> dict[str, float]:
        table = detector.discover(images.features[rows], groups=images.column("group")[rows])
        return outcome(table, classes[rows], is_new[rows])

    yield from discovered(is_batch).items()
    yield "false with no unknowns", discovered(is_batch & ~is_new)["made"]


def scale() -> None:
    rng = np.random.default_rng(0)
    means = 0.4 * rng.normal(size=(35, 384)).astype(np.float32)

    def draw(labels: np.ndarray) -> np.ndarray:
        features = means[labels]
        for part in np.array_split(features, 20):  # So that the peak of memory is not this script's.
            part += rng.standard_normal(part.shape, np.float32)
        return features

    labels = np.repeat(np.arange(30), 40)
    detector = Detector.fit(draw(labels), labels)
    for count in (500, 2000, 10_000, 20_000, 100_000):
        features, started = draw(rng.integers(35, size=count)), time.perf_counter()
        made, peak = detector.discover(features).cluster.nunique(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        seconds = time.perf_counter() - started
        print(f"{count:,} rows: {made} proposals for 5 classes, {seconds:.1f} s, {peak / 1e6:.2f} GB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?")
    add_draw_options(parser, CASES)
    parser.add_argument("--scale", action="store_true")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    if arguments.scale:
        scale()
    for name in [] if arguments.scale else arguments.only:
        draws = range(arguments.first, arguments.first + arguments.draws)
        mean = pd.DataFrame(dict(one_draw(arguments.data, *CASES[name], draw)) for draw in draws).mean()
        print(name, *(f"{figure} {value:.2f}" for figure, value in mean.items()), sep=" | ", flush=True)


if __name__ == "__main__":
    main()
