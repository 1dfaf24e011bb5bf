"""`fit --effort quick` beside one pass of its backbone over the same pictures. Run it on an otherwise idle machine.

python benchmarks/fit_time.py DATA/chromosomes/labels.csv
"""

import argparse
import logging
from pathlib import Path

import numpy as np
from timing import Result, empty_cache, processor, seconds

import finegrain
from finegrain.data.finding import find_pictures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="class folders, or a table beside its pictures")
    source = parser.parse_args().source
    logging.getLogger("finegrain").setLevel(logging.ERROR)
    with empty_cache() as folder:
        noise = np.random.default_rng(0).integers(256, size=(20, 32, 32, 3), dtype=np.uint8)
        compiled = finegrain.Detector.fit(noise, [0, 1] * 10, effort="quick")  # That is done once on each computer.
        one_pass = seconds(lambda: compiled.embed(find_pictures(source if source.is_dir() else source.parent)))
        whole = seconds(lambda: finegrain.fit(source, folder / "detector", effort="quick"))
    print(processor(), Result("fit, beside one pass", whole, one_pass).row(), sep="\n")


if __name__ == "__main__":
    main()
