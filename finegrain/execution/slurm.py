"""Sending tasks to Slurm, through submitit."""

import logging
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from finegrain.compute import distributed
from finegrain.execution.slurm_options import minutes, slurm_options
from finegrain.runtime.errors import InputError, needs_extra, suggest
from finegrain.runtime.plugins import load_plugins, loaded_plugins
from finegrain.runtime.progress import log

_COMMON = ("name", "timeout_min", "mem_gb", "nodes", "cpus_per_task", "gpus_per_node", "tasks_per_node")
_DEFAULTS = {"name": "finegrain", "timeout_min": 720, "cpus_per_task": 4}
_REQUEUES = 100
_FOR_SUBMITTING = ("SBATCH_", "SLURM_CONF", "SLURM_CLUSTERS", "SLURM_JWT")
JOBS = 8
"""Pictures are divided among so many, unless `jobs` says otherwise."""

Work = Callable[[], str | None]
"""Returns why it failed, if it did."""


@dataclass
class _Plugins:
    """When submitit hands a job over, these are loaded first, so that the task finds their classes."""

    files: list[Path]

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.files = state["files"]
        load_plugins(self.files)


@dataclass
class _Job:
    plugins: "_Plugins"
    task: Work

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


def slurm_runner(options: str | Mapping[str, Any], logs: Path) -> Callable[[Sequence[Work]], Iterator[str | None]]:
    """`options` are submitit's, without their prefix `slurm_`, as in `partition=gpu,gpus_per_node=1`."""
    with needs_extra("slurm", "--slurm"):
        import submitit
    if distributed.launched() > 1:
        raise InputError("--slurm: start this without a launcher. Ask for several devices with tasks_per_node.")
    given = slurm_options(options)
    if "time" in given:  # submitit tells a job that is out of time from a pre-empted one by its minutes.
        given["timeout_min"] = minutes(str(given.pop("time")))
    cluster, requeues = given.pop("cluster", "slurm"), given.pop("max_num_timeout", _REQUEUES)
    if not isinstance(requeues, int):
        raise InputError(f"--slurm: max_num_timeout is '{requeues}'. Give the number of times to requeue a job.")
    defaults = {
        key: value for key, value in _DEFAULTS.items() if not (key == "cpus_per_task" and "cpus_per_gpu" in given)
    }
    try:
        executor = submitit.AutoExecutor(logs, cluster=cluster, slurm_max_num_timeout=requeues)
    except (RuntimeError, ValueError) as error:
        raise InputError(f"--slurm: {error} Run this on the cluster's login node.") from error
    known = {"max_num_timeout", *_COMMON, *submitit.SlurmExecutor._valid_parameters()}
    if unknown := [key for key in given if key not in known]:
        raise InputError(*(f"--slurm: there is no option '{key}'. {suggest(key, known)}" for key in unknown))
    try:
        executor.update_parameters(
            **defaults | {key if key in _COMMON else f"slurm_{key}": given[key] for key in given}
        )
    except (AssertionError, ValueError, TypeError) as error:
        raise InputError(f"--slurm: {error}. Correct it.") from error

    def run(tasks: Sequence[Work]) -> Iterator[str | None]:
        try:
            with _outside_any_job():
                jobs = executor.submit_array([_Job(_Plugins(loaded_plugins()), task) for task in tasks])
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


def processes_per_job(options: str | Mapping[str, Any]) -> int:
    given = slurm_options(options)
    return int(given.get("nodes", 1)) * int(given.get("tasks_per_node", given.get("ntasks_per_node", 1)))


@contextmanager
def _outside_any_job() -> Iterator[None]:
    """This process may itself be in a job. What the user or the site has set for submitting stays."""
    import submitit

    kept = {name: value for name, value in os.environ.items() if name.startswith(_FOR_SUBMITTING)}
    with submitit.helpers.clean_env():
        os.environ.update(kept)
        yield
