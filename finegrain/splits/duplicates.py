"""Finding copies of an image, also resized or saved again."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from scipy.fft import dctn
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from finegrain.splits.inspection import Prints

# Two thumbnails are copies when their root-mean-square difference is within both limits. The second keeps
# different pictures of little contrast, such as far aircraft in a clear sky, apart. On samples of FGVC-Aircraft,
# Stanford Dogs and CelebA, resized JPEG copies reach 3.3 and 0.10; different photographs start at 7.3 and 0.17.
MAX_DIFFERENCE = 4.0
MAX_SHARE_OF_CONTRAST = 0.12
_CHUNK = 4096
_LINKS = 8


def find_copies(candidates: Prints, originals: Prints, near: bool = True) -> dict[int, int]:
    """For each candidate that is a copy, the position of its original."""
    by_digest = {key: position for position, key in enumerate(originals.digests)}
    copies = {index: by_digest[key] for index, key in enumerate(candidates.digests) if key in by_digest}
    if not (near and candidates.views.size and originals.views.size):
        return copies
    for asker, owners in _near_originals(candidates, originals):
        copies.setdefault(asker, int(owners[0]))
    return copies


def copy_numbers(prints: Prints, labels: NDArray[np.intp]) -> NDArray[np.intp]:
    """Equal for pictures of one label that are copies of each other, also mirrored or turned by right angles."""
    sides = (prints.views, prints.views[:, :, :, ::-1])
    turned = (Prints(prints.digests, np.rot90(views, turns, (2, 3))) for views in sides for turns in range(4))
    pairs = [
        (asker, owner) for some in turned for asker, found in _near_originals(some, prints) for owner in found[:_LINKS]
    ]
    first, second = np.array([pair for pair in pairs if labels[pair[0]] == labels[pair[1]]], np.intp).reshape(-1, 2).T
    return connected_components(coo_array((np.ones(len(first)), (first, second)), (len(labels),) * 2), False)[1]


def _near_originals(candidates: Prints, originals: Prints) -> Iterator[tuple[int, NDArray[np.intp]]]:
    """Each candidate that has some, and their positions, the most alike first."""
    (views, owners), (queries, askers) = _distinct_views(originals), _distinct_views(candidates)
    tree = KDTree(_coarse(views))
    for start in range(0, len(queries), _CHUNK):
        chunk = queries[start : start + _CHUNK].astype(np.float32)
        contrast = np.sqrt(chunk.var(axis=(1, 2)).mean(axis=1))
        limits = np.minimum(MAX_DIFFERENCE, MAX_SHARE_OF_CONTRAST * contrast)
        # The coarse description is a projection, so no copy lies outside this radius.
        neighbours = tree.query_ball_point(_coarse(chunk), limits)
        for view, limit, close, asker in zip(chunk, limits, neighbours, askers[start:], strict=False):
            if close:
                differences = np.sqrt(np.square(views[close] - view).mean(axis=(1, 2, 3)))
                if count := int((differences < limit).sum()):
                    yield int(asker), owners[np.array(close)[differences.argsort(kind="stable")[:count]]]


def _distinct_views(prints: Prints) -> tuple[NDArray[np.uint8], NDArray[np.intp]]:
    cropped = np.flatnonzero((prints.views[:, 0] != prints.views[:, 1]).any(axis=(1, 2, 3)))
    views = np.concatenate([prints.views[:, 0], prints.views[cropped, 1]])
    return views, np.concatenate([np.arange(len(prints.views)), cropped])


def _coarse(views: NDArray[np.uint8] | NDArray[np.float32]) -> NDArray[np.float32]:
    """The 16 lowest frequencies of the grey picture, scaled so that distances are root-mean-square."""
    chunks = (views[start : start + _CHUNK].mean(axis=3, dtype=np.float32) for start in range(0, len(views), _CHUNK))
    low = [dctn(grey, axes=(1, 2), norm="ortho")[:, :4, :4].reshape(len(grey), -1) for grey in chunks]
    return np.concatenate(low) / views.shape[1]
