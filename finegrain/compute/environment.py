"""The machine and the libraries that a run records."""

import os
import platform
import sys
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from finegrain.compute import distributed

_LIBRARIES = ("torch", "torchvision", "timm", "accelerate", "albumentations", "numpy", "pillow")


def environment() -> dict[str, Any]:
    device, processor = distributed.device(), platform.processor() or platform.machine()
    with suppress(OSError, StopIteration):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        processor = next(line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    hardware = {
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
        "processor": processor,
        "cores": os.cpu_count(),
        "threads": torch.get_num_threads(),
        "processes": distributed.launched(),
    }
    libraries = [*_LIBRARIES, "transformers"] if "transformers" in sys.modules else _LIBRARIES
    return {
        "versions": {"python": platform.python_version()} | {name: version(name) for name in libraries},
        "hardware": hardware,
    }
