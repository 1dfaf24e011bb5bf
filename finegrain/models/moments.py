"""Class sums and one Gram matrix, which is all that a Gaussian fit needs. Leaving images out subtracts theirs."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import csr_array
from torch import Tensor

from finegrain._util.parallel import in_threads, one_blas_thread
from finegrain.models.standardise import unit_scale

_ROWS_AT_ONCE = 2048


@dataclass(frozen=True, eq=False)
class Moments:
    origin: Tensor
    """The sums are taken about this point, near the mean, so that a large offset costs no precision."""
    counts: Tensor
    sums: Tensor
    gram: Tensor
    active: Tensor
    """On how many images each feature is not zero."""
    parts: tuple[int, ...] = ()
    """The widths of runs of features that a discriminant must whiten apart, if there are any."""
    dropped: int = 0
    """How many more features there were, which are zero on every image. A discriminant's shrinkage counts them."""
    fits: dict[Any, Any] = field(default_factory=dict)
    """What has been computed from them, for the scores, the head and the ancestors to share."""

    @staticmethod
    def of(
        features: Tensor, labels: Tensor, classes: int, rows: Tensor | None = None, origin: Tensor | None = None
    ) -> "Moments":
        """Of all the `rows`, or of those at some positions."""
        rows = torch.arange(len(labels)) if rows is None else rows
        origin = features[:: max(1, len(features) // 1000)].double().mean(dim=0) if origin is None else origin
        sums, gram = origin.new_zeros(classes, len(origin)), origin.new_zeros(len(origin), len(origin))
        active = torch.zeros(len(origin), dtype=torch.long)

        def of_part(part: NDArray[np.int64]) -> tuple[NDArray[Any], ...]:
            values, (present, places) = features.numpy()[part], np.unique(labels.numpy()[part], return_inverse=True)
            centred = values - origin.numpy()
            owners = csr_array((np.ones(len(part)), (places, np.arange(len(part)))), (len(present), len(part)))
            # NumPy knows that the last product is symmetric.
            return present, owners @ centred, (values != 0).sum(axis=0), centred.T @ centred

        parts = [part.numpy() for part in rows.split(_ROWS_AT_ONCE)]
        with one_blas_thread():
            found = in_threads(of_part, parts, 4) if len(parts) > 1 else map(of_part, parts)
            for present, part_sums, part_active, part_gram in found:
                sums.numpy()[present] += part_sums
                active.numpy()[:] += part_active
                gram.numpy()[:] += part_gram
        return Moments(origin, labels[rows].bincount(minlength=classes), sums, gram, active)

    def without(self, features: Tensor, labels: Tensor, rows: Tensor) -> "Moments":
        part = Moments.of(features, labels, len(self.counts), rows, self.origin)
        left = {name: getattr(self, name) - getattr(part, name) for name in ("counts", "sums", "gram", "active")}
        return replace(self, fits={}, **left)

    def merged(self, nodes: Tensor) -> "Moments":
        """With each class counted under its number in `nodes`."""
        count = int(nodes.max()) + 1
        counts, sums = (t.new_zeros(count, *t.shape[1:]).index_add_(0, nodes, t) for t in (self.counts, self.sums))
        return replace(self, fits={}, counts=counts, sums=sums)

    @property
    def count(self) -> int:
        return int(self.counts.sum())

    @property
    def present(self) -> Tensor:
        """The classes that have images."""
        return self.counts.nonzero()[:, 0]

    @cached_property
    def mean(self) -> Tensor:
        return self.origin + self.sums.sum(dim=0) / self.count

    @cached_property
    def class_means(self) -> Tensor:
        """Of the classes that are present, about the mean of all images."""
        return self.sums[self.present] / self.counts[self.present].unsqueeze(1) - (self.mean - self.origin)

    @cached_property
    def covariance(self) -> Tensor:
        offset = self.mean - self.origin
        return torch.addr(self.gram, offset, offset, beta=1 / self.count, alpha=-1)

    @cached_property
    def within(self) -> Tensor:
        """The covariance of the images about their own classes' means."""
        weighted = self.class_means * (self.counts[self.present].double() / self.count).sqrt().unsqueeze(1)
        return torch.addmm(self.covariance, weighted.T, weighted, alpha=-1)

    @property
    def std(self) -> Tensor:
        """Zero where only the rounding of a subtraction is left."""
        variance = self.covariance.diagonal()
        return torch.where(variance > 1e-13 * self.gram.diagonal() / self.count, variance, 0).sqrt()

    def scale(self, is_balanced: bool) -> Tensor:
        """What standardises the features. Those of backbones side by side come with their weights, and stay."""
        return torch.ones_like(self.origin) if is_balanced else unit_scale(self.std, self.active / self.count)
