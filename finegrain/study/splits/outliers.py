"""The pool of training outliers, kept clear of everything that is evaluated."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import pandas as pd
from pydantic import model_serializer, model_validator

from finegrain._util.config import Names, Settings
from finegrain._util.errors import Faults, InputError, counted, listed, suggest
from finegrain._util.hashing import digest
from finegrain._util.yaml import Document
from finegrain.data.inspection import Prints, find_copies, inspect
from finegrain.data.sources import AnySource
from finegrain.data.sources.base import Record, Source
from finegrain.data.sources.imagenet_lists import CLASS_LISTS, class_keys
from finegrain.study.splits.build import Survey
from finegrain.study.splits.manifest import Split


class Outliers(Settings):
    """Written as a source, with `exclude` among its keys."""

    source: AnySource
    exclude: Names = []

    @model_validator(mode="before")
    @classmethod
    def _nest(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        return {"source": {k: v for k, v in data.items() if k != "exclude"}, "exclude": data.get("exclude") or []}

    @model_serializer
    def _flatten(self) -> dict[str, Any]:
        return self.source.dump() | {"exclude": self.exclude}


@dataclass
class Pool:
    source: Source
    images: pd.DataFrame
    """What finds each outlier's pixels, in the manifest's columns."""
    dropped: dict[str, int]
    warnings: list[str]
    content: str
    """Identifies the pool before any split took copies out of it."""

    @property
    def fingerprint(self) -> str:
        return digest(self.images.digest.tolist(), self.images.box.tolist())

    def summary(self) -> str:
        drops = (f"\n  {count:>7,} dropped: {reason}" for reason, count in self.dropped.items())
        return f"Outliers: {len(self.images):,} kept + {sum(self.dropped.values()):,} dropped" + "".join(drops)


def read_outliers(outliers: Outliers, document: Document, download: bool) -> tuple[Source, list[Record], Prints]:
    """The pool's records, with those of excluded classes marked as dropped."""
    if outliers.source.has_vectors:
        raise InputError(
            f"{document.at('outliers')}: outliers must be pictures, which this source lacks. Name another."
        )
    if download:
        outliers.source.download()
    records, faults = sorted(outliers.source.records([]), key=lambda record: record.id), Faults()
    names = {name for record in records for name in record.lineage}
    excluded: set[str] = set()
    for index, entry in enumerate(outliers.exclude):
        at = document.at("outliers", "exclude", index)
        wanted = CLASS_LISTS.get(entry) or class_keys(entry)
        matches = {name for name in names if class_keys(name) & wanted}
        if entry not in CLASS_LISTS and not matches:
            faults.add(f"{at}: the outliers have no class '{entry}'. {suggest(entry, [*names, *CLASS_LISTS])}")
        elif not matches and not any(
            key[0] == "n" and key[1:].isdecimal() for name in names for key in class_keys(name)
        ):
            faults.add(
                f"{at}: '{entry}' lists WordNet ids such as n02690373, and no outlier class is named by one, so it "
                "would exclude nothing. List the class names instead, or set outliers.exclude to []."
            )
        excluded |= matches
    records = [r._replace(dropped="excluded class") if excluded.intersection(r.lineage) else r for r in records]
    inspected = inspect(outliers.source, records, document.at("outliers"), faults)
    faults.raise_any()
    return inspected


def build_pool(source: Source, records: list[Record], prints: Prints, split: Split, found: Survey, at: str) -> Pool:
    usable = [index for index, record in enumerate(records) if not record.dropped]
    evaluated = split.manifest.set != "train"
    copies = find_copies(prints[usable], found.prints_of(split, evaluated), split.hierarchy.duplicates == "near")
    dropped = Counter(record.dropped for record in records if record.dropped)
    warnings = []
    if copies:
        dropped["a duplicate of an evaluation image"] = len(copies)
        ids = split.manifest.id[evaluated].tolist()
        pairs = (f"{records[usable[copy]].id} = {ids[original]}" for copy, original in sorted(copies.items()))
        warnings.append(
            f"{counted(len(copies), 'outlier')} duplicated evaluation images and were dropped: {listed(pairs, 3)}."
        )
    kept = [index for position, index in enumerate(usable) if position not in copies]
    if not kept:
        raise InputError(f"{at}: no outlier is left ({dict(dropped)}). Use images that are not evaluated.")

    pool_classes = {name for index in kept for name in records[index].lineage}
    for name, part in split.manifest[split.manifest.role != "known"].groupby("set", sort=False):
        depth = slice(max(0, int(part.level.min()) - 1), None)
        keys = {key for lineage in set(part.lineage) for label in lineage[depth] for key in class_keys(label)} - {
            "images"
        }
        if shared := sorted(label for label in pool_classes if class_keys(label) & keys):
            warnings.append(
                f"The outliers share {counted(len(shared), 'class', 'classes')} with the set '{name}' "
                f"({listed(shared, 3)}), which is "
                "then not unseen. Add them to outliers.exclude."
            )
    images = [("", records[index].path, records[index].box, prints.digests[index]) for index in kept]
    return Pool(
        source,
        pd.DataFrame(images, columns=["origin", "path", "box", "digest"]),
        dict(dropped),
        warnings,
        digest(prints[usable].digests),
    )
