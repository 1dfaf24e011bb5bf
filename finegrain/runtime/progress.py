"""Messages and progress bars, both on standard error."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from finegrain.runtime.launch import is_main_process

log = logging.getLogger("finegrain")
console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


@contextmanager
def progress(description: str, total: float | None) -> Iterator[Callable[[float], None]]:
    """Show a bar, and yield the function that advances it."""
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
    hidden = not ((console.is_terminal or console.is_jupyter) and is_main_process())
    with Progress(*columns, console=console, transient=True, disable=hidden, refresh_per_second=4) as bar:
        task = bar.add_task(description, total=total)
        yield lambda amount: bar.advance(task, amount)
