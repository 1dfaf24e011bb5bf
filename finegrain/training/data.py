"""The images that one training sees."""

import os
from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd
import torch

from finegrain.images.augment import Augmenter
from finegrain.images.batches import Batch, TrainingBatches
from finegrain.methods.base import Method, Session
from finegrain.models.inputs import Inputs, model_inputs, pixel_inputs
from finegrain.models.network import Network
from finegrain.models.settings import ModelSettings
from finegrain.sources.base import Source
from finegrain.splits.manifest import Split
from finegrain.training.settings import TrainSettings


@dataclass(frozen=True)
class TrainingJob:
    split: Split
    selection: pd.Series
    """Which manifest rows may choose the checkpoint."""
    outliers: tuple[pd.DataFrame, Source] | None
    model: ModelSettings
    method: Method
    settings: TrainSettings
    seed: int


def open_session(job: TrainingJob, network: Network) -> tuple[Session, int]:
    """The session, and its number of steps per epoch."""
    split, settings, device = job.split, job.settings, network.device
    is_train = split.manifest.set == "train"
    targets = torch.tensor(split.targets()).float()
    labels = targets if split.is_multi_label else targets.argmax(dim=1)
    train_labels, val_labels = (labels[mask.tolist()] for mask in (is_train, job.selection))
    needs_pixels = network.frozen_trunk() is None or job.method.needs_pixels or bool(settings.augment)

    def training_inputs(images: pd.DataFrame, sources: dict[str, Source]) -> Inputs:
        return (
            pixel_inputs(images, sources, job.model)
            if needs_pixels
            else model_inputs(network, images, sources, job.model)
        )

    plain = model_inputs(network, split.manifest[is_train], split.sources, job.model)
    batches = TrainingBatches(
        known=training_inputs(split.manifest[is_train], split.sources).rows if needs_pixels else plain.rows,
        targets=targets[is_train.tolist()],
        outliers=training_inputs(job.outliers[0], {"": job.outliers[1]}).rows if job.outliers else None,
        outliers_per_image=job.method.outlier_ratio,
        augment=Augmenter(settings.augment, job.model.image_size) if needs_pixels else None,
        batch_size=len(plain) if settings.optimizer == "lbfgs" else settings.batch_size,
        streams=job.method.streams,
        seed=job.seed,
    )
    # On a CPU the model wants every core, and loading from the store takes little beside it.
    default_workers = min(8, (os.cpu_count() or 1) - 1) if device.type != "cpu" and needs_pixels else 0
    workers = default_workers if settings.workers is None else settings.workers

    def load(epoch: int) -> Iterator[Batch]:
        return batches.load(epoch, device, workers)

    val = model_inputs(network, split.manifest[job.selection], split.sources, job.model)
    return Session(split.classes, plain, train_labels, val, val_labels, load, settings.epochs, job.seed), batches.steps
