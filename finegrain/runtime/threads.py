"""Work on all cores, for what releases the interpreter's lock."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from typing import TypeVar

from threadpoolctl import ThreadpoolController

from finegrain.runtime.launch import usable_cores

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
