"""A network's outputs on many images."""

from collections.abc import Iterator

import torch
from torch import Tensor

from finegrain.compute import distributed
from finegrain.compute.large_tensors import joined
from finegrain.inference.inputs import Inputs
from finegrain.models.network import Network
from finegrain.models.outputs import Outputs
from finegrain.runtime.progress import progress


@torch.no_grad()
def outputs_of(network: Network, inputs: Inputs, doing: str = "Running the model") -> Outputs:
    """Processes that work together each take their own stretch of the images, and all get the whole."""
    count, is_divided = len(inputs), 1 < distributed.size() <= len(inputs)
    edges = (count * edge // distributed.size() for edge in (distributed.rank(), distributed.rank() + 1))
    own, device = inputs.subset(slice(*edges)) if is_divided else inputs, network.device

    def parts() -> Iterator[dict[str, Tensor]]:
        network.eval()
        with progress(doing, len(own)) as advance:
            for batch in own.batches(device):
                yield {name: tensor.float() for name, tensor in network(batch).items()}
                advance(len(batch))

    outputs = joined(parts(), len(own))
    for name, tensor in outputs.items() if is_divided else ():
        outputs |= joined(({name: part} for part in distributed.each_of(tensor)), count)
    return Outputs(outputs)
