"""Detectors of formats 1 and 2, as today's code reads them. Their files are left as they are."""

from collections import Counter
from typing import Any

import torch

from finegrain.detector.fitting.examples import IRRELEVANT, Examples
from finegrain.scores.base import State

_CURRENT = 3


def migrated_info(stored: dict[str, Any], tensors: State) -> dict[str, Any]:
    if stored["version"] >= _CURRENT:
        return stored
    settings = {"accept": stored["accept"], "thresholds": "validation" if "doubts" in tensors else "out_of_fold"}
    if "precision" in stored:
        settings["precision"] = stored["precision"]
    return stored | {"settings": settings, "files": {}}


def migrated_examples(tensors: State, classes: list[Any]) -> Examples:
    """Format 2 numbers its groups, keeps irrelevant examples apart, and has neither ids nor hashes."""
    if "groups" not in tensors:
        return Examples.load(tensors, classes)
    numbers, irrelevant = tensors["groups"].tolist(), tensors["irrelevant"]
    sizes = Counter(numbers)
    groups = [f"stored group {number}" if sizes[number] > 1 else "" for number in numbers]
    lineages = [classes[label] for label in tensors["labels"].tolist()]
    features = torch.cat([tensors["features"], irrelevant]) if len(irrelevant) else tensors["features"]
    return Examples.of(features, lineages + [IRRELEVANT] * len(irrelevant), group=groups + [""] * len(irrelevant))
