"""A detector's examples: the features that it was fitted on. With them it can learn or forget, without a picture."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePath

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from finegrain._util.errors import InputError, listed
from finegrain._util.hashing import digest
from finegrain._util.tensors import chunks, prefixed, tensors_digest, under
from finegrain.data.imageset import BLANK, LABELLED, ImageSet
from finegrain.data.lineage import IRRELEVANT, Lineage
from finegrain.scores.base import State, unit_length

NEAREST = 3
_STORED = ("id", "hash", "group", "role", "taken", "added", "selects")
_DOMAIN = "unit:"
_BANK_ROWS = 8192


def as_examples(images: ImageSet) -> ImageSet:
    """Keep the features and the labels of encoded pictures, and drop all that leads to the user's files."""
    plain = images.without_private_paths().assign(name="", source="", path="", digest="")
    return replace(plain, sources={}, outputs={"features": images.features}, extras=pd.DataFrame())


def examples_digest(examples: ImageSet) -> str:
    return digest(tensors_digest(example_tensors(examples)), examples.classes)


def example_tensors(examples: ImageSet) -> State:
    """Pack the features, the labels and each column of texts into tensors."""
    columns = {name: examples.table[name] for name in _STORED} | {_DOMAIN + n: c for n, c in examples.domains.items()}
    texts = {name: np.frombuffer(json.dumps(column.tolist()).encode(), np.uint8) for name, column in columns.items()}
    packed = prefixed("texts", {name: torch.tensor(text) for name, text in texts.items()})
    return {"features": examples.features, "labels": examples.labels} | packed


def load_examples(tensors: State, classes: Sequence[Lineage]) -> ImageSet:
    """Unpack the examples of any format."""
    if "groups" in tensors:
        return _of_format_2(tensors, classes)
    texts = {name: json.loads(packed.numpy().tobytes()) for name, packed in under("texts", tensors).items()}
    lineages = [() if label < 0 else classes[label] for label in tensors["labels"].tolist()]
    if "selects" not in texts:  # Format 3 has no roles but these two.
        texts["selects"] = ["yes" if role == "chooser" else "" for role in texts["role"]]
        pairs = zip(lineages, texts["role"], strict=True)
        texts["role"] = [LABELLED if lineage else BLANK if role == BLANK else IRRELEVANT for lineage, role in pairs]
    domains = {name.removeprefix(_DOMAIN): texts.pop(name) for name in list(texts) if name.startswith(_DOMAIN)}
    examples = ImageSet.of_features(tensors["features"], lineage=lineages, **texts)
    return replace(examples, domains=pd.DataFrame(domains, dtype=object))


def _of_format_2(tensors: State, classes: Sequence[Lineage]) -> ImageSet:
    """It numbers its groups, keeps irrelevant examples apart, and has neither ids nor hashes."""
    numbers, irrelevant = tensors["groups"].tolist(), tensors["irrelevant"]
    sizes = Counter(numbers)
    groups = [f"stored group {number}" if sizes[number] > 1 else "" for number in numbers]
    lineages = [classes[label] for label in tensors["labels"].tolist()]
    features = torch.cat([tensors["features"], irrelevant]) if len(irrelevant) else tensors["features"]
    return ImageSet.of_features(
        features, lineage=lineages + [()] * len(irrelevant), group=groups + [""] * len(irrelevant)
    )


def example_ids(examples: ImageSet) -> list[str]:
    """Name each example. One that came as features, or without a name, is called by its row."""
    rows = enumerate(zip(examples.table.id, examples.table.role, strict=True))
    return ["a blank picture" if role == BLANK else name or f"row {row}" for row, (name, role) in rows]


def rows_named(examples: ImageSet, name: str) -> list[int]:
    """Find the examples with this id; or else the one whose id ends in the name, or that the name ends in."""
    ids, parts = example_ids(examples), PurePath(name).parts

    def shares_ending(other: tuple[str, ...]) -> bool:
        return (length := min(len(other), len(parts))) > 0 and other[-length:] == parts[-length:]

    if rows := [row for row, stored in enumerate(ids) if stored == name]:
        return rows
    rows = [row for row, stored in enumerate(ids) if shares_ending(PurePath(stored).parts)]
    if len({examples.table.hash[row] or row for row in rows}) > 1:
        raise InputError(f"forget: '{name}' could be {listed((ids[row] for row in rows), 3)}. Write more of its path.")
    return rows


def nearest_examples(examples: ImageSet, features: Tensor, scale: Tensor, is_sound: NDArray[np.bool_]) -> pd.DataFrame:
    """Find the ids of each picture's most similar examples, by the angle between standardised features."""
    centre, ids = examples.features.mean(dim=0), np.array(example_ids(examples), dtype=object)
    count = min(NEAREST, len(examples))
    found: NDArray[np.object_] = np.full((len(is_sound), count), "", dtype=object)
    for rows in chunks(len(features)):
        points = ((features[rows] - centre) * scale).float()
        best, places = points[:, :0], torch.zeros(len(points), 0, dtype=torch.long)
        for start in range(0, len(examples), _BANK_ROWS):
            bank = unit_length((examples.features[start : start + _BANK_ROWS] - centre) * scale).float()
            offered = torch.cat([places, torch.arange(start, start + len(bank)).expand(len(points), -1)], dim=1)
            best, order = torch.cat([best, points @ bank.T], dim=1).topk(count)
            places = offered.gather(1, order)
        found[np.flatnonzero(is_sound)[rows]] = ids[places.numpy()]
    return pd.DataFrame(found, columns=[f"example_{number + 1}" for number in range(count)])
