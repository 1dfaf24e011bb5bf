"""What `fit` says of a detector, beside what that detector then does on classes and pictures that it never had.

    python benchmarks/fit.py DATA plankton chromosomes --effort standard --draws 10

Each draw holds out the next fifth of the classes, and the next quarter of the objects of every class. The detector is
tested on that quarter alone. `--set` takes recipe keys, as `finegrain fit` does.
"""

import argparse
import time
from typing import Any

import numpy as np
import pandas as pd
from embedded import pictures_of
from sklearn.metrics import roc_auc_score

from finegrain import Detector
from finegrain._util.hashing import shuffled
from finegrain.data.imageset import ImageSet
from finegrain.detector.first_fit import fit_pictures
from finegrain.detector.options import fit_options

FIGURES = ["accuracy", "accepted", "caught", "auroc"]


def divided(table: pd.DataFrame, draw: int, fixed_test: bool = False) -> tuple[pd.Series, pd.Series]:
    """Which pictures are of held-out classes, and which are test pictures."""
    is_held = table.lineage.isin(shuffled(set(table.lineage), "classes", draw // 5)[draw % 5 :: 5])
    turn = 3 if fixed_test else draw % 4
    if table.group.all():
        return is_held, pd.Series(pd.factorize(table.group, sort=True)[0] % 4 == turn)
    return is_held, table.sort_values("id").groupby("lineage").cumcount().sort_index() % 4 == turn


def features_of(detector: Detector, images: ImageSet) -> np.ndarray:
    """What `detector.embed` gives, through the cache."""
    return detector.encode(images, cache=True).features.numpy()


def outcome(verdicts: pd.DataFrame, test: pd.DataFrame, is_held: np.ndarray) -> dict[str, float]:
    is_known, names = (verdicts.verdict == "known").to_numpy(), np.array([lineage[-1] for lineage in test.lineage])
    return {
        "accuracy": (verdicts.nearest.to_numpy() == names)[~is_held].mean(),
        "accepted": is_known[~is_held].mean(),
        "caught": 1 - is_known[is_held].mean(),
        "auroc": roc_auc_score(is_held, verdicts.novelty),
    }


def one_draw(pictures: ImageSet, draw: int, arguments: Any) -> tuple[Detector, dict[str, Any]]:
    table, started = pictures.table, time.perf_counter()
    is_held, is_test = divided(table, draw)
    train, test = pictures[~is_held & ~is_test], pictures[is_test]
    detector = fit_pictures(train, fit_options(arguments.effort, arguments.set, thumbnails=False))
    seconds, found = time.perf_counter() - started, detector.predict(features_of(detector, test))
    row = {f"estimated {name}": detector.estimate[name] for name in FIGURES}
    return detector, row | outcome(found, test.table, is_held[is_test].to_numpy()) | {"seconds": seconds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("hierarchies", nargs="+")
    parser.add_argument("--effort", default="quick")
    parser.add_argument("--draws", type=int, default=10)
    parser.add_argument("--first", type=int, default=0, help="The draw to start with, to divide a long measurement.")
    parser.add_argument("--set", action="append", default=[])
    parser.add_argument("--per-class", type=int, help="Use only so many pictures of each class, to save time.")
    arguments = parser.parse_args()
    for name in arguments.hierarchies:
        pictures, rows = pictures_of(arguments.data, name), []
        if arguments.per_class:
            some = pictures.table.sort_values("digest").groupby("lineage").head(arguments.per_class)
            pictures = pictures[some.index.sort_values()]
        for draw in range(arguments.first, arguments.first + arguments.draws):
            detector, row = one_draw(pictures, draw, arguments)
            rows.append(row)
            chosen = detector.encoder.model.in_words(), detector.info.settings.novel.name
            print(name, draw, *(f"{value:.3f}" for value in row.values()), *chosen, flush=True)
        print(f"{name}, the mean of {len(rows)} draws:", pd.DataFrame(rows).mean().round(3).to_dict(), flush=True)


if __name__ == "__main__":
    main()
