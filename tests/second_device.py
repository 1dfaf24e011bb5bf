"""A device whose values really live on the CPU. It notes whatever CUDA or MPS would refuse.

Importing this changes torch for good, so it runs as a process of its own: `second_device.py JOBS.json`.
"""

import gc
import json
import os
import sys
import traceback
from pathlib import Path

import torch
from device_jobs import do
from torch.overrides import TorchFunctionMode
from torch.utils import backend_registration
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

REFUSED, OPERATIONS = set(), [0]


class Backend(backend_registration._DummyBackendModule):
    get_amp_supported_dtype = staticmethod(lambda: [torch.bfloat16])
    get_rng_state = staticmethod(lambda *_: torch.get_rng_state())
    set_rng_state = staticmethod(lambda *_: None)


backend_registration._setup_privateuseone_for_python_backend("standin", Backend())
DEVICE = torch.device("standin", 0)


def refuse(what):
    place = [frame for frame in traceback.extract_stack() if f"{os.sep}finegrain{os.sep}" in frame.filename][-1]
    REFUSED.add(f"{what}, at {Path(place.filename).name}:{place.lineno}")


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        if values.dtype == torch.float64:
            refuse("float64")
        layout = {"strides": values.stride(), "storage_offset": values.storage_offset(), "dtype": values.dtype}
        made = torch.Tensor._make_wrapper_subclass(cls, values.shape, device=DEVICE, **layout)
        made.real_values = values
        return made

    def __tensor_flatten__(self):
        return ["real_values"], None

    @staticmethod
    def __tensor_unflatten__(parts, *_):
        return OnDevice(parts["real_values"])

    def tolist(self):
        return self.real_values.tolist()

    @classmethod
    def __torch_dispatch__(cls, operation, _, arguments=(), options=None):
        return carry_out(operation, *arguments, **options or {})


def carry_out(operation, *arguments, **options):
    OPERATIONS[0] += 1
    name, given = operation.overloadpacket.__name__, tree_leaves((arguments, options))
    tensors = [own for own in given if isinstance(own, torch.Tensor)]
    # A device takes a CPU's scalars, its indices and its copies.
    is_indexing = name in ("index", "index_put", "index_put_", "_index_put_impl_")
    checked = [arguments[0], *arguments[2:3]] if is_indexing else [] if name == "copy_" else tensors
    stays = any(isinstance(own, OnDevice) for own in tensors)
    if stays and any(not isinstance(own, OnDevice) and own.ndim for own in checked):
        refuse(f"{name} mixes devices")
    if options.get("device") is not None:
        stays, options = torch.device(options["device"]).type != "cpu", options | {"device": torch.device("cpu")}
    if stays and options.get("generator") is not None:
        refuse("a CPU's generator")
    plain, plain_options = tree_map_only(OnDevice, lambda own: own.real_values, (arguments, options))
    result = operation(*plain, **plain_options)
    written = {id(getattr(own, "real_values", own)): own for own in tensors if operation._schema.is_mutable}

    def placed(values):
        return written[id(values)] if id(values) in written else OnDevice(values) if stays else values

    result = tree_map_only(torch.Tensor, placed, result)
    if stays and (operation.is_view or torch.Tag.inplace_view in operation.tags):
        return return_and_correct_aliasing(operation, arguments, options, result)
    return result


class FromLists(TorchFunctionMode):
    """torch makes these behind the dispatcher's back."""

    def __torch_function__(self, function, _, arguments=(), options=None):
        options = dict(options or {})
        if function is torch.Tensor.new_tensor:
            return torch.tensor(arguments[1], dtype=options.get("dtype", arguments[0].dtype)).to(arguments[0].device)
        device = options.pop("device", None) if function in (torch.tensor, torch.as_tensor) else None
        result = function(*arguments, **options)
        return result if device is None else result.to(device)


def copy_from(source, target, non_blocking=False):
    getattr(target, "real_values", target).copy_(getattr(source, "real_values", source))
    return target


KERNELS, ATEN = torch.library.Library("aten", "IMPL"), torch.ops.aten
FACTORIES = ATEN.empty.memory_format, ATEN.empty_strided.default, ATEN.arange.start_step, ATEN.eye.m
for factory in (*FACTORIES, ATEN.triu_indices.default):
    KERNELS.impl(factory, lambda *given, factory=factory, **named: carry_out(factory, *given, **named), "PrivateUse1")
KERNELS.impl("_efficientzerotensor", lambda size, **named: torch.zeros(size, **named), "PrivateUse1")
KERNELS.impl("_copy_from", copy_from, "PrivateUse1")


if __name__ == "__main__":
    file, found = Path(sys.argv[1]), {}
    os.environ["FINEGRAIN_DEVICE"] = str(DEVICE)
    torch.set_num_threads(1)
    gc.disable()
    torch.autograd.set_multithreading_enabled(False)
    torch.inference_mode = torch.no_grad  # A wrapper's views need version counters.
    for name, job in json.loads(file.read_text()).items():
        REFUSED.clear()
        before, scores = OPERATIONS[0], []
        try:
            with FromLists():
                scores = list(do(job, file.parent / name, DEVICE).info["scores"])
        except Exception:
            REFUSED.add(traceback.format_exc(-7))
        found[name] = {"refused": sorted(REFUSED), "operations": OPERATIONS[0] - before, "scores": scores}
    file.write_text(json.dumps(found))
