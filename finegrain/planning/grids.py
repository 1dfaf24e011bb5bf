"""A recipe's `grid`: one run for each combination of some settings."""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any

from finegrain.files.yaml import Document, Keys, nested
from finegrain.runtime.errors import InputError

MAX_POINTS = 1000
_REPEATS = {"seed": "seeds", "seeds": "seeds", "draw": "draws", "draws": "draws"}


@dataclass(frozen=True)
class Point:
    label: str
    """What follows the recipe's name, as in ` lr=1e-3 mix=cut`."""
    layers: list[Document]


def grid_points(document: Document, overrides: list[Document]) -> list[Point]:
    """A key that an override sets is no longer varied. Seeds and draws stay repeats, which a report pools."""
    grid = document.data.get("grid") or {}
    if not isinstance(grid, dict):
        raise InputError(
            f"{document.at('grid')}: write keys and their values, as in `grid: {{train.lr: [1e-3, 3e-4]}}`."
        )
    axes, fixed = {}, []
    for keys, (written, values) in dict(_axes(document, grid, (), ("grid",))).items():
        if repeats := _REPEATS.get(".".join(keys)):
            if not any(_sets(layer.data, (key,)) for layer in overrides for key in (repeats, repeats[:-1])):
                fixed.append(nested((repeats,), values, document.place(*written)))
        elif not any(_sets(layer.data, keys) for layer in overrides):
            axes[keys] = [(value, document.place(*written, index)) for index, value in enumerate(values)]
    if (count := math.prod(map(len, axes.values()))) > MAX_POINTS:
        raise InputError(f"{document.at('grid')}: {count:,} combinations are over {MAX_POINTS:,}. List fewer values.")
    lasts = [keys[-1] for keys in axes]
    names = [keys[-1] if lasts.count(keys[-1]) == 1 and keys[-1] != "name" else ".".join(keys) for keys in axes]
    return [
        Point(
            "".join(f" {name}={_shown(value)}" for name, (value, _) in zip(names, point, strict=True)),
            [*fixed, *(nested(keys, *choice) for keys, choice in zip(axes, point, strict=True))],
        )
        for point in product(*axes.values())
    ]


def _axes(
    document: Document, block: dict[str, Any], keys: tuple[str, ...], written: Keys
) -> Iterator[tuple[tuple[str, ...], tuple[Keys, list[Any]]]]:
    """Dotted and nested keys mean the same."""
    for key, values in block.items():
        path, at = (*keys, *key.split(".")), (*written, key)
        if path[0] in ("version", "name", "extends", "compare", "grid"):
            raise InputError(f"{document.at(*at)}: a grid cannot vary `{path[0]}`. List whole recipes in `compare`.")
        if isinstance(values, dict):
            yield from _axes(document, values, path, at)
        elif isinstance(values, list) and values:
            yield path, (at, values)
        else:
            raise InputError(f"{document.at(*at)}: list the values to try in brackets, as in [1, 2].")


def _sets(data: Any, keys: tuple[str, ...]) -> bool:
    return not keys or (isinstance(data, dict) and keys[0] in data and _sets(data[keys[0]], keys[1:]))


def _shown(value: Any) -> str:
    return (
        value
        if isinstance(value, str)
        else json.dumps(value, separators=(",", ":"), ensure_ascii=False).replace('"', "")
    )
