"""A network's derivatives with respect to some of its parameters, without ever forming a matrix of them."""

import warnings
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property

import torch
from torch import Tensor
from torch.func import functional_call, jvp, vjp, vmap
from torch.nn.attention import SDPBackend, sdpa_kernel

from finegrain._util.errors import InputError, suggest
from finegrain.models.backbones.base import Backbone
from finegrain.models.network import Network

_FLOATS_AT_ONCE = 40_000_000

warnings.filterwarnings("ignore", "`torch.jit.script` is deprecated")  # torch's own forward mode calls it.


def covered(sizes: Mapping[str, int], part: str) -> list[str]:
    """The names of the parameters in `all`, in the `head`, or in the modules of a given name."""
    names = [name for name in sizes if part == "all" or f".{part}." in f".{name}."]
    if not names and part == "head" and sizes:  # A user's own module: its last layer.
        names = [name for name in sizes if name.rpartition(".")[0] == list(sizes)[-1].rpartition(".")[0]]
    if not names:
        modules = {piece for name in sizes for piece in name.split(".")[:-1] if not piece.isdecimal()}
        raise InputError(f"the model has no part '{part}'. {suggest(part, ['all', *modules]).rstrip('.')}")
    return names


class Linearised:
    def __init__(self, network: Network, part: str) -> None:
        self.network, every = network.eval(), dict(network.named_parameters())
        self.point = {name: every[name].detach().contiguous() for name in covered(network.parameter_sizes(), part)}
        self.size = sum(parameter.numel() for parameter in self.point.values())

    def shortcut(self, images: Tensor) -> Tensor:
        """The backbone's features, where they can stand in for the images because no covered parameter is in it."""
        backbone = getattr(self.network, "backbone", None)
        is_outside = isinstance(backbone, Backbone) and not any(name.startswith("backbone.") for name in self.point)
        if not is_outside or not self.network.takes_features:
            return images
        with torch.no_grad():
            return self.network.backbone(images)  # type: ignore[operator]

    def _logits(self, point: dict[str, Tensor], images: Tensor) -> Tensor:
        with sdpa_kernel(SDPBackend.MATH):  # Fused attention has no forward-mode derivative.
            return functional_call(self.network, point, (images,))["logits"]

    @torch.no_grad()
    def ggn_product(self, batches: Iterable[Tensor], vector: Tensor) -> Tensor:
        """Σ Jᵀ H J v over the images."""
        total = torch.zeros_like(vector)
        tangent, sums = (self._unflatten(flat) for flat in (vector, total))
        for images in batches:

            def logits_at(point: dict[str, Tensor], images: Tensor = images) -> Tensor:
                return self._logits(point, images)

            logits, change = jvp(logits_at, (self.point,), (tangent,))[:2]
            change = self.network.task.hessian_product(logits, change)
            for name, gradient in vjp(logits_at, self.point)[1](change)[0].items():
                sums[name] += gradient
        return total

    def _unflatten(self, flat: Tensor) -> dict[str, Tensor]:
        parts = flat.split([parameter.numel() for parameter in self.point.values()])
        return {name: part.view(self.point[name].shape) for name, part in zip(self.point, parts, strict=True)}

    @torch.no_grad()
    def gradients(self, images: Tensor, weighted: bool = False) -> Iterator[tuple[slice, Tensor]]:
        """Blocks of images x outputs x parameters of bounded size, with their images' places. Each overwrites the last.

        They are the rows of J, or with `weighted` those of R J, whose squares sum to the GGN's diagonal.
        """
        outputs, rows = self.network.num_classes, max(1, _FLOATS_AT_ONCE // self.size)
        count = max(1, rows // outputs)
        for start in range(0, len(images), count):
            some = images[start : start + count]
            identity = torch.eye(outputs, device=images.device).expand(len(some), -1, -1)
            root = self.network.task.hessian_root(self.network(some).logits) if weighted else identity
            for directions in root.split(rows, dim=1):
                parts = (self._rows if len(some) == 1 else vmap(self._rows))(some.squeeze(0), directions.squeeze(0))
                block = self._buffer[: directions.shape[:2].numel() * self.size].view(*directions.shape[:2], self.size)
                yield (
                    slice(start, start + len(some)),
                    torch.cat([part.reshape(*block.shape[:2], -1) for part in parts], 2, out=block),
                )

    @cached_property
    def _buffer(self) -> Tensor:
        """Fresh memory of this size would take longer to get than the gradients take to compute."""
        return next(iter(self.point.values())).new_empty(max(self.size, _FLOATS_AT_ONCE))

    def _rows(self, image: Tensor, directions: Tensor) -> list[Tensor]:
        pull_back = vjp(lambda point: self._logits(point, image.unsqueeze(0))[0], self.point)[1]
        return list(vmap(pull_back)(directions)[0].values())
