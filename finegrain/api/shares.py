"""Filling the cache with features, divided among processes or Slurm jobs."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from finegrain._util import distributed
from finegrain._util.errors import Faults, InputError, RunError
from finegrain._util.parallel import is_main_process
from finegrain._util.paths import PathLike, cache_folder
from finegrain._util.slurm import JOBS, slurm_options, slurm_runner
from finegrain.data.boxes.placing import PlacedBoxes
from finegrain.data.imageset import UNLABELLED, ImageSet
from finegrain.data.labels import BoxOptions
from finegrain.data.read import read_unlabelled
from finegrain.data.reading import ReadOptions
from finegrain.detector.detector import Detector
from finegrain.models.features import cached_features, frozen_backbone
from finegrain.models.settings import ModelSettings

Slurm = str | Mapping[str, Any] | None
_LEAST_PER_JOB = 256


def picture_detector(folder: PathLike) -> Detector:
    """Open a detector for a command, which has pictures and no embeddings."""
    loaded = Detector.load(folder)
    if not loaded.encoder.reads_pictures:
        raise InputError(f"{folder}: it was fitted on embeddings. In Python, pass those to Detector.load(...).predict.")
    return loaded


def open_batch(
    detector: PathLike, images: PathLike | Sequence[PathLike], banner: int | None, boxes: BoxOptions, faults: Faults
) -> tuple[Detector, ImageSet, PlacedBoxes | None]:
    """Open a detector, and find the pictures for it. If either fails, all the `faults` so far are raised."""
    reading, known = ReadOptions(), len(faults.found)
    with faults.collect():
        loaded = picture_detector(detector)
        reading = loaded.reading(banner)
    with faults.collect():
        batch, placed = read_unlabelled(images, reading, boxes)
    if len(faults.found) > known:
        faults.raise_any()
    return loaded, batch, placed


def encoded(detector: Detector, images: ImageSet, slurm: Slurm) -> ImageSet | None:
    """Encode a set through the cache, with the help of jobs or processes. Only the main process gets the result."""
    _in_shares(images.usable, partial(_encode, Path(detector.origin).absolute()), slurm)
    return detector.encode(images, cache=True) if is_main_process() else None


def embed_in_shares(images: ImageSet, model: ModelSettings, slurm: Slurm) -> None:
    if not images.sources[""].has_vectors:
        _in_shares(images, partial(_embed, model), slurm)


def _encode(folder: Path, images: ImageSet) -> None:
    Detector.load(folder).encoder.encode(images, cache=True)


def _embed(model: ModelSettings, images: ImageSet) -> None:
    cached_features(frozen_backbone(model), images, may_be_broken=(images.column("role") == UNLABELLED).all())


def _in_shares(images: ImageSet, work: Callable[[ImageSet], None], slurm: Slurm) -> None:
    """A single process does nothing here, and finds the cache empty later."""
    if slurm is not None:
        options = slurm_options(slurm)
        jobs = min(int(options.pop("jobs", JOBS)), max(1, math.ceil(len(images) / _LEAST_PER_JOB)))
        shares = [_Share(images, work, job, jobs) for job in range(jobs)]
        if failed := list(filter(None, slurm_runner(options, cache_folder("batches") / "slurm")(shares))):
            raise RunError(f"A part of the pictures was not embedded: {failed[0]}")
    elif distributed.launched() > 1:
        _Share(images, work, 0, 1)()
        with distributed.working_together():
            distributed.on_main_process(lambda: None)  # It waits for all.


@dataclass(frozen=True)
class _Share:
    images: ImageSet
    work: Callable[[ImageSet], None]
    job: int
    jobs: int

    def __call__(self) -> None:
        with distributed.working_together():
            worker, workers = self.job * distributed.size() + distributed.rank(), self.jobs * distributed.size()
        if len(rows := np.array_split(self.images.file_order(), workers)[worker]):
            self.work(self.images[rows])
