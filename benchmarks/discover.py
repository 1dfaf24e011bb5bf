"""How many held-out classes `discover` finds, and how many false classes it proposes.

    python benchmarks/discover.py DATA plankton birds-sample cars-sample --draws 10

The detectors and draws are those of `fit.py`. A batch has the known test pictures, and all the pictures of the
held-out classes or 20 of each. With `--scale`, it times synthetic batches in place of these.
"""

import argparse
import resource
import time
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from fit import divided, features_of

from finegrain import Detector
from finegrain.data.read import LabelledPictures, read_labelled
from finegrain.detector.first_fit import fit_pictures
from finegrain.detector.options import fit_options


def outcome(table: pd.DataFrame, names: np.ndarray, is_new: np.ndarray) -> tuple[float, int, int]:
    """The share of new classes that are found, the proposals that are mostly known pictures, and all proposals."""
    found, false = set(), 0
    for rows in table.groupby("cluster").indices.values():
        counts = pd.Series(names[rows][is_new[rows]]).value_counts()
        found |= set(counts.index[(counts >= 5) & (2 * counts >= len(rows))])
        false += is_new[rows].mean() < 0.5
    return len(found) / max(1, len(set(names[is_new]))), false, table.cluster.nunique()


def one_draw(pictures: LabelledPictures, draw: int, arguments: Any) -> dict[str, float]:
    table = pictures.table
    is_held, is_test = divided(table, draw)
    train = replace(pictures, table=table[~is_held & ~is_test].reset_index(drop=True))
    detector = Detector(fit_pictures(train, fit_options(arguments.effort, arguments.set, thumbnails=False)))
    batch = table[is_held | is_test].sample(frac=1, random_state=draw)
    features = features_of(detector, replace(pictures, table=batch.reset_index(drop=True)))
    names, is_new, row = batch.lineage.map("/".join).to_numpy(), is_held[batch.index].to_numpy(), {}
    for size, most in {"all": len(batch), "20": 20, "no": 0}.items():
        kept = ~is_new | (batch.groupby(names).cumcount() < most).to_numpy()
        found = detector.discover(features[kept])
        figures = outcome(found, names[kept], is_new[kept]) + (found.attrs["has_moved"],)
        row |= {
            f"{name}, {size}": value for name, value in zip(("found", "false", "made", "moved"), figures, strict=True)
        }
    return row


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
    parser.add_argument("hierarchies", nargs="*")
    parser.add_argument("--effort", default="quick")
    parser.add_argument("--draws", type=int, default=10)
    parser.add_argument("--set", action="append", default=[])
    parser.add_argument("--scale", action="store_true")
    arguments = parser.parse_args()
    if arguments.scale:
        scale()
    for name in arguments.hierarchies:
        pictures = read_labelled(name, [], None, arguments.data, skip_broken=True)
        rows = pd.DataFrame(one_draw(pictures, draw, arguments) for draw in range(arguments.draws))
        print(f"{name}, the mean of {len(rows)} draws:", rows.mean().round(2).to_dict(), flush=True)


if __name__ == "__main__":
    main()
