"""The processes that `torchrun` or `accelerate launch` started, and what they do together.

Inside `working_together`, every process must make the same calls here in the same order. Outside it, or with one
process, each call does the plain thing.
"""

import json
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta
from functools import cache
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch import distributed as dist

from finegrain._util.errors import InputError, RunError

T = TypeVar("T")

_asked_device: ContextVar[str | None] = ContextVar("device", default=None)
_is_together = ContextVar("is_together", default=False)


class SharedError(RunError):
    """Every process raises it at the same point, so they can go on to other work together."""


def _is_on_cpu() -> bool:
    is_asked = os.environ.get("ACCELERATE_USE_CPU", "").lower() in ("1", "true", "yes", "on")
    return is_asked or os.environ.get("FINEGRAIN_DEVICE") == "cpu" or not torch.accelerator.is_available()


def _state() -> Any:
    """Only for launched processes: accelerate is slow to import, and refuses some pairs of GPUs even when alone."""
    from accelerate import PartialState

    return PartialState(cpu=_is_on_cpu())  # It joins CPU processes only when it is told that there is no other device.


def device() -> torch.device:
    asked = _asked_device.get() or os.environ.get("FINEGRAIN_DEVICE", "auto")
    if launched() > 1 and asked != "cpu":
        return _state().device
    if asked == "auto":
        return _usable("cpu" if _is_on_cpu() else str(torch.accelerator.current_accelerator()))
    return _usable(asked)


@cache
def _usable(name: str) -> torch.device:
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = str(error).partition("\n")[0][:120]
        raise InputError(
            f"The device '{name}' cannot be used ({reason}). Name cpu, cuda, cuda:1, mps or auto."
        ) from error


@contextmanager
def using_device(name: str | None) -> Iterator[None]:
    token = _asked_device.set(name)
    try:
        yield
    finally:
        _asked_device.reset(token)


def launched() -> int:
    """How many processes the launcher started."""
    return _state().num_processes if int(os.environ.get("WORLD_SIZE", 1)) > 1 else 1


@contextmanager
def working_together(is_together: bool = True) -> Iterator[None]:
    token = _is_together.set(is_together and launched() > 1)
    try:
        yield
    finally:
        _is_together.reset(token)


def size() -> int:
    return dist.get_world_size() if _is_together.get() else 1


def rank() -> int:
    return dist.get_rank() if _is_together.get() else 0


@cache
def _hosts() -> Any:
    """A channel between the CPUs. It never stalls a device, and waits as long as the slowest score may take."""
    return dist.new_group(backend="gloo", timeout=timedelta(days=7))


def on_main_process(work: Callable[[], T]) -> T:
    """Once all have arrived, the first process works alone. All get its result, which must suit JSON, or its error."""
    if size() == 1:
        return work()
    dist.barrier(_hosts())
    outcome: dict[str, Any] = {}
    if rank() == 0:
        try:
            with working_together(False):
                outcome["result"] = work()
        except (InputError, RunError) as error:
            outcome["faults"] = error.faults if isinstance(error, InputError) else str(error)
    message = torch.frombuffer(bytearray(json.dumps(outcome).encode()), dtype=torch.uint8)
    outcome = json.loads(next(each_of(message)).numpy().tobytes())
    if faults := outcome.get("faults"):
        raise SharedError(faults) if isinstance(faults, str) else InputError(*faults)
    return outcome["result"]


def each_of(tensor: Tensor) -> Iterator[Tensor]:
    """Each process's version of a CPU tensor, in their order. Their lengths may differ."""
    for source in range(size()):
        length = torch.tensor(len(tensor))
        dist.broadcast(length, source, _hosts())
        part = tensor.contiguous() if source == rank() else tensor.new_empty(int(length), *tensor.shape[1:])
        dist.broadcast(part, source, _hosts())
        yield part


def summed(tensor: Tensor) -> Tensor:
    if size() > 1:
        dist.all_reduce(tensor := tensor.clone(memory_format=torch.contiguous_format))
    return tensor


def in_parallel(module: nn.Module) -> nn.Module:
    """Under DistributedDataParallel, which averages the gradients while the backward pass still runs."""
    if size() == 1:
        return module
    from accelerate import DistributedDataParallelKwargs

    # A method may leave parameters idle in a step. Batch norm is averaged apart.
    options = DistributedDataParallelKwargs(find_unused_parameters=True, broadcast_buffers=False)
    return accelerator(kwargs_handlers=[options]).prepare_model(module, device_placement=False)


def accelerator(**options: Any) -> Any:
    from accelerate import Accelerator

    return Accelerator(cpu=_is_on_cpu(), mixed_precision="no", dynamo_backend="no", **options)


@torch.no_grad()
def average_statistics(network: nn.Module, share: float) -> None:
    """Make batch norm's statistics those of the whole batch, of which this process had `share`."""
    layers: list[Any] = (
        [m for m in network.modules() if m.training and getattr(m, "running_var", None) is not None]
        if size() > 1
        else []
    )
    if tensors := [tensor for layer in layers for tensor in (layer.running_mean, layer.running_var)]:
        dist.all_reduce(flat := torch.cat(tensors).mul_(share))
        for tensor, part in zip(tensors, flat.split(list(map(len, tensors))), strict=True):
            tensor.copy_(part)


@torch.no_grad()
def broadcast(tensors: Iterable[Tensor]) -> None:
    """Give every process the first one's values."""
    for tensor in tensors if size() > 1 else ():
        dist.broadcast(values := tensor.contiguous(), 0)
        tensor.copy_(values)
