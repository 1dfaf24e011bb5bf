"""Sending tasks to Slurm, through submitit."""

import logging
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from finegrain.compute import distributed
from finegrain.config.settings import typed
from finegrain.execution.schedule import Runner, Task
from finegrain.runtime.errors import InputError, needs_extra, suggest
from finegrain.runtime.progress import log

_COMMON = ("name", "timeout_min", "mem_gb", "nodes", "cpus_per_task", "gpus_per_node", "tasks_per_node")
_DEFAULTS = {"name": "finegrain", "timeout_min": 720, "cpus_per_task": 4}


@dataclass
class _Job:
    task: Task

    def __call__(self) -> str | None:
        import submitit

        if submitit.JobEnvironment().num_tasks > 1:
            submitit.helpers.TorchDistributedEnvironment().export(set_cuda_visible_devices=False)
        log.addHandler(logging.StreamHandler(sys.stdout))
        log.setLevel(logging.INFO)
        return self.task()

    def checkpoint(self) -> Any:
        """submitit queues this again when the job is pre-empted or out of time, and the run then resumes."""
        import submitit

        return submitit.helpers.DelayedSubmission(self)


def slurm_runner(options: str | Mapping[str, Any], logs: Path) -> Runner:
    """`options` are submitit's, without their prefix `slurm_`, as in `partition=gpu,gpus_per_node=1`."""
    with needs_extra("slurm", "--slurm"):
        import submitit
    if distributed.launched() > 1:
        raise InputError("--slurm: start this without a launcher. Ask for several devices with tasks_per_node.")
    given = _parsed(options) if isinstance(options, str) else dict(options)
    try:
        executor = submitit.AutoExecutor(logs, cluster=given.pop("cluster", "slurm"))
    except (RuntimeError, ValueError) as error:
        raise InputError(f"--slurm: {error} Run this on the cluster's login node.") from error
    known = {*_COMMON, *submitit.SlurmExecutor._valid_parameters()}
    if unknown := [key for key in given if key not in known]:
        raise InputError(*(f"--slurm: there is no option '{key}'. {suggest(key, known)}" for key in unknown))
    try:
        executor.update_parameters(
            **_DEFAULTS | {key if key in _COMMON else f"slurm_{key}": given[key] for key in given}
        )
    except (AssertionError, ValueError, TypeError) as error:
        raise InputError(f"--slurm: {error}. Correct it.") from error

    def run(tasks: Sequence[Task]) -> Iterator[str | None]:
        try:
            with submitit.helpers.clean_env():  # This process may itself be in a job.
                jobs = executor.submit_array([_Job(task) for task in tasks])
        except submitit.core.utils.FailedJobError as error:
            raise InputError(f"--slurm: Slurm refused the jobs ({str(error).strip()}). Check the options.") from error
        log.info("Waiting for %d job(s), whose logs are in %s", len(jobs), logs)
        try:
            for job in jobs:
                try:
                    yield job.results()[0]
                except (submitit.core.utils.UncompletedJobError, submitit.core.utils.FailedJobError):
                    yield f"its job {job.job_id} ended early. See {job.paths.stderr}"
        except KeyboardInterrupt:
            for job in jobs:
                job.cancel(check=False)
            raise

    return run


def _parsed(text: str) -> dict[str, Any]:
    """A comma starts the next option only if a key follows, so `partition=a,b` stays whole."""
    options: dict[str, Any] = {}
    for assignment in filter(None, re.split(r",\s*(?=\w+=)", text.strip())):
        key, equals, value = assignment.partition("=")
        if not equals:
            raise InputError(f"--slurm {text}: write KEY=VALUE pairs, as in partition=gpu,gpus_per_node=1.")
        options[key.strip()] = typed(value.strip())
    return options
