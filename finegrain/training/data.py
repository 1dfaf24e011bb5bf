"""The images that one training sees."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import pandas as pd

from finegrain.compute import distributed
from finegrain.files.rows import Rows
from finegrain.images.augment import Augmenter
from finegrain.images.batches import Batch, TrainingBatches
from finegrain.inference.features import cached_features, model_inputs
from finegrain.inference.inputs import pixel_inputs
from finegrain.methods.base import Method, Session
from finegrain.models.heads.linear import Classifier
from finegrain.models.network import Network
from finegrain.models.settings import ModelSettings
from finegrain.models.task import labels_of
from finegrain.runtime.launch import usable_cores
from finegrain.sources.base import Source
from finegrain.splits.manifest import Split
from finegrain.training.settings import TrainSettings

_LOGITS_AT_ONCE = 5_000_000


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
    validated_on: str = "val"
    """What the log calls the selection."""

    @property
    def batch_size(self) -> int:
        """A head that is fitted at once takes the images in as few parts as the memory allows."""
        return (
            max(2, _LOGITS_AT_ONCE // len(self.split.classes))
            if self.settings.fits_at_once
            else self.settings.batch_size
        )


def open_session(job: TrainingJob, network: Network) -> tuple[Session, int]:
    """The session, and its number of steps per epoch."""
    split, settings, device = job.split, job.settings, network.device
    is_train = split.manifest.set == "train"
    labels = labels_of(split)
    train_labels, val_labels = (labels[mask.tolist()] for mask in (is_train, job.selection))
    may_cache = not (job.method.needs_pixels or settings.augment)
    trunk = network.frozen_trunk() if may_cache else None
    if may_cache and type(network) is Classifier and not settings.compile and network.backbone.find_stem():
        trunk = network.backbone  # Other networks change their frozen layers, or differentiate through them.

    def rows(images: pd.DataFrame, sources: dict[str, Source]) -> Rows:
        return (cached_features(trunk, images, sources) if trunk else pixel_inputs(images, sources, job.model)).rows

    plain = model_inputs(network, split.manifest[is_train], split.sources, job.model)
    is_whole = settings.fits_at_once
    batches = TrainingBatches(
        known=plain.rows if trunk and trunk.is_frozen else rows(split.manifest[is_train], split.sources),
        labels=train_labels,
        targets=partial(network.task.targets, classes=len(split.classes)),
        outliers=rows(job.outliers[0], {"": job.outliers[1]}) if job.outliers else None,
        outliers_per_image=job.method.outlier_ratio,
        augment=None if trunk else Augmenter(settings.augment, job.model.image_size),
        batch_size=job.batch_size,
        streams=job.method.streams,
        seed=job.seed,
        part=slice(None) if is_whole else slice(distributed.rank(), None, distributed.size()),
    )
    # On a CPU the model wants every core, and loading from the store takes little beside it.
    default_workers = min(8, usable_cores() - 1) if device.type != "cpu" and not trunk else 0
    workers = default_workers if settings.workers is None else settings.workers

    def load(epoch: int) -> Iterator[Batch]:
        return batches.load(epoch, device, workers)

    val = model_inputs(network, split.manifest[job.selection], split.sources, job.model)
    pool = partial(model_inputs, network, job.outliers[0], {"": job.outliers[1]}, job.model) if job.outliers else None
    return Session(
        split.classes, plain, train_labels, val, val_labels, load, settings.epochs, job.seed, pool
    ), batches.steps
