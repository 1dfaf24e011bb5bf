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


def in_threads(work: Callable[[T], R], items: Iterable[T], ahead: int = 256) -> Iterator[R]:
    """`map`, which works `ahead` of its reader: the next pictures are decoded while a model runs."""
    pending: deque[Future[R]] = deque()
    pool = ThreadPoolExecutor(min(32, usable_cores()))
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) >= ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


@cache
def _blas() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  Its library must be loaded to be found.

    return ThreadpoolController().select(user_api="blas")


def one_blas_thread() -> AbstractContextManager[object]:
    """For NumPy's and SciPy's algebra between torch's. Their idle threads spin, and would take its cores."""
    return _blas().limit(limits=1)
