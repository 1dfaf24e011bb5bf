"""From recipe files and overrides to whole recipes: `extends`, `compare`, `grid`, `init` and the defaults."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial, reduce
from pathlib import Path
from typing import Any

from finegrain.config.overrides import Overrides, override_layers
from finegrain.config.settings import as_list, validate
from finegrain.files.yaml import Document, read_document
from finegrain.methods import METHODS
from finegrain.models.settings import ModelSettings, for_embeddings
from finegrain.planning.grids import Point, grid_points
from finegrain.planning.recipe import Recipe
from finegrain.runtime.errors import Faults, InputError
from finegrain.runtime.paths import PathLike, data_folder, find_yaml
from finegrain.scores.base import Score
from finegrain.splits.catalogue import find_catalogue
from finegrain.training.settings import TrainSettings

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
    outliers = recipe.outliers if recipe.method.outlier_ratio else None
    if outliers:
        folder = data_folder(data, document.place("outliers", "root").file)
        outliers = outliers.model_copy(update={"source": outliers.source.found_in(folder, bool(data))})
    elif recipe.method.outlier_ratio and not document.data.get("outliers"):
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
