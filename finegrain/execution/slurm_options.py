"""The text of `--slurm`, as the values that submitit takes."""

import math
import re
import shlex
from collections.abc import Mapping
from typing import Any

from finegrain.runtime.errors import InputError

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
