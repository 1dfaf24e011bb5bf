"""What `fit --effort thorough` catches, without a pool and with one.

    python benchmarks/thorough.py DATA --draws 3

A fifth of the classes is unknown, and a quarter of the pictures is the test. Of the plankton, a quarter is labelled and
half is the pool. All other chromosomes are labelled. On one core, a draw takes 25 minutes for those, and over two
hours for the plankton.
"""

import argparse
import time
from collections.abc import Iterator

import numpy as np
import pandas as pd
from embedded import add_draw_options, divided, pictures_of
from fit import features_of, outcome

from finegrain.data.imageset import ImageSet
from finegrain.detector.first_fit import fit_pictures
from finegrain.detector.options import fit_options

LABELLED, TESTED = {"plankton-large": 0.25, "chromosomes": 0.75}, 0.75


def one_draw(images: ImageSet, labelled: float, draw: int) -> Iterator[tuple[str, dict[str, float]]]:
    _, is_new, lots = divided(images, np.random.default_rng(draw))
    train, test, started = images[(lots < labelled) & ~is_new], images[lots >= TESTED], time.perf_counter()
    detector = fit_pictures(train, fit_options("thorough", ()))
    said = {f"estimated {name}": detector.estimate[name] for name in ("caught", "auroc")}
    said |= {"pictures": len(train), "seconds": time.perf_counter() - started}
    chosen = f"{detector.encoder.model.in_words()}; {detector.info.settings.novel.name}"
    print(f"  {chosen}. {detector.info.adaptation['tuning']}", flush=True)
    features, is_new = features_of(detector, test), is_new[lots >= TESTED]
    yield "no pool", outcome(detector.predict(features), test.table, is_new) | said
    if len(pool := images[(lots >= labelled) & (lots < TESTED)]):
        pooled = detector.add(unlabelled=features_of(detector, pool))
        yield "with the pool", outcome(pooled.predict(features), test.table, is_new)


def catches(data: str, name: str, draws: range) -> Iterator[str]:
    images, rows = pictures_of(data, name), dict[str, list[dict[str, float]]]()
    for draw in draws:
        for side, row in one_draw(images, LABELLED[name], draw):
            rows.setdefault(side, []).append(row)
            yield f"  {name}, {side}, draw {draw}: {pd.Series(row).round(3).to_dict()}"
    for side, found in rows.items():
        yield f"{name}, {side}, the mean of {len(found)} draws: {pd.DataFrame(found).mean().round(3).to_dict()}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    add_draw_options(parser, LABELLED)
    arguments = parser.parse_args()
    for name in arguments.only:
        for line in catches(arguments.data, name, range(arguments.first, arguments.first + arguments.draws)):
            print(line, flush=True)


if __name__ == "__main__":
    main()
