"""Fair timing of rivals on one machine."""

import statistics
import time
from collections.abc import Callable, Mapping


def median_times(rivals: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """In milliseconds. The rivals take turns, so that a change in the machine's speed meets them all."""
    times: dict[str, list[float]] = {name: [] for name in rivals}
    for _ in range(rounds):
        for name, work in rivals.items():
            start = time.perf_counter()
            work()
            times[name].append(1000 * (time.perf_counter() - start))
    return {name: statistics.median(own[rounds // 5 :]) for name, own in times.items()}
