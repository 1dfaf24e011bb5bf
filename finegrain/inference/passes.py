"""A network's outputs on many images."""

from collections.abc import Iterator

import torch
from torch import Tensor

from finegrain.compute import distributed
from finegrain.compute.large_tensors import joined
from finegrain.inference.inputs import Inputs
from finegrain.models.heads.linear import Classifier
from finegrain.models.network import Network
from finegrain.models.outputs import Outputs
from finegrain.runtime.progress import progress

_STORED_LOGITS = 10_000_000
"""Beyond so many, a linear head makes them again from the features when they are read."""


@torch.no_grad()
def outputs_of(network: Network, inputs: Inputs, doing: str = "Running the model") -> Outputs:
    """Processes that work together each take their own stretch of the images, and all get the whole."""
    count, is_divided = len(inputs), 1 < distributed.size() <= len(inputs)
    edges = (count * edge // distributed.size() for edge in (distributed.rank(), distributed.rank() + 1))
    share, device = inputs.subset(slice(*edges)) if is_divided else inputs, network.device

    head = head_of(network) if count * network.num_classes > _STORED_LOGITS and type(network) is Classifier else {}

    def parts() -> Iterator[dict[str, Tensor]]:
        network.eval()
        with progress(doing, len(share)) as advance:
            for batch in share.batches(device):
                found = {"features": network.backbone(batch)} if head and batch.ndim == 2 else network.infer(batch)  # type: ignore[operator]
                yield {name: tensor.float() for name, tensor in found.items() if not (head and name == "logits")}
                advance(len(batch))

    outputs = joined(parts(), len(share))
    for name, tensor in outputs.items() if is_divided else ():
        outputs |= joined(({name: part} for part in distributed.each_of(tensor)), count)
    return Outputs(outputs, head)


def head_of(network: Network) -> dict[str, Tensor]:
    return {name: part.cpu() for name, part in zip(("weight", "bias"), network.linear_map() or (), strict=False)}
