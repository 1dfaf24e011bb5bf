"""What a launcher or a cluster has told this process."""

import os


def is_main_process() -> bool:
    """Of the processes that a launcher starts, this one speaks for all."""
    return os.environ.get("RANK", "0") == "0"


def usable_cores() -> int:
    """This process's share of the cores that its job may use."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    processes = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    # Slurm's own tasks each have their cores already. Those that a launcher starts within one task share them.
    if "SLURM_LOCALID" in os.environ and "TORCHELASTIC_RUN_ID" not in os.environ:
        granted = os.environ.get("SLURM_CPUS_PER_TASK", "")
        if granted.isdecimal():
            return min(cores, int(granted))
        if cores * processes <= int(os.environ.get("SLURM_CPUS_ON_NODE", 0)):
            return cores
    return max(1, cores // processes)
