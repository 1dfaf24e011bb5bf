"""The images that one training sees."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from torch import Tensor

from finegrain._util import distributed
from finegrain._util.parallel import usable_cores
from finegrain._util.rows import Rows
from finegrain.data.augment import Augmenter
from finegrain.data.device_augment import DeviceAugmenter
from finegrain.data.imageset import ImageSet
from finegrain.data.lineage import Lineage
from finegrain.data.loader import Loader, TrainingBatches
from finegrain.methods.base import Method, Session
from finegrain.models.features import cached_features, model_inputs, pixel_inputs
from finegrain.models.heads.linear import Classifier
from finegrain.models.network import Network
from finegrain.models.settings import ModelSettings
from finegrain.training.settings import TrainSettings

_LOGITS_AT_ONCE = 5_000_000
_WATCHED = 32


@dataclass(frozen=True)
class TrainingJob:
    classes: Sequence[Lineage]
    train: ImageSet
    train_labels: Tensor
    """A position in `classes` for each picture; or, for several labels to a picture, a row of 0 and 1."""
    val: ImageSet | None
    """They may choose the checkpoint. Without them, the log shows the accuracy on some training pictures."""
    val_labels: Tensor | None
    outliers: ImageSet | None
    model: ModelSettings
    method: Method
    settings: TrainSettings
    seed: int

    @property
    def is_multi_label(self) -> bool:
        return self.train_labels.ndim == 2

    @property
    def batch_size(self) -> int:
        """A head that is fitted at once takes the images in as few parts as the memory allows."""
        return max(2, _LOGITS_AT_ONCE // len(self.classes)) if self.settings.fits_at_once else self.settings.batch_size


def open_session(job: TrainingJob, network: Network) -> tuple[Session, int]:
    """The session, and its number of steps per epoch."""
    settings, device = job.settings, network.device
    may_cache = not (job.method.needs_pixels or settings.augment)
    trunk = network.frozen_trunk() if may_cache else None
    if may_cache and type(network) is Classifier and not settings.compile and network.backbone.find_stem():
        trunk = network.backbone  # Other networks change their frozen layers, or differentiate through them.

    def rows(images: ImageSet) -> Rows:
        return (cached_features(trunk, images) if trunk else pixel_inputs(images, job.model)).rows

    plain = model_inputs(network, job.train, job.model)
    is_whole = settings.fits_at_once
    # On a CPU, OpenCV is quicker than torch at this.
    on_device = None if trunk or device.type == "cpu" else DeviceAugmenter.of(settings.augment, job.model.image_size)
    batches = TrainingBatches(
        known=plain.rows if trunk and trunk.is_frozen else rows(job.train),
        labels=job.train_labels,
        targets=partial(network.task.targets, classes=len(job.classes)),
        outliers=rows(job.outliers) if job.outliers else None,
        outliers_per_image=job.method.outlier_ratio,
        augment=None if trunk or on_device else Augmenter(settings.augment, job.model.image_size),
        batch_size=job.batch_size,
        streams=job.method.streams,
        seed=job.seed,
        part=slice(None) if is_whole else slice(distributed.rank(), None, distributed.size()),
    )
    # On a CPU the model wants every core, and loading from the store takes little beside it.
    default_workers = min(12, usable_cores() - 1) if device.type != "cpu" and not trunk else 0
    load = Loader(batches, device, default_workers if settings.workers is None else settings.workers, on_device)
    if job.val is None or job.val_labels is None:
        watched = slice(None, None, max(1, len(plain) // _WATCHED))
        val, val_labels = plain.subset(watched), job.train_labels[watched]
    else:
        val, val_labels = model_inputs(network, job.val, job.model), job.val_labels
    pool = partial(model_inputs, network, job.outliers, job.model) if job.outliers else None
    session = Session(job.classes, plain, job.train_labels, val, val_labels, load, settings.epochs, job.seed, pool)
    return session, batches.steps
