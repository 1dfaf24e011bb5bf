"""The architectures that finegrain defines itself."""

import math
from collections.abc import Callable

from timm.models.resnet import BasicBlock, ResNet
from timm.models.vision_transformer import VisionTransformer
from torch import nn

from finegrain.data.decode import Size
from finegrain.models.backbones.van import van_tiny


def resnet_mini(size: Size) -> nn.Module:
    """A ResNet of 0.3M parameters that keeps the detail of small images and trains from scratch on a CPU."""
    channels = (16, 32, 64, 128)
    net = ResNet(BasicBlock, (1, 1, 1, 1), channels=channels, num_classes=0, zero_init_last=False)
    net.conv1 = nn.Conv2d(3, channels[0], 3, stride=1 if max(size) <= 32 else 2, padding=1, bias=False)
    net.bn1 = nn.BatchNorm2d(channels[0])
    net.maxpool = nn.Identity()
    net.layer1 = nn.Sequential(BasicBlock(channels[0], channels[0]))
    return net


def vit_4m(size: Size) -> nn.Module:
    """A vision transformer of 3.95M parameters at any image size.

    The patch is the smallest that gives at most 200 tokens, and the MLPs take what it leaves of the budget.
    """
    width, depth, budget = 192, 9, 3_950_000
    tokens = {patch: math.ceil(size[0] / patch) * math.ceil(size[1] / patch) for patch in (4, 8, 16, 32)}
    patch = next((patch for patch, count in tokens.items() if count <= 200), 32)
    per_block = (budget - width * (3 * patch**2 + tokens[patch])) / depth
    hidden = 8 * round((per_block - 4 * width**2 - 9 * width) / (2 * width + 1) / 8)
    return VisionTransformer(
        img_size=tuple(patch * math.ceil(side / patch) for side in size),
        patch_size=patch,
        embed_dim=width,
        depth=depth,
        num_heads=3,
        mlp_ratio=(hidden + 0.5) / width,
        num_classes=0,
        dynamic_img_size=any(side % patch for side in size),
        dynamic_img_pad=any(side % patch for side in size),
    )


ARCHITECTURES: dict[str, Callable[[Size], nn.Module]] = {
    "resnet_mini": resnet_mini,
    "vit_4m": vit_4m,
    "van_tiny": van_tiny,
}
