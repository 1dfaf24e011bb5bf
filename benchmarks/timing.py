"""Fair timing of rivals on one machine."""

import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import torch

from finegrain._util.devices import environment


class Result(NamedTuple):
    work: str
    ours: float
    peer: float
    """Both in seconds."""

    def row(self) -> str:
        ratio = self.ours / self.peer
        found = f"{1 / ratio:.3g}× as fast" if ratio < 0.9 else f"{ratio:.3g}× the time"
        return f"| {self.work} | {self.ours:.3g} s | {self.peer:.3g} s | {found} |"


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def median_times(rivals: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """In seconds. The rivals take turns, so that a change in the machine's speed meets them all."""
    times = [{name: seconds(work) for name, work in rivals.items()} for _ in range(rounds)]
    return {name: statistics.median(own[name] for own in times[rounds // 5 :]) for name in rivals}


@contextmanager
def empty_cache() -> Iterator[Path]:
    """Yields a scratch folder, in which finegrain keeps its cache meanwhile."""
    with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, FINEGRAIN_CACHE=f"{folder}/cache"):
        yield Path(folder)


@contextmanager
def one_core() -> Iterator[None]:
    cores, threads = os.sched_getaffinity(0), torch.get_num_threads()
    os.sched_setaffinity(0, {min(cores)})
    torch.set_num_threads(1)
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)
        torch.set_num_threads(threads)


def processor() -> str:
    """With the instruction sets that decide its speed."""
    flags = set(Path("/proc/cpuinfo").read_text().split())
    found = [flag for flag in ("avx2", "avx512f", "avx512_vnni", "avx512_bf16", "amx_bf16") if flag in flags]
    return f"{environment()['hardware']['processor']} ({', '.join(found)}), {torch.get_num_threads()} thread(s)"
