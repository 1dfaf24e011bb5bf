"""What a launcher or a cluster has told this process."""

import os


def is_main_process() -> bool:
    """Of the processes that a launcher starts, this one speaks for all."""
    return os.environ.get("RANK", "0") == "0"


def usable_cores() -> int:
    """This process's share of the cores that its job may use."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, cores // int(os.environ.get("LOCAL_WORLD_SIZE", 1)))
