"""Sending work to Slurm."""

import logging
import math
import os
import re
import shlex
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from finegrain._util import distributed
from finegrain._util.errors import InputError, counted, needs_extra, suggest
from finegrain._util.plugins import load_plugins, loaded_plugins
from finegrain._util.progress import log

_WHOLE_NUMBERS = (
    "array_parallelism", "cpus_per_gpu", "cpus_per_task", "gpus_per_node", "jobs", "max_num_timeout", "nodes",
    "ntasks_per_node", "num_gpus", "signal_delay_s", "tasks_per_node", "timeout_min",
)  # fmt: skip
_SWITCHES = ("exclusive", "stderr_to_stdout", "use_srun")
_FURTHER = "additional_parameters"


def slurm_options(given: str | Mapping[str, Any]) -> dict[str, Any]:
    """A comma starts the next option only if a key follows, so `partition=a,b` stays whole."""
    pairs = list(given.items()) if not isinstance(given, str) else _pairs(given)
    options: dict[str, Any] = {}
    for key, value in pairs:
        if key.startswith(f"{_FURTHER}."):
            key, value = _FURTHER, {key.partition(".")[2]: True if value == "true" else value}
        value = _typed(key, value) if isinstance(value, str) else value
        is_more = key in options and isinstance(value, list | dict)
        options[key] = (options[key] | value if isinstance(value, dict) else options[key] + value) if is_more else value
    return options


def _pairs(text: str) -> list[tuple[str, Any]]:
    parts = [part.partition("=") for part in filter(None, re.split(r",\s*(?=\w[\w.-]*=)", text.strip()))]
    if not all(equals for _, equals, _ in parts):
        raise InputError(f"--slurm {text}: write KEY=VALUE pairs, as in partition=gpu,gpus_per_node=1.")
    return [(key.strip(), value.strip()) for key, _, value in parts]


def _typed(key: str, text: str) -> Any:
    """By the key, and never by the look of the text: an account may be called 2024_001."""
    try:
        if key in _WHOLE_NUMBERS:
            return int(text)
        if key == "mem_gb":
            return float(text)
        if key == "srun_args":
            return shlex.split(text)
        if key == _FURTHER:
            flags = (word.removeprefix("--").partition("=") for word in shlex.split(text))
            return {name: value if equals else True for name, equals, value in flags}
    except ValueError as error:
        wanted = "Give a number" if key not in ("srun_args", _FURTHER) else "Close its quotes"
        raise InputError(f"--slurm: {key} is '{text}'. {wanted}.") from error
    if key in ("setup", "teardown"):
        return [text]
    return {"true": True, "false": False}.get(text.lower(), text) if key in _SWITCHES else text


def minutes(time: str) -> int:
    """Slurm's forms: M, M:S, H:M:S, D-H, D-H:M and D-H:M:S."""
    if not (match := re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+){0,2})", time)):
        raise InputError(f"--slurm: time is '{time}'. Write minutes, 10:00:00 or 2-12.")
    parts = list(map(int, match[2].split(":")))
    if not match[1] and len(parts) < 3:  # These forms start with the minutes.
        parts.insert(0, 0)
    hours, whole_minutes, seconds = [*parts, 0, 0][:3]
    return (int(match[1] or 0) * 24 + hours) * 60 + whole_minutes + math.ceil(seconds / 60)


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
        log.info("Waiting for %s. The logs are in %s", counted(len(jobs), "job"), logs)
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
