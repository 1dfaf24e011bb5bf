"""Tuning a backbone on a user's pictures, with the one training loop."""

import copy
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, cast

import pandas as pd
import torch
from numpy.random import Generator
from pydantic import ConfigDict
from torch import Tensor, nn
from torch.nn.functional import batch_norm, cross_entropy, normalize

from finegrain._util.config import validate
from finegrain._util.errors import Faults
from finegrain._util.hashing import digest
from finegrain._util.locks import locked
from finegrain._util.paths import cache_folder
from finegrain._util.tensors import load_tensors, read_tensor_info, save_tensors
from finegrain._util.yaml import Document, Place
from finegrain.data.imageset import ImageSet
from finegrain.data.loader import Batch
from finegrain.methods.base import Method, Session
from finegrain.models.backbones.base import Backbone
from finegrain.models.backbones.readouts import blocks_of
from finegrain.models.backbones.settings import TUNED, Views
from finegrain.models.backbones.side_by_side import SideBySide
from finegrain.models.build import Blueprint
from finegrain.models.features import outputs_of
from finegrain.models.network import Network
from finegrain.models.settings import ModelSettings
from finegrain.models.standardise import Standardise
from finegrain.training.data import TrainingJob
from finegrain.training.loop import train_network
from finegrain.training.settings import TrainSettings

_SCALE, _SMOOTHING = 16, 0.1
_LOWEST_RATE, _HIGHEST_RATE, _FEW_BLOCKS = 1e-5, 1e-4, 4
_FOR_MEANS, _SMALLEST_BATCH = 8, 4
_REVISION = 3
"""Raise it when the same settings come to give other weights, so that the cache is not used."""
_REPLICATE = 1
"""OpenCV's border mode that repeats the edge, which keeps a plain background plain."""
_GPU_RATE, _GPU_DECAY, _GPU_BATCH, _FULL_DEPTH, _FEWEST_STEPS = 5e-5, 0.85, 64, 12, 12
_TINT = {"name": "RGBShift", **{f"{band}_shift_limit": [-10, 10] for band in "rgb"}}


class _CosineNetwork(Network):
    def __init__(self, backbone: Backbone, classes: int) -> None:
        super().__init__()
        self.backbone, self.num_classes, self.standardise = backbone, classes, Standardise(backbone.width)
        self.directions = nn.Parameter(torch.zeros(classes, backbone.width))

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        features = self.backbone(images).float()
        centred = self.standardise(features)
        # One step can shift all the features by more than close classes differ, so each batch is centred anew.
        if len(features) >= _SMALLEST_BATCH:
            centred = batch_norm(centred, None, None, training=True, eps=0.01)
        return {"logits": _SCALE * normalize(centred) @ normalize(self.directions).T, "features": features}


class _CosineTuning(Method):
    """The head starts at the class means, so that the first steps do not wreck the pretrained features."""

    model_config = ConfigDict(arbitrary_types_allowed=True)
    name: str = "cosine_tuning"
    backbone: Backbone

    def build(self, blueprint: Blueprint) -> Network:
        return _CosineNetwork(self.backbone, len(blueprint.classes))

    @torch.no_grad()
    def start(self, model: Any, session: Session) -> None:
        rows = pd.Series(session.train_labels.numpy()).groupby(session.train_labels.numpy()).head(_FOR_MEANS)
        features = outputs_of(model, session.train.subset(rows.index.to_numpy())).features.to(model.device)
        model.standardise.fit(features)
        sums = model.directions.index_add(
            0, torch.tensor(rows.to_numpy()).to(model.device), model.standardise(features)
        )
        model.directions.copy_(normalize(sums))

    def losses(self, model: Any, batch: Batch, rng: Generator) -> dict[str, Tensor]:
        return {"known": cross_entropy(model(batch.images).logits.float(), batch.targets, label_smoothing=_SMOOTHING)}


@dataclass(frozen=True)
class Tuning:
    """How a backbone is to be tuned."""

    epochs: int
    frozen_blocks: int
    symmetry: Views
    given: Mapping[str, Any]
    """The user's own keys of the `train` block."""

    def learning_rate(self, member: Backbone) -> float:
        """The steps of all the blocks add up, so a rate that suits four of them wipes out what eight have learnt."""
        tuned_blocks = max(_FEW_BLOCKS, len(blocks_of(member.net)) - self.frozen_blocks)
        return max(_LOWEST_RATE, _HIGHEST_RATE * (_FEW_BLOCKS / tuned_blocks) ** 2)

    def settings(self, member: Backbone, epochs: int, pictures: int) -> TrainSettings:
        usual = {
            "lr": self.learning_rate(member),
            "weight_decay": 0.05,
            "warmup": 0.1,
            "batch_size": 16,
            "clip_norm": 1.0,
        }
        steps = self._augmentation()
        if member.device.type != "cpu":  # There is time for all the blocks, and for larger batches.
            # A shallow copy's steps are quicker, so it takes more and smaller ones.
            largest = _GPU_BATCH * min(_FULL_DEPTH, len(blocks_of(member.net)) or _FULL_DEPTH) // _FULL_DEPTH
            usual["batch_size"] = max(usual["batch_size"], min(largest, pictures // _FEWEST_STEPS))
            usual |= {"lr": max(usual["lr"], _GPU_RATE), "layer_decay": _GPU_DECAY, "workers": 0}
            steps.append(_TINT)
        fixed = {"epochs": epochs, "checkpoint": "last"}
        data, faults = usual | {"augment": steps} | dict(self.given) | fixed, Faults()
        settings = validate(TrainSettings, Document(data, {(): Place("--set train")}), faults)
        faults.raise_any()
        return settings

    def _augmentation(self) -> list[dict[str, Any]]:
        """A subject that gains from flipped views has no upright, and may be turned by any angle."""
        angle = 180 if self.symmetry in ("flips", "turns") else 10
        moves = {"rotate": [-angle, angle], "scale": [0.9, 1.1], "translate_percent": [-0.04, 0.04]}
        steps: list[dict[str, Any]] = [{"name": "Affine", **moves, "border_mode": _REPLICATE, "p": 0.9}]
        steps.append({"name": "RandomGamma"})
        return steps if self.symmetry == "one" else [{"name": "HorizontalFlip"}, *steps]

    def trainable(self, member: Backbone) -> Backbone:
        net, names = (
            copy.deepcopy(member.net).requires_grad_(True),
            {block: n for n, block in member.root.named_modules()},
        )
        last_frozen = names[blocks_of(member.net)[self.frozen_blocks - 1]] if self.frozen_blocks else None
        return Backbone(
            net, member.normalise, member.settings.model_copy(update={"freeze": last_frozen, "views": "one"})
        )

    def seconds_per_picture(self, member: Backbone) -> float:
        """Of a training step here. The first two warm the device up."""
        backbone, images, started = self.trainable(member), member.settings.blank(16).to(member.device), 0.0
        for _ in range(2 if images.is_cpu else 3):
            started = time.perf_counter()
            backbone(images).sum().backward()
            next(weight.grad for weight in backbone.parameters() if weight.grad is not None).cpu()
        return (time.perf_counter() - started) / len(images)

    def tuned(self, member: Backbone, images: ImageSet, epochs: int) -> Backbone:
        """A frozen copy that has learnt these labelled rows, and no others. The cache lets it go on after a kill."""
        backbone, settings = self.trainable(member), self.settings(member, epochs, len(images))
        made_of = (
            member.digest(),
            member.settings.input_name,
            *(images.table[name].tolist() for name in ("hash", "lineage")),
        )
        folder = cache_folder("inits") / "tuned" / digest(made_of, self.frozen_blocks, settings.dump(), _REVISION)
        weights, checkpoint = folder / "model.safetensors", folder / "checkpoint.safetensors"
        with locked(folder):
            if read_tensor_info(weights) is None:
                method, model = _CosineTuning(backbone=backbone), cast(ModelSettings, backbone.settings)
                job = TrainingJob(images.classes, images, images.labels, None, None, None, model, method, settings, 0)
                train_network(job, None, checkpoint)
                save_tensors(weights, backbone.state_dict(), "tuned")
                checkpoint.unlink(missing_ok=True)
            backbone.load_state_dict(load_tensors(weights)[0])
        return Backbone(backbone.net, backbone.normalise, member.settings).eval()


def trunk_with(tuned: Backbone, views: Views, frozen: Backbone | None) -> SideBySide:
    """Read the tuned backbone in these views: after the frozen ones, which err on other pictures, or alone."""
    name = TUNED + tuned.settings.names[0]
    last = Backbone(tuned.net, tuned.normalise, tuned.settings.model_copy(update={"backbone": name, "views": views}))
    if frozen is None:
        return SideBySide([last], last.settings).to(last.device).eval()
    settings = frozen.settings.model_copy(update={"backbone": [*frozen.settings.names, name]})
    return SideBySide([*frozen.members, last], settings).to(frozen.device).eval()
