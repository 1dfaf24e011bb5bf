"""What `predict` and `discover` share: finding the pictures, and dividing them among processes or jobs."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from finegrain.boxes.placing import check_unused, open_boxes, whole_frames
from finegrain.compute import distributed
from finegrain.detector.batches import PART, FileBatch
from finegrain.detector.detector import Detector
from finegrain.execution.requests import Request
from finegrain.execution.slurm import JOBS, slurm_runner
from finegrain.execution.slurm_options import slurm_options
from finegrain.runtime.errors import InputError, RunError
from finegrain.runtime.launch import is_main_process
from finegrain.runtime.paths import PathLike, cache_folder, several


def request_of(
    images: PathLike | Sequence[PathLike],
    boxes: PathLike | None,
    min_confidence: float,
    categories: str | Sequence[str],
    as_boxes: bool = False,
) -> Request:
    """With `as_boxes`, a picture that comes without any is one box."""
    if not (given := list(map(Path, several(images)))):
        raise InputError("Name at least one image, or a folder of images.")
    if boxes is not None:
        return Request.of_boxes(open_boxes(Path(boxes), given, min_confidence, categories))
    check_unused(min_confidence, categories)
    request = Request.of_files(given)
    return Request.of_boxes(whole_frames(given)) if as_boxes else request


def picture_detector(folder: PathLike) -> Detector:
    loaded = Detector.load(folder)
    if not loaded.bundle.embedder.reads_pictures:
        raise InputError(f"{folder}: it was fitted on embeddings. In Python, pass those to Detector.load(...).predict.")
    return loaded


@contextmanager
def divided(batch: FileBatch, loaded: Detector, slurm: str | Mapping[str, Any] | None) -> Iterator[bool]:
    """Yields whether this is the main process, once the jobs or the other processes have done their shares."""
    if slurm is not None:
        options = slurm_options(slurm)
        jobs = min(int(options.pop("jobs", JOBS)), max(1, math.ceil(len(batch.pictures) / PART)))
        shares = [_Share(batch, job, jobs) for job in range(jobs)]
        if failed := list(filter(None, slurm_runner(options, cache_folder("batches") / "slurm")(shares))):
            raise RunError(f"A part of the pictures was not judged: {failed[0]}")
    elif distributed.launched() > 1:
        with distributed.working_together():
            batch.work(loaded, distributed.rank(), distributed.size())
            distributed.on_main_process(lambda: None)
    yield is_main_process()
    if is_main_process():
        batch.forget()


@dataclass(frozen=True)
class _Share:
    batch: FileBatch
    job: int
    jobs: int

    def __call__(self) -> None:
        with distributed.working_together():
            size = distributed.size()
            self.batch.work(Detector.load(self.batch.folder), self.job * size + distributed.rank(), self.jobs * size)
