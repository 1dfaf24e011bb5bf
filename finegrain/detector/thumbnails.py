"""The few small pictures that a detector may hold."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import torch

from finegrain._util.tensors import load_tensors, save_tensors
from finegrain.data.imageset import ImageSet
from finegrain.data.lineage import Lineage

PER_CLASS, DOUBTFUL_SHOWN = 4, 24


@dataclass(frozen=True)
class Thumbnails:
    by_hash: dict[str, bytes] = field(default_factory=dict)
    """JPEGs of examples, which follow them through every change of label."""
    by_class: dict[Lineage, list[bytes]] = field(default_factory=dict)
    """Where it is not known which example a JPEG shows."""

    def __bool__(self) -> bool:
        return bool(self.by_hash or self.by_class)

    def of_class(self, lineage: Lineage, examples: ImageSet | None) -> list[bytes]:
        hashes = examples.table.hash[examples.table.lineage.map(lineage.__eq__)] if examples else []
        jpegs = [self.by_hash[key] for key in dict.fromkeys(hashes) if key in self.by_hash]
        return [*self.by_class.get(lineage, []), *jpegs][:PER_CLASS]

    def renewed(self, examples: ImageSet, doubtful: Iterable[str], pictures: ImageSet | None) -> "Thumbnails":
        """Keep each class's first examples and the first `doubtful` hashes. `pictures` has those that are missing."""
        positions = {key: position for position, key in enumerate(pictures.column("hash") if pictures else ())}

        def draw(key: str) -> bytes | None:
            return pictures.thumbnail(positions[key]) if pictures and pictures.sources and key in positions else None

        jpegs: dict[str, bytes] = {}
        for _, hashes in examples.labelled.table.groupby("lineage", sort=False).hash:
            found = ((key, jpeg) for key in dict.fromkeys(hashes) if (jpeg := self.by_hash.get(key) or draw(key)))
            jpegs.update(islice(found, PER_CLASS))
        jpegs.update(
            (key, jpeg) for key in islice(doubtful, DOUBTFUL_SHOWN) if (jpeg := self.by_hash.get(key) or draw(key))
        )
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
