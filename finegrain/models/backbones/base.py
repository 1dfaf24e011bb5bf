"""What every backbone has: its preprocessing, and a part that may be frozen."""

import threading
from typing import Any, Self

import torch
from timm.data.constants import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d

from finegrain._util.devices import memory_format
from finegrain._util.errors import InputError, suggest
from finegrain._util.hashing import digest
from finegrain._util.tensors import tensors_digest
from finegrain.data.decode import Size
from finegrain.models.backbones import engines, huggingface
from finegrain.models.backbones.engines import Engine
from finegrain.models.backbones.int8 import int8_engine
from finegrain.models.backbones.readouts import Readouts
from finegrain.models.backbones.repositories import DESCRIPTION
from finegrain.models.backbones.settings import VIEW_COUNTS, BackboneSettings
from finegrain.models.backbones.stems import Stem

_BUILDING = threading.Lock()


class Normalise(nn.Module):
    """Preprocessing is a layer, so that it travels with the weights."""

    mean: Tensor
    std: Tensor

    def __init__(self, mean: Any = IMAGENET_DEFAULT_MEAN, std: Any = IMAGENET_DEFAULT_STD, *, pooling: int = 1) -> None:
        super().__init__()
        self.pooling = pooling
        for name, values in (("mean", mean), ("std", std)):
            self.register_buffer(name, (torch.ones(3) * torch.tensor(values)).view(1, 3, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        if self.pooling > 1:
            images = avg_pool2d(images, self.pooling)
        # With the channels last, torch is three times as fast on a whole row of values as on three.
        row, layout = (1, 3, 1, images.shape[-1]), memory_format(images.device)
        mean, std = (part.expand(row).contiguous(memory_format=layout) for part in (self.mean, self.std))
        return (images - mean).div_(std)


class Backbone(nn.Module):
    def __init__(self, net: nn.Module, normalise: Normalise, settings: BackboneSettings) -> None:
        super().__init__()
        self.normalise, self.net, self.settings = normalise, net, settings
        self.is_frozen = settings.freeze == "all"
        self._frozen = _freeze(self.root, settings.freeze)
        self.stem: Stem | None = None
        self._engines: dict[torch.device, Engine] = {}
        self.widths = self._measure_widths()
        """Of each read-out."""
        self.width = sum(self.widths)
        self.train()

    def __getstate__(self) -> dict[str, Any]:
        """A copy compiles its own engines."""
        return super().__getstate__() | {"_engines": {}}

    @torch.no_grad()
    def _measure_widths(self) -> list[int]:
        black = torch.zeros(1, 3, *self.settings.image_size, device=self.device)
        blank, reader = self.eval().normalise(black), self.reader
        return [part.shape[1] for part in (reader.parts(blank) if isinstance(reader, Readouts) else [reader(blank)])]

    @property
    def reader(self) -> nn.Module:
        """Normalised images to features."""
        return self.net if self.settings.readout == ["class"] else Readouts(self.net, self.settings.readout)

    @property
    def members(self) -> list["Backbone"]:
        """The backbones that this one consists of. Each has its own entry in the cache."""
        return [self]

    @property
    def device(self) -> torch.device:
        return self.normalise.mean.device

    @property
    def arithmetic(self) -> str:
        return engines.arithmetic(self.settings.inference, self.device) if self.is_frozen else "fp32"

    @property
    def root(self) -> nn.Module:
        """The module that the names of stages start from."""
        return self.net.model if isinstance(self.net, huggingface.Transformer) else self.net

    def forward(self, images: Tensor) -> Tensor:
        if images.ndim == 2:  # From the cache: the features of a frozen backbone, or the output of its frozen part.
            return self.stem.resume(self.net, images) if self.stem else images
        return self._mean_of_views(self.reader, images)

    def _mean_of_views(self, read: Engine, images: Tensor) -> Tensor:
        if (count := VIEW_COUNTS[self.settings.views]) == 1:
            return read(self.normalise(images))
        return torch.stack([read(self.normalise(view_of(images, number))) for number in range(count)]).mean(dim=0)

    def find_stem(self) -> bool:
        """Whether a part is frozen whose output can stand in for the images from now on."""
        if self._frozen and not self.is_frozen:
            sample = torch.rand(2, 3, *self.settings.image_size, generator=torch.Generator().manual_seed(0))
            was_training = self.training
            self.stem = Stem.of(self.eval().net, self._frozen, sample.to(self.device))
            self.train(was_training)
        return self.stem is not None

    def frozen_part(self, images: Tensor) -> Tensor:
        """What the cache holds for these images. It may pass no gradient."""
        if self.stem:
            return self.stem.run(self.net, self.normalise(images))
        if self.arithmetic == "fp32":
            return self(images)
        with _BUILDING:
            if self.device not in self._engines:
                self._engines[self.device] = self._engine()
        return self._mean_of_views(self._engines[self.device], images)

    def taking(self, size: Size) -> "Backbone":
        """The same network for inputs of a whole multiple of its size, which it pools down."""
        mean, std = (part.flatten().tolist() for part in (self.normalise.mean, self.normalise.std))
        normalise = Normalise(mean, std, pooling=size[0] // self.settings.image_size[0]).to(self.device)
        return Backbone(self.net, normalise, self.settings.model_copy(update={"image_size": size})).train(self.training)

    def as_cached(self, features: Tensor) -> Tensor:
        """The input that gives these features, with no image."""
        return features

    def _engine(self) -> Engine:
        if self.arithmetic == "bf16":
            return engines.bf16_engine(self.reader)
        return int8_engine(self.reader, self.settings.blank(1).to(self.device), self.digest())

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for module in self._frozen:  # Frozen batch norm keeps its statistics too.
            module.eval()
        return self

    def architecture(self) -> dict[str, Any]:
        """What builds it again with no hub, where its name alone would not."""
        return self.net.config if isinstance(self.net, huggingface.Transformer) else getattr(self.net, DESCRIPTION, {})

    def digest(self) -> str:
        """Of all that the frozen part's output depends on."""
        architecture = self.architecture() or self.settings.names[0].removeprefix("timm/")
        if self.is_frozen:
            views = [] if self.settings.views == "one" else [self.settings.views]
            pooling = [] if self.normalise.pooling == 1 else [self.normalise.pooling]
            weights = tensors_digest(self.state_dict())
            return digest(architecture, weights, self.settings.readout, self.arithmetic, *views, *pooling)
        fixed = {name: parameter for name, parameter in self.named_parameters() if not parameter.requires_grad}
        buffers = nn.ModuleList([self.normalise, *self._frozen]).named_buffers()
        return digest(architecture, tensors_digest(fixed | dict(buffers)), self.settings.freeze)


def view_of(images: Tensor, number: int) -> Tensor:
    """The first two are the mirror images, the first four the flips, and all eight the turns and flips of a square."""
    images = images.flip(3) if number % 2 else images
    images = images.flip(2) if number // 2 % 2 else images
    return images.transpose(2, 3) if number // 4 else images


def walk_to(
    root: nn.Module, stage: str, purpose: str, others: list[str]
) -> tuple[list[nn.Module], nn.Module, list[tuple[str, nn.Module]]]:
    """The modules that are declared before the named stage, the stage, and those after it with their names."""
    names = [name for name, _ in root.named_modules() if name]
    if stage not in names:
        stages = [name for name in names if "." not in name or name.rpartition(".")[2].isdecimal()]
        raise InputError(f"the backbone has no stage '{stage}' to {purpose}. {suggest(stage, [*others, *stages])}")
    before: list[nn.Module] = []
    after: list[tuple[str, nn.Module]] = []
    prefix = ""
    for step in stage.split("."):
        children = list(root.named_children())
        place = [name for name, _ in children].index(step)
        before += [child for _, child in children[:place]]
        after = [(prefix + name, child) for name, child in children[place + 1 :]] + after
        root, prefix = children[place][1], f"{prefix}{step}."
    return before, root, after


def _freeze(root: nn.Module, stage: str | None) -> list[nn.Module]:
    """Stop the training of `stage` and of all that is declared before it. Returns those modules."""
    if stage is None or stage == "none":
        return []
    if stage == "all":
        return [root.requires_grad_(False)]
    before, last, after = walk_to(root, stage, "freeze", ["all"])
    root.requires_grad_(False)  # This takes in loose parameters too, such as position embeddings.
    for _, module in after:
        module.requires_grad_(True)
    return [*before, last]
