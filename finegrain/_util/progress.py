"""Messages and progress bars, both on standard error."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from finegrain._util.parallel import is_main_process

log = logging.getLogger("finegrain")
console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)

_SECONDS_BETWEEN_LINES = 30


@contextmanager
def progress(description: str, total: float | None) -> Iterator[Callable[[float], None]]:
    """Show a bar, and yield the function that advances it. Where no bar can be drawn, a line is logged now and then."""
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
    hidden = not ((console.is_terminal or console.is_jupyter) and is_main_process())
    with Progress(*columns, console=console, transient=True, disable=hidden, refresh_per_second=4) as bar:
        task, last_line = bar.add_task(description, total=total), time.monotonic()

        def advance(amount: float) -> None:
            nonlocal last_line
            bar.advance(task, amount)
            if hidden and time.monotonic() - last_line > _SECONDS_BETWEEN_LINES and bar.tasks[0].time_remaining:
                last_line, state = time.monotonic(), bar.tasks[0]
                log.info("%s: %.0f%%, %s left", description, state.percentage, duration(state.time_remaining or 0))

        yield advance


def duration(seconds: float) -> str:
    if seconds < 90:
        return "about a minute" if seconds > 40 else "under a minute"
    return f"about {seconds / 60:.0f} minutes" if seconds < 7200 else f"about {seconds / 3600:.1f} hours"
