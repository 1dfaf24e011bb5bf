"""What `predict` and `discover` share: finding the pictures, and dividing them among processes or jobs."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from finegrain.compute import distributed
from finegrain.detector.batches import PART, FileBatch
from finegrain.detector.detector import Detector
from finegrain.execution.slurm import JOBS, slurm_options, slurm_runner
from finegrain.files.finding import find_pictures
from finegrain.runtime.errors import Faults, InputError, RunError
from finegrain.runtime.launch import is_main_process
from finegrain.runtime.paths import PathLike, cache_folder, several
from finegrain.runtime.progress import log


@contextmanager
def opened_batch(
    detector: PathLike,
    images: PathLike | Sequence[PathLike],
    banner: int | None,
    slurm: str | Mapping[str, Any] | None,
    faults: Faults,
) -> Iterator[tuple[Detector, FileBatch | None]]:
    """Of a launcher's processes, the main one alone gets the batch, once the others have done their shares."""
    paths = []
    for given in map(Path, several(images)):
        found = find_pictures(given) if given.is_dir() else [given] if given.is_file() else []
        paths += found
        if not found:
            faults.add(f"{given}: there is no image here. Name image files, or folders that hold some.")
    batch = FileBatch(Path(detector), paths, banner)
    with faults.collect():
        loaded = Detector.load(detector)
        if not loaded.bundle.embedder.reads_pictures:
            faults.add(f"{detector}: it was fitted on embeddings. In Python, pass those to Detector.load(...).predict.")
    faults.raise_any()
    if not paths:
        raise InputError("Name at least one image, or a folder of images.")
    if slurm is not None:
        options = slurm_options(slurm)
        jobs = min(int(options.pop("jobs", JOBS)), math.ceil(len(paths) / PART))
        shares = [_Share(batch, job, jobs) for job in range(jobs)]
        if failed := list(filter(None, slurm_runner(options, cache_folder("batches") / "slurm")(shares))):
            raise RunError(f"A part of the pictures was not judged: {failed[0]}")
    elif distributed.launched() > 1:
        with distributed.working_together():
            batch.work(loaded, distributed.rank(), distributed.size())
            distributed.on_main_process(lambda: None)
    yield loaded, batch if is_main_process() else None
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


def report_broken(batch: FileBatch, errors: Sequence[str], written: str, skip: bool) -> None:
    broken = [
        f"{path}: the image is broken ({error})." for path, error in zip(batch.paths, errors, strict=True) if error
    ]
    if broken and not skip:
        raise InputError(*broken, f"{written}Restore the broken image(s), or pass --skip-broken.")
    for fault in broken:
        log.warning("%s", fault)
