"""What a prediction costs."""

import statistics
import time

import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from finegrain.models.backbones.settings import BackboneSettings
from finegrain.models.network import Network


def count_flops(module: nn.Module, settings: BackboneSettings, device: torch.device) -> int:
    """Of the convolutions and matrix products for one image, with a multiply-add counted as two."""
    # The counter does not see inside every fused attention kernel.
    with torch.no_grad(), sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        module.eval()(settings.blank(1).to(device))
    return counter.get_total_flops()


@torch.no_grad()
def measure_latency(network: Network, settings: BackboneSettings, seconds: float = 0.3) -> float:
    """The median time, in milliseconds, to answer for one image."""
    image = settings.blank(1).to(network.device).movedim(1, -1).contiguous().movedim(-1, 1)
    network.eval()
    times: list[float] = []
    while len(times) < 3 or sum(times) < seconds:
        start = time.perf_counter()
        network.infer(image).logits.cpu()  # The copy waits for an accelerator to finish.
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times[1:])


def measure_cost(network: Network, settings: BackboneSettings) -> dict[str, float]:
    return {
        "parameters": sum(parameter.numel() for parameter in network.parameters()),
        "flops": count_flops(network, settings, network.device),
        "latency_ms": measure_latency(network, settings),
    }
