"""A command's `--set`, as documents to lay over a file's."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from finegrain.config.settings import as_list
from finegrain.files.yaml import Document, Place, nested, parse_override
from finegrain.runtime.errors import Faults

Overrides = Mapping[str, Any] | Sequence[str]
"""`{"train.epochs": 4}`, or `["train.epochs=4"]`."""


def override_layers(overrides: Overrides, faults: Faults) -> list[Document]:
    layers = []
    if isinstance(overrides, Mapping):
        for dotted, value in overrides.items():
            plain = str(value) if isinstance(value, Path) else value
            layers.append(nested(dotted.split("."), plain, Place(f"the setting {dotted}")))
    else:
        for assignment in as_list(overrides):
            with faults.collect():
                layers.append(parse_override(assignment))
    return layers
