"""The unlabelled pictures that a detector holds: a random sample of bounded size."""

import numpy as np

from finegrain._util.errors import InputError, counted
from finegrain._util.progress import log
from finegrain.data.imageset import SKIPPED, UNLABELLED, ImageSet
from finegrain.detector.examples import as_examples
from finegrain.scores.pool.fit import MOST_POOLED


def sampled(images: ImageSet) -> ImageSet:
    """Draw the pictures that will be kept, in their order, so that no other needs to be embedded."""
    images = images[images.column("role") != SKIPPED]
    if len(images) <= MOST_POOLED:
        return images
    log.info("Of the %s unlabelled pictures, a random %s are used", f"{len(images):,}", f"{MOST_POOLED:,}")
    return images[np.sort(np.random.default_rng(0).choice(len(images), MOST_POOLED, replace=False))]


def as_pool(encoded: ImageSet) -> ImageSet:
    """Keep the features of the sound pictures. A heap always has some broken ones, and they teach nothing."""
    if not len(sound := encoded.usable):
        raise InputError("unlabelled: none of these pictures can be read. Name others, or leave the option out.")
    if len(broken := encoded.table[encoded.table.error != ""]):
        first = broken.iloc[0]
        count = counted(len(broken), "unlabelled picture is", "unlabelled pictures are")
        log.warning("%s broken and left out. The first is %s (%s).", count, first["name"] or "unnamed", first.error)
    sound = sound if sound.sources or all(sound.table.hash) else sound.hashed()
    return as_examples(sound.assign(lineage=[()] * len(sound), role=UNLABELLED))


def merged(old: ImageSet | None, new: ImageSet) -> ImageSet:
    both = old.joined(new) if old else new
    return sampled(both[~both.table.hash.duplicated().to_numpy()])
