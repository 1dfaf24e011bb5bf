"""Working on all cores, and knowing whether a launcher started this process."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from typing import TypeVar

from threadpoolctl import ThreadpoolController


def is_main_process() -> bool:
    """Of the processes that a launcher starts, this one speaks for all."""
    return os.environ.get("RANK", "0") == "0"


def usable_cores() -> int:
    """This process's share of the cores that its job may use."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    processes = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    # Slurm's own tasks each have their cores already. Those that a launcher starts within one task share them.
    if "SLURM_LOCALID" in os.environ and "TORCHELASTIC_RUN_ID" not in os.environ:
        granted = os.environ.get("SLURM_CPUS_PER_TASK", "")
        if granted.isdecimal():
            return min(cores, int(granted))
        if cores * processes <= int(os.environ.get("SLURM_CPUS_ON_NODE", 0)):
            return cores
    return max(1, cores // processes)


T = TypeVar("T")


R = TypeVar("R")


def in_threads(
    work: Callable[[T], R], items: Iterable[T], ahead: int = 256, weight: Callable[[T], int] = lambda _: 1
) -> Iterator[R]:
    """`map`, which works `ahead` of its reader: the next pictures are decoded while a model runs.

    An item may count for several, as a frame does for its boxes.
    """
    pending: deque[tuple[Future[R], int]] = deque()
    pool, load = ThreadPoolExecutor(min(32, usable_cores())), 0
    try:
        for item in items:
            pending.append((pool.submit(work, item), weight(item)))
            load += pending[-1][1]
            while load >= ahead and len(pending) > 1:
                future, done = pending.popleft()
                load -= done
                yield future.result()
        while pending:
            yield pending.popleft()[0].result()
    finally:
        pool.shutdown(cancel_futures=True)


@cache
def _blas() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  Its library must be loaded to be found.

    return ThreadpoolController().select(user_api="blas")


def one_blas_thread() -> AbstractContextManager[object]:
    """For NumPy's and SciPy's algebra between torch's. Their idle threads spin, and would take its cores."""
    return _blas().limit(limits=1)
