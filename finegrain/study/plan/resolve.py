"""From recipe files to single recipes: `extends`, `compare`, grids and overrides."""

import json
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import product
from pathlib import Path
from typing import Any

from finegrain._util.config import Overrides, as_list, override_layers, validate
from finegrain._util.errors import Faults, InputError
from finegrain._util.paths import PathLike, data_folder, find_yaml
from finegrain._util.yaml import Document, Keys, nested, read_document
from finegrain.data.catalogue import find_catalogue
from finegrain.methods import METHODS
from finegrain.models.settings import ModelSettings, for_embeddings
from finegrain.scores.base import Score
from finegrain.study.plan.recipe import Recipe
from finegrain.training.settings import TrainSettings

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


MAX_CHAIN = 20
_SHARED_WITH_INIT = ("backbone", "pretrained", "image_size", "resize", "shape", "trim", "depth")


@dataclass(frozen=True)
class RecipeFile:
    """A recipe with every default filled in, and the document that errors point into."""

    recipe: Recipe
    document: Document
    init: "RecipeFile | None"
    point: str = ""


def read_recipes(
    references: Sequence[PathLike], data: PathLike | None, overrides: Overrides, faults: Faults
) -> list[RecipeFile]:
    entries = []
    layers = list(map(_with_inline_init, override_layers(overrides, faults)))
    for reference in references:
        with faults.collect():
            entries += _entries(find_yaml(reference, "recipes"), layers, ())
    listed = {path.resolve(): over for path, _, over in entries}
    recipes = []
    for path, document, over in entries:
        with faults.collect():
            for point in grid_points(reduce(Document.overlaid, over, document), layers):
                recipes.append(_resolve(document, over, point, path.stem, listed, data, faults, ()))
    return recipes


def _with_inline_init(document: Document) -> Document:
    """`init: a.yaml` is short for `init: {extends: a.yaml}`."""
    if not isinstance(path := document.data.get("init"), str):
        return document
    return Document(
        document.data | {"init": {"extends": path}}, document.places | {("init", "extends"): document.place("init")}
    )


def _follow(document: Document, keys: tuple[str | int, ...], reference: Any, chain: tuple[Path, ...]) -> Path:
    at = document.at(*keys)
    if not isinstance(reference, str):
        raise InputError(f"{at}: write a recipe's path or shipped name.")
    path = find_yaml(reference, "recipes", document.place(*keys).file, at)
    if path.resolve() in chain or len(chain) >= MAX_CHAIN:
        names = " -> ".join(link.name for link in (*chain, path))
        raise InputError(f"{at}: these recipes lead round in a circle, or over {MAX_CHAIN} deep: {names}. Cut a link.")
    return path


def _extended(document: Document, chain: tuple[Path, ...]) -> Document:
    document = _with_inline_init(document)
    if document.data.get("extends") is None:
        return document
    path = _follow(document, ("extends",), document.data["extends"], chain)
    return (
        _extended(read_document(path), (*chain, path.resolve())).without("name").overlaid(document.without("extends"))
    )


def _entries(
    path: Path, layers: list[Document], chain: tuple[Path, ...]
) -> list[tuple[Path, Document, list[Document]]]:
    """The recipe, or each one that a study compares, with what is laid over it."""
    chain = (*chain, path.resolve())
    document = _extended(read_document(path), chain)
    if not (members := as_list(document.data.get("compare"))):
        return [(path, document.without("compare"), layers)]
    shared = document.without("compare", "name")
    shared.places = {keys: place for keys, place in shared.places.items() if keys}
    paths = [_follow(document, ("compare", index), member, chain) for index, member in enumerate(members)]
    return [entry for member in paths for entry in _entries(member, [shared, *layers], chain)]


def _resolve(
    document: Document,
    layers: list[Document],
    point: Point,
    name: str,
    listed: dict[Path, list[Document]],
    data: PathLike | None,
    faults: Faults,
    chain: tuple[Path, ...],
) -> RecipeFile:
    document = reduce(Document.overlaid, [*layers, *map(_with_inline_init, point.layers)], document).without("grid")
    init, model_defaults = None, {}
    if isinstance(document.data.get("init"), dict):
        inline = document.part("init")
        base, init_layers, path = Document({}, inline.places), [_model_part(layer) for layer in layers], Path("init")
        if "extends" in inline.data:
            path = _follow(inline, ("extends",), inline.data["extends"], chain)
            chain = (*chain, path.resolve())
            base = _extended(read_document(path), chain[-1:])
            # A recipe that is run beside this one is the same recipe when it serves as its init.
            init_layers = [layer.without("init") for layer in listed.get(path.resolve(), init_layers)]
        init_layers = [*init_layers, *map(_model_part, point.layers), inline.without("extends")]
        init = _resolve(base, init_layers, Point("", []), path.stem, listed, data, faults, chain)
        model_defaults = {key: getattr(init.recipe.model, key) for key in _SHARED_WITH_INIT}
        given = document.data.get("model")
        if isinstance(given, dict) and "image_size" in given:
            del model_defaults["resize"]
    with suppress(ValueError):  # Validation reports it.
        has_weights = bool(init) or ModelSettings.model_validate(_model_part(document).data.get("model", {})).pretrained
        model_defaults |= METHODS.parse(document.data.get("method", "baseline")).model_defaults(has_weights)
    if model_defaults:
        document = Document({"model": model_defaults}, {}).overlaid(document)

    recipe = validate(Recipe, document, faults)
    outliers = recipe.outliers if recipe.method.outlier_ratio and not recipe.unlabelled else None
    if outliers:
        folder = data_folder(data, document.place("outliers", "root").file)
        outliers = outliers.model_copy(update={"source": outliers.source.found_in(folder, bool(data))})
    elif recipe.method.outlier_ratio and not recipe.unlabelled and not document.data.get("outliers"):
        faults.add(
            f"{document.at('method')}: {recipe.method.name} trains on outliers, and the recipe names none. "
            "Add a line such as `outliers: {kind: folder, root: my-outliers}`."
        )
    with faults.collect():
        recipe = _with_catalogues(recipe, document, data)
    model = recipe.model
    if (init or model.pretrained) and model.freeze != "all":
        model = model.model_copy(update={"head": model.head.for_fine_tuning()})
    resolved = {
        "model": model,
        "name": (recipe.name or name) + point.label,
        "outliers": outliers,
        "train": recipe.train.resolved(recipe.model, recipe.method, init is not None),
    }
    return RecipeFile(recipe.model_copy(update=resolved), document, init, point.label)


def _model_part(layer: Document) -> Document:
    model = layer.data.get("model")
    shared = {key: model[key] for key in _SHARED_WITH_INIT if key in model} if isinstance(model, dict) else {}
    places = {keys: place for keys, place in layer.places.items() if keys[:1] == ("model",)}
    return Document({"model": shared} if shared else {}, places)


def _with_catalogues(recipe: Recipe, document: Document, data: PathLike | None) -> Recipe:
    """Scores that name each other get each other's settings, and each catalogue its whole path."""

    def located(score: Score, *keys: str | int) -> Score:
        folders = [data_folder(given, document.place(*keys).file) for given in (None, data)]
        folders.insert(0, (document.place(*keys).file or Path("recipe")).parent)
        return score.located(partial(find_catalogue, folders=folders, at=document.at(*keys)))

    scores = {score.name: located(score, "scores", index) for index, score in enumerate(recipe.scores)}
    novel = located(recipe.detector.novel, "detector", "novel").linked(scores)
    changes = {
        "scores": [s.linked(scores) for s in scores.values()],
        "detector": recipe.detector.model_copy(update={"novel": novel}),
    }
    return recipe.model_copy(update=changes)


def on_embeddings(file: RecipeFile, width: int) -> RecipeFile:
    """A source of embeddings takes the backbone's place, whichever the recipe names."""
    model = file.recipe.model.model_validate(
        for_embeddings(width) | file.recipe.model.model_dump(include={"head", "shrinkage"})
    )
    given = validate(TrainSettings, Document(file.document.data.get("train") or {}, file.document.places), Faults())
    changes = {"model": model, "train": given.resolved(model, file.recipe.method, bool(file.init))}
    return replace(
        file, recipe=file.recipe.model_copy(update=changes), init=file.init and on_embeddings(file.init, width)
    )
