"""SNGP's time to answer beside the plain classifier's: ResNet-18 at 96 x 144, on random images."""

from functools import partial

import torch
from timing import median_times
from torch import Tensor

from finegrain._util.devices import on_device
from finegrain.models.build import Blueprint
from finegrain.models.network import Network
from finegrain.models.settings import ModelSettings


def classifier(head: str) -> Network:
    settings = ModelSettings.model_validate({"pretrained": False, "image_size": [96, 144], "head": head})
    return on_device(Blueprint(settings, [(str(label),) for label in range(13)]).classifier()).eval()


@torch.no_grad()
def answer(network: Network, images: Tensor) -> Tensor:
    return network(images).logits.cpu()


if __name__ == "__main__":
    networks = {head: classifier(head) for head in ("linear", "sngp")}
    for size, rounds in ((1, 300), (32, 15)):
        images = torch.rand(size, 96, 144, 3, device=networks["sngp"].device).permute(0, 3, 1, 2)
        plain, sngp = median_times(
            {head: partial(answer, net, images) for head, net in networks.items()}, rounds
        ).values()
        print(f"Batch {size}: baseline {1000 * plain:.1f} ms, SNGP {1000 * sngp:.1f} ms, ratio {sngp / plain:.2f}")
