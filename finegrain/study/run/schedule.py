"""Carrying out many plans: each shared init first and once, and going on past those that fail."""

import traceback
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from finegrain._util import distributed
from finegrain._util.errors import InputError, RunError
from finegrain._util.progress import log
from finegrain.study.plan.plan import Plan
from finegrain.study.run.folder import has_weights, init_folder, needs_init
from finegrain.study.run.train import execute, init_network, skip_finished


@dataclass
class Task:
    plan: Plan
    folder: Path | None
    """None for an init that is not itself one of the runs."""

    @property
    def awaits_init(self) -> bool:
        return needs_init(self.plan, self.folder or init_folder(self.plan))

    def __call__(self) -> str | None:
        """Why it failed, if it did."""
        try:
            execute(self.plan, self.folder) if self.folder else init_network(self.plan)
        except Exception as error:
            if distributed.launched() > 1 and not isinstance(error, distributed.SharedError):
                raise  # The other processes do not know of it, and would wait for this one.
            if isinstance(error, InputError | RunError):
                return str(error)
            log.error("%s", traceback.format_exc().rstrip())  # Most likely a user's own method.
            return f"{type(error).__name__}: {error}"
        return None


Runner = Callable[[Sequence[Task]], Iterable[str | None]]
"""Does tasks that do not depend on each other, and gives each one's outcome."""


def one_by_one(tasks: Sequence[Task]) -> Iterable[str | None]:
    return (task() for task in tasks)


def carry_out(plans: dict[Path, Plan], runner: Runner = one_by_one) -> dict[Path, str]:
    """Returns why each failed run failed."""
    tasks = [Task(plan, folder) for folder, plan in plans.items()]
    with distributed.working_together():
        done = distributed.on_main_process(lambda: [skip_finished(plan, folder) for folder, plan in plans.items()])
        tasks = _with_inits([task for task, is_done in zip(tasks, done, strict=True) if not is_done])
    failures: dict[Path, str] = {}
    untrained: dict[str, str] = {}

    def note(task: Task, reason: str) -> None:
        log.error("%s failed: %s", task.plan.folder_name, reason)
        if task.folder:
            failures[task.folder] = reason
        if not (task.folder and has_weights(task.plan, task.folder)):
            untrained[task.plan.training_key] = reason

    for depth in sorted({task.plan.depth for task in tasks}):
        ready = []
        for task in (task for task in tasks if task.plan.depth == depth):
            init = task.plan.init
            if init and init.training_key in untrained and task.awaits_init:
                note(task, f"its init, {init.recipe.name}, failed: {untrained[init.training_key]}")
            else:
                ready.append(task)
        for task, reason in zip(ready, runner(ready) if ready else (), strict=True):
            if reason:
                note(task, reason)
    return failures


def _with_inits(tasks: list[Task]) -> list[Task]:
    keys = {task.plan.training_key for task in tasks}
    for task in tasks:  # The list grows, as an init may have one too.
        init = task.plan.init
        if init and init.training_key not in keys and task.awaits_init and not has_weights(init, init_folder(init)):
            keys.add(init.training_key)
            tasks.append(Task(init, None))
    return tasks
