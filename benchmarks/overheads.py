"""Further runs on a frozen trunk, the metrics with their intervals, and starting up."""

import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from sample import plans_of
from sklearn.metrics import average_precision_score, roc_auc_score, roc_curve
from timing import Result, empty_cache, median_times, seconds

from finegrain.measures.detection import detection_estimates
from finegrain.measures.intervals import image_blocks
from finegrain.study.run.schedule import carry_out

SCORES, IMAGES, NODES, RESAMPLES, TIMED_RESAMPLES = 20, 50_000, 50, 1000, 20


def repeats(data: Path) -> Iterator[Result]:
    """ResNet-18 at 224 pixels: all that `finegrain run` does, less the report."""

    def run(changes: dict[str, Any]) -> None:
        plans = plans_of("resnet18-draws", data, {"draws": 1} | changes)
        assert not carry_out({folder / plan.folder_name: plan for plan in plans})

    with empty_cache() as folder:
        first = seconds(partial(run, {}))
        for kind in ("seeds", "draws"):
            further = seconds(partial(run, {kind: [1, 2, 3, 4, 5]}))
            yield Result(f"Five more {kind} on a frozen trunk, beside the first", further, first)


def metrics(data: Path) -> Iterator[Result]:
    """On random scores. The bootstrap's resamples all cost the same, so some are timed and the rest counted."""
    rng = np.random.default_rng(0)
    is_unknown, is_correct = np.arange(IMAGES) >= IMAGES // 2, rng.random(IMAGES // 2) < 0.8
    scores, nodes = rng.normal(size=(SCORES, IMAGES)) + is_unknown, rng.integers(NODES, size=IMAGES // 2)

    def ours() -> None:
        blocks = image_blocks(list(map(str, range(IMAGES // 2))))
        for own in scores:
            for estimate in detection_estimates(own[~is_unknown], own[is_unknown], blocks, nodes, is_correct).values():
                estimate.interval()

    def bootstrap() -> None:
        for own in scores:
            for rows in rng.integers(IMAGES, size=(TIMED_RESAMPLES, IMAGES)):
                truth, values = is_unknown[rows], own[rows]
                roc_auc_score(truth, values), roc_curve(truth, values)
                average_precision_score(truth, values), average_precision_score(~truth, -values)

    work = f"Metrics with intervals for {SCORES} scores of {IMAGES:,} images, beside a scikit-learn bootstrap"
    yield Result(work, seconds(ours), seconds(bootstrap) * RESAMPLES / TIMED_RESAMPLES)


def startup(data: Path) -> Iterator[Result]:
    commands = {"ours": ["-m", "finegrain", "--help"], "peer": ["-c", "import torch"]}
    run = partial(subprocess.run, check=True, capture_output=True)
    times = median_times({name: partial(run, [sys.executable, *words]) for name, words in commands.items()}, 5)
    yield Result("`finegrain --help`, beside `import torch`", times["ours"], times["peer"])
