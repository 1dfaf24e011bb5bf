"""The few small pictures that a detector may hold."""

from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from finegrain._util.tensors import load_tensors, save_tensors
from finegrain.data.decode import THUMBNAIL_SIDE
from finegrain.data.imageset import ImageSet
from finegrain.data.lineage import Lineage
from finegrain.detector.estimate import Estimate

PER_CLASS, DOUBTFUL_SHOWN = 4, 24
_DOUBTFUL_KEPT = 200
_EXAMPLE_SIDE, _MANY_CLASSES = 640, 500
"""Examples are large enough to compare details with, unless the classes are very many."""


def _doubted(estimate: Estimate) -> set[str]:
    return {row.hash for row in estimate.doubtful}


@dataclass(frozen=True)
class Thumbnails:
    by_hash: dict[str, bytes] = field(default_factory=dict)
    """JPEGs of examples, which follow them through every change of label."""
    by_class: dict[Lineage, list[bytes]] = field(default_factory=dict)
    """Where it is not known which example a JPEG shows."""

    def __bool__(self) -> bool:
        return bool(self.by_hash or self.by_class)

    def of_class(
        self, lineage: Lineage, examples: ImageSet | None, estimate: Estimate, like: Tensor | None = None
    ) -> list[bytes]:
        """Get a few pictures of a class, the most `like` these features first. A doubtful one is no example."""
        jpegs = []
        if examples:
            keys = self.by_hash.keys() - _doubted(estimate)
            rows = np.flatnonzero(
                examples.table.hash.isin(keys) & (examples.labels.numpy() == examples.classes.index(lineage))
            )
            if like is not None and len(rows):
                rows = rows[(examples.features[rows] - like).square().sum(dim=1).argsort().numpy()]
            jpegs = [self.by_hash[key] for key in dict.fromkeys(examples.column("hash")[rows])]
        return [*self.by_class.get(lineage, []), *jpegs][:PER_CLASS]

    def renewed(self, examples: ImageSet, estimate: Estimate, *pictures: ImageSet | None) -> "Thumbnails":
        """Keep each class's first examples, and those that the card shows. `pictures` have those that are missing."""
        places = {
            key: (images, position)
            for images in pictures
            if images and images.sources
            for position, key in enumerate(images.column("hash"))
        }

        def draw(key: str, side: int = THUMBNAIL_SIDE) -> bytes | None:
            return places[key][0].thumbnail(places[key][1], side) if key in places else None

        jpegs: dict[str, bytes] = {}
        side, doubted = _EXAMPLE_SIDE if len(examples.classes) <= _MANY_CLASSES else THUMBNAIL_SIDE, _doubted(estimate)
        for _, hashes in examples.labelled.table.groupby("lineage", sort=False).hash:
            keys = (key for key in dict.fromkeys(hashes) if key not in doubted)
            found = ((key, jpeg) for key in keys if (jpeg := self.by_hash.get(key) or draw(key, side)))
            jpegs.update(islice(found, PER_CLASS))
        # After `add` or `edit` the files are out of reach, and other labels may then lead the doubtful ones.
        shown = [row.hash for row in estimate.doubtful[:_DOUBTFUL_KEPT]]
        shown += [picture.hash for picture in estimate.pool.shown] if estimate.pool else []
        jpegs.update((key, jpeg) for key in shown if (jpeg := self.by_hash.get(key) or draw(key)))
        by_class = {lineage: self.by_class[lineage] for lineage in examples.classes if lineage in self.by_class}
        return Thumbnails(jpegs, by_class)

    def save(self, path: Path) -> None:
        owned = [*self.by_hash.items(), *((name, jpeg) for name, jpegs in self.by_class.items() for jpeg in jpegs)]
        tensors = {str(n): torch.frombuffer(bytearray(jpeg), dtype=torch.uint8) for n, (_, jpeg) in enumerate(owned)}
        save_tensors(path, tensors, [owner for owner, _ in owned])

    @staticmethod
    def load(path: Path) -> "Thumbnails":
        (tensors, owners), found = load_tensors(path) if path.is_file() else ({}, []), Thumbnails()
        for number, owner in enumerate(owners):
            jpeg = tensors[str(number)].numpy().tobytes()
            if isinstance(owner, str):
                found.by_hash[owner] = jpeg
            else:
                found.by_class.setdefault(tuple(owner), []).append(jpeg)
        return found
