"""Time on one core, and memory, for 20,000 and 200,000 crops of real photographs in 1,000 classes."""

import argparse
import multiprocessing
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import psutil
import torch
from PIL import Image
from timing import empty_cache, one_core

import finegrain
from finegrain._util.tensors import in_chunks
from finegrain.data.decode import decode
from finegrain.data.finding import find_pictures
from finegrain.data.store import stored_images
from finegrain.models.outputs import Outputs
from finegrain.scores import SCORES
from finegrain.scores.base import Fitted
from finegrain.scores.fit_data import FitData
from finegrain.study.images import images_of

COUNTS, SIDE, WIDTH = (20_000, 200_000), 48, 1024
HIERARCHY = """source: {kind: folder, root: photos}
levels: [top, middle, leaf]
holdout: {top: {sample: 1}, middle: {sample: 5}, leaf: {sample: 20}}
"""


def write_crops(photos: list[np.ndarray], folder: Path, count: int) -> None:
    rng = np.random.default_rng(count)
    for number in range(count):
        leaf = folder.joinpath("photos", *f"{number % 1000:03}")
        leaf.mkdir(parents=True, exist_ok=True)
        photo, (top, left) = photos[rng.integers(len(photos))], rng.integers(4 * SIDE, size=2)
        Image.fromarray(photo[top : top + SIDE, left : left + SIDE]).save(leaf / f"{number}.jpg")
    (folder / "hierarchy.yaml").write_text(HIERARCHY)


def split(folder: Path, count: int) -> None:
    finegrain.split(folder / "hierarchy.yaml", folder / "split")


def store(folder: Path, count: int) -> None:
    made = finegrain.load_split(folder / "split")
    stored_images(images_of(made.manifest, made.sources), (SIDE, SIDE))


def search(folder: Path, count: int) -> None:
    features = in_chunks(lambda rows: torch.randn(len(range(count)[rows]), WIDTH).double(), count)
    train, labels, score = Outputs(features=features), torch.arange(count) % 1000, SCORES.parse("knn")
    Fitted(score, score.fit(FitData(train, labels, train, labels, [], {})))(train.rows(slice(256)))


def measure(work: Callable[[Path, int], None], folder: Path, count: int) -> str:
    """In a child process. Pages that a file backs do not count, since the system can drop them."""

    def own_bytes(process: psutil.Process) -> int:
        memory = process.memory_info()
        return memory.rss - memory.shared

    child = multiprocessing.get_context("fork").Process(target=work, args=(folder, count))
    before, peak, start = own_bytes(psutil.Process()), 0, time.perf_counter()
    child.start()
    while child.is_alive():
        peak = max(peak, own_bytes(psutil.Process(child.pid)) - before)
        child.join(0.05)
    assert child.exitcode == 0
    return f"{time.perf_counter() - start:.1f} s, {peak / 1e6:,.0f} MB"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of the samples")
    files = list(find_pictures(parser.parse_args().data / "imagenet-sample"))
    pictures = [decode(file.read_bytes(), (5 * SIDE, 5 * SIDE)) for file in files]
    print(f"| Images | Split and audit | Store | `knn` of 256 images, on {WIDTH:,} features |\n|---|---|---|---|")
    for images in COUNTS:
        with one_core(), empty_cache() as scratch:
            write_crops(pictures, scratch, images)
            cells = [measure(part, scratch, images) for part in (split, store, search)]
        print(f"| {images:,} | {' | '.join(cells)} |", flush=True)
