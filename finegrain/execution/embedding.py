"""Filling the cache with a frozen backbone's features, divided among processes or Slurm jobs."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from finegrain.compute import distributed
from finegrain.execution.slurm import JOBS, slurm_runner
from finegrain.execution.slurm_options import slurm_options
from finegrain.inference.features import cached_features
from finegrain.inference.frozen import frozen_backbone
from finegrain.models.settings import ModelSettings
from finegrain.runtime.errors import RunError
from finegrain.runtime.paths import cache_folder
from finegrain.splits.labelled import LabelledPictures

_LEAST_PER_JOB = 256


def embed_in_shares(pictures: LabelledPictures, model: ModelSettings, slurm: str | Mapping[str, Any] | None) -> None:
    """A single process does nothing here, and finds the cache empty later."""
    if pictures.sources[""].has_vectors:
        return
    if slurm is not None:
        options = slurm_options(slurm)
        jobs = min(int(options.pop("jobs", JOBS)), math.ceil(len(pictures.table) / _LEAST_PER_JOB))
        shares = [_Share(pictures, model, job, jobs) for job in range(jobs)]
        if failed := list(filter(None, slurm_runner(options, cache_folder("batches") / "slurm")(shares))):
            raise RunError(f"A part of the pictures was not embedded: {failed[0]}")
    elif distributed.launched() > 1:
        _Share(pictures, model, 0, 1)()


@dataclass(frozen=True)
class _Share:
    pictures: LabelledPictures
    model: ModelSettings
    job: int
    jobs: int

    def __call__(self) -> None:
        with distributed.working_together():
            worker, workers = self.job * distributed.size() + distributed.rank(), self.jobs * distributed.size()
        if len(rows := self.pictures.table[worker::workers]):
            cached_features(frozen_backbone(self.model), rows, self.pictures.sources)
