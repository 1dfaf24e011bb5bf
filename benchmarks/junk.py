"""What a plankton detector calls foreign, without examples of junk and with ten of each kind.

    python benchmarks/junk.py DATA --effort quick

The known pictures are the test quarter of `fit.py`, and each draw takes other examples of junk.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from embedded import pictures_of
from fit import divided, features_of

from finegrain import Detector
from finegrain.data.finding import find_pictures
from finegrain.detector.first_fit import fit_pictures
from finegrain.detector.options import fit_options

EXAMPLES, DRAWS = 10, 4


def plain_pictures() -> dict[str, list[np.ndarray]]:
    rng = np.random.default_rng(1)
    sizes = [(*rng.integers(40, 300, 2), 3) for _ in range(20)]
    return {
        "blank": [np.full(size, rng.integers(256), np.uint8) for size in sizes],
        "noise": [rng.integers(256, size=size, dtype=np.uint8) for size in sizes],
    }


def shares(detector: Detector, sets: dict[str, np.ndarray]) -> dict[str, float]:
    verdicts = {name: detector.predict(features).verdict for name, features in sets.items()}
    return {
        f"{name}, {verdict}": (found == verdict).mean()
        for name, found in verdicts.items()
        for verdict in ("foreign", "known")
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--effort", default="quick")
    parser.add_argument("--set", action="append", default=[])
    arguments = parser.parse_args()
    pictures = pictures_of(arguments.data, "plankton")
    is_held, is_test = divided(pictures.table, 0, fixed_test=True)
    train, known, unknown = (pictures[rows] for rows in (~is_held & ~is_test, ~is_held & is_test, is_held))
    detector = fit_pictures(train, fit_options(arguments.effort, arguments.set, thumbnails=False))
    files = find_pictures(arguments.data / "plankton/junk")
    others = plain_pictures() | {"dogs": find_pictures(arguments.data / "stanford-dogs/Images")[::3], "junk": files}
    sets = {name: detector.embed(given) for name, given in others.items()}
    sets |= {"known": features_of(detector, known), "unknown": features_of(detector, unknown)}
    turns, taught = pd.Series(files).groupby([file.parent for file in files]).cumcount() // EXAMPLES, []
    for is_example in (turns.to_numpy() == draw for draw in range(DRAWS)):
        with_junk = detector.add(sets["junk"][is_example], [None] * is_example.sum())
        taught.append(shares(with_junk, sets | {"junk": sets["junk"][~is_example]}))
    print(pd.DataFrame({"no examples": shares(detector, sets), "examples": pd.DataFrame(taught).mean()}).round(3))


if __name__ == "__main__":
    main()
