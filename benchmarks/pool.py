"""What a detector catches with and without an unlabelled pool, at the thresholds that it sets itself.

    python benchmarks/pool.py DATA --draws 5

A fifth of the classes is unknown. A quarter of the objects is labelled, half are the pool, and a quarter is the test.
"""

import argparse
import logging
import resource
import time
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from embedded import add_draw_options, divided, embedded, fit_embedded
from sklearn.metrics import roc_auc_score

from finegrain import Detector


@dataclass(frozen=True)
class Case:
    name: str = "plankton-large"
    is_zipf: bool = False
    """Whether the known classes of the pool and the test follow Zipf's law."""
    labels: int | None = None
    """For each class."""
    pooled: int | None = None
    """The pictures of each unknown class in the pool."""
    lacks_half: bool = False
    """Whether half of the unknown classes are missing from the pool. Only those are then tested."""
    is_variant: bool = False
    """Whether the only unknown class is one that has a known sibling."""


CASES = {
    "plankton, mixed like the labels": Case(),
    "plankton, Zipf": Case(is_zipf=True),
    "plankton, Zipf, 10 labels a class": Case(is_zipf=True, labels=10),
    "plankton, no unknowns in the pool": Case(pooled=0),
    "plankton, a class that the pool lacks": Case(lacks_half=True),
    **{f"plankton, {count} of each in the pool": Case(pooled=count) for count in (5, 10, 20, 40)},
    "chromosomes": Case("chromosomes"),
    "chromosomes, no unknowns in the pool": Case("chromosomes", pooled=0),
    "cars": Case("cars-sample"),
    "cars, no unknowns in the pool": Case("cars-sample", pooled=0),
    "aircraft, an unseen variant": Case("aircraft-sample-draws", is_variant=True),
}


def one_draw(data: str, case: Case, seed: int) -> Iterator[tuple[str, float]]:
    images, rng = embedded(data, case.name), np.random.default_rng(seed)
    classes, is_new, lots = divided(images, rng)
    if case.is_variant:
        siblings = pd.Series([lineage[:-1] for lineage in images.classes]).duplicated(keep=False)
        is_new = classes == rng.choice(np.flatnonzero(siblings))
    is_labelled, is_pooled, is_test = (lots < 0.25) & ~is_new, (lots >= 0.25) & (lots < 0.75), lots >= 0.75

    def ranks(is_counted: np.ndarray) -> np.ndarray:
        return pd.Series(lots).where(is_counted).groupby(classes).rank(method="first").to_numpy()

    if case.labels:
        is_labelled &= ranks(is_labelled) <= case.labels
    if case.is_zipf:
        known, shares = rng.permutation(np.unique(classes[~is_new])), np.ones(classes.max() + 1)
        shares[known] = np.minimum(1, 4 / np.arange(1, len(known) + 1))
        is_kept = rng.random(len(classes)) < shares[classes]
        is_pooled, is_test = is_pooled & is_kept, is_test & is_kept
    if case.pooled is not None:
        is_pooled &= ~is_new | (ranks(is_pooled) <= case.pooled)
    if case.lacks_half:
        is_lacking = np.isin(classes, np.unique(classes[is_new])[::2])
        is_pooled, is_test = is_pooled & ~is_lacking, is_test & (is_lacking | ~is_new)
    is_test &= is_new | np.isin(classes, classes[is_labelled])

    for name, pool in {"alone": None, "pooled": images[is_pooled]}.items():
        detector = fit_embedded(images[is_labelled], pool)
        table = detector.predict(images.features)
        is_known = (table.verdict == "known").to_numpy()
        yield f"{name} accepted", is_known[is_test & ~is_new].mean()
        yield f"{name} caught", 1 - is_known[is_test & is_new].mean()
        yield f"{name} AUROC", roc_auc_score(is_new[is_test], table.novelty[is_test])
    yield "own accepted", is_known[is_pooled & ~is_new].mean()
    yield "said if lacking", detector.estimate["caught"]
    yield "said if held", detector.estimate.get("caught_in_pool", np.nan)
    yield "used", detector.estimate.pool.is_used


def scale() -> None:
    """Fit on a million synthetic features."""
    generator = torch.Generator().manual_seed(0)
    means, labels = 0.4 * torch.randn(50, 384, generator=generator), torch.arange(2000) % 40
    pool = torch.randn(1_000_000, 384, generator=generator)
    for part in pool.split(10_000):
        part += means[torch.randint(50, (len(part),), generator=generator)]
    started = time.perf_counter()
    detector = Detector.fit(
        means[labels] + torch.randn(2000, 384, generator=generator), labels.tolist(), unlabelled=pool
    )
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"A pool of a million: {time.perf_counter() - started:.0f} s, {peak:.1f} GB with the pool's own 1.5 GB")
    started = time.perf_counter()
    detector.rule.crowding(pool[:10_000])
    print(f"The pool adds {(time.perf_counter() - started) / 10:.2f} ms to each picture's verdict")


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
        mean = pd.DataFrame(dict(one_draw(arguments.data, CASES[name], draw)) for draw in draws).mean()
        print(name, *(f"{figure} {value:.3f}" for figure, value in mean.items()), sep=" | ", flush=True)


if __name__ == "__main__":
    main()
