"""What a prediction costs."""

import statistics
import time

import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from finegrain.files.pictures import Size
from finegrain.models.network import Network


def count_flops(module: nn.Module, size: Size, device: torch.device) -> int:
    """Of the convolutions and matrix products for one image, with a multiply-add counted as two."""
    # The counter does not see inside every fused attention kernel.
    with torch.no_grad(), sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        module.eval()(torch.zeros(1, 3, *size, device=device))
    return counter.get_total_flops()


@torch.no_grad()
def measure_latency(network: Network, size: Size, seconds: float = 0.3) -> float:
    """The median time, in milliseconds, to answer for one image."""
    image = torch.zeros(1, 3, *size, device=network.device).contiguous(memory_format=torch.channels_last)
    network.eval()
    times: list[float] = []
    while len(times) < 3 or sum(times) < seconds:
        start = time.perf_counter()
        network(image).logits.cpu()  # The copy waits for an accelerator to finish.
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times[1:])


def measure_cost(network: Network, size: Size) -> dict[str, float]:
    return {
        "parameters": sum(parameter.numel() for parameter in network.parameters()),
        "flops": count_flops(network, size, network.device),
        "latency_ms": measure_latency(network, size),
    }
