"""Working on all cores, and knowing whether a launcher started this process."""

import gc
import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from itertools import chain
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

from finegrain._util.errors import RunError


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
_MOST_WORKERS, _FEWEST_CORES, _FEWEST_FILES, _FILES_AT_ONCE = 32, 4, 512, 64
"""Threads keep up with fewer cores, and finish fewer files before processes would have started."""


def in_threads(
    work: Callable[[T], R], items: Iterable[T], ahead: int = 256, weight: Callable[[T], int] = lambda _: 1
) -> Iterator[R]:
    """`map`, which works `ahead` of its reader: the next pictures are decoded while a model runs.

    An item may count for several, as a frame does for its boxes.
    """
    return _in_order(ThreadPoolExecutor(min(_MOST_WORKERS, usable_cores())), work, items, ahead, weight)


def processes_for(files: int) -> int:
    """Count the processes that should read so many files: none if threads will do, or if forking is not safe."""
    may_fork = sys.platform == "linux" and not multiprocessing.current_process().daemon
    is_worth_it = files >= _FEWEST_FILES and usable_cores() >= _FEWEST_CORES
    return min(_MOST_WORKERS, usable_cores() - 1) if may_fork and is_worth_it else 0


def in_processes(work: Callable[[int], R], count: int, processes: int, ahead: int) -> Iterator[R]:
    """Map `work` over `range(count)`, with at most `ahead` results begun that the reader has not finished with.

    The processes are forked, so `work` may use anything that this one holds. Only its results are sent.
    """
    pool = ProcessPoolExecutor(processes, multiprocessing.get_context("fork"), _become_worker, (work,))
    try:
        yield from _in_order(pool, _do_work, range(count), ahead)
    except BrokenExecutor as error:
        raise RunError(
            "A process that read the pictures was killed, most likely for its memory. Give the job more memory or "
            "fewer cores, and repeat the command."
        ) from error


def on_all_cores(work: Callable[[T], R], items: Sequence[T], processes: int) -> Iterator[R]:
    """Map `work` over files. Python runs one thread at a time, so many cores need `processes`."""
    if not processes:
        return in_threads(work, items)

    def of_part(number: int) -> list[R]:
        return list(map(work, items[number * _FILES_AT_ONCE : (number + 1) * _FILES_AT_ONCE]))

    return chain.from_iterable(in_processes(of_part, -(-len(items) // _FILES_AT_ONCE), processes, 4 * processes))


_work: Callable[[int], Any]


def _become_worker(work: Callable[[int], Any]) -> None:
    global _work
    _work = work
    gc.freeze()  # Collecting the parent's tensors would call CUDA, which a forked process must not.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _do_work(number: int) -> Any:
    return _work(number)


def _in_order(
    pool: Executor, work: Callable[[T], R], items: Iterable[T], ahead: int, weight: Callable[[T], int] = lambda _: 1
) -> Iterator[R]:
    pending: deque[tuple[Future[R], int]] = deque()
    load = 0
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
