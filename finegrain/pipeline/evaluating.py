"""`evaluate`: scores from a run's saved outputs, and the same for a user's own module."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from ruamel.yaml.error import YAMLError
from timm.data.constants import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import nn

from finegrain.evaluation.scorer import score_faults
from finegrain.evaluation.wrapped import Wrapped
from finegrain.files.digests import digest
from finegrain.files.documents import Document, Place, parse_override, read_back, read_document
from finegrain.files.errors import Faults, InputError, listed
from finegrain.files.locations import PathLike
from finegrain.files.locks import locked, using_cache
from finegrain.files.settings import validate
from finegrain.files.stored import check_output, holds, read_info
from finegrain.measures.results import OUTPUTS, RECIPE, WEIGHTS, Run
from finegrain.methods.base import Method
from finegrain.models.backbones import Normalise
from finegrain.models.settings import ModelSettings
from finegrain.models.weights import released_tensors_digest, tensors_digest
from finegrain.pipeline.evaluate_run import Model, evaluate_run, open_scorer, other_warnings
from finegrain.pipeline.recipe import Recipe, ScoreList
from finegrain.pipeline.request import Request, columns, score_of, stored_columns, with_added
from finegrain.pipeline.splitting import load_split
from finegrain.scores import SCORES
from finegrain.scores.base import ModelScore, Offer, Score
from finegrain.splits.manifest import Split
from finegrain.splits.relocation import relocated
from finegrain.splits.tree import Tree, path_of
from finegrain.training.saving import load_network

_SIZES = {"image_size", "resize"}
Scores = str | Sequence[str | dict[str, Any] | Score]


@using_cache()
def evaluate(run: PathLike, scores: Scores | None = None, *, data: PathLike | None = None) -> Run:
    """Add scores to a run, without training. `"all"` adds every one that suits it and reads its saved outputs.

    A score that the run's detector uses changes there too. `data` is the folder of the pictures, if they have moved.
    """
    with locked(Path(run)):
        opened = Run.open(Path(run))
        if "scores" not in opened.info and scores is None:
            opened.write_scores(opened.scores)
            return opened
        opened.store_split(relocated(opened.split, data))
        request, model = reopen(opened)
        scorer, is_new = open_scorer(opened, request, model)
        if scores is not None:
            request = _extended(request, _chosen(scores, scorer.offer, scorer.split, list(request.scores)))
        if is_new:
            scorer.saved.save(opened.folder / OUTPUTS)
        evaluate_run(opened, request, model)
    return opened


def _extended(request: Request, chosen: list[Score]) -> Request:
    detector, added = request.detector, []
    for score in chosen:
        for role in ("novel", "foreign"):
            if not detector or (own := getattr(detector, role)).name != score.name:
                continue
            if score.model_fields_set <= {"name"} and score.name not in request.scores:
                score = own  # A bare name stands for the score that the detector has.
            elif role == "novel" or not score.tune:
                detector = detector.model_copy(update={role: score})
        added.append(score)
    return replace(request, scores=request.scores | columns(added, added=True), detector=detector)


@using_cache()
def evaluate_model(
    model: nn.Module,
    split: PathLike | Split,
    out: PathLike,
    *,
    image_size: int | Sequence[int] = 224,
    resize: int | Sequence[int] | None = None,
    mean: Sequence[float] = IMAGENET_DEFAULT_MEAN,
    std: Sequence[float] = IMAGENET_DEFAULT_STD,
    classes: Sequence[str] | None = None,
    scores: Scores = Method.default_scores,
    name: str | None = None,
    data: PathLike | None = None,
) -> Run:
    """Evaluate a classifier that was trained elsewhere, on the split's `train` set alone, into a run.

    `model` maps normalised images to logits, in the order of `classes`: by default that of the split's.
    """
    split, folder, faults = load_split(split, data=data), Path(out), Faults()
    sizes = Document({"image_size": image_size, "resize": resize}, {(): Place("evaluate_model")})
    settings = validate(ModelSettings, sizes, faults)
    faults.raise_any()
    modes = [(module, module.training) for module in model.modules()]
    try:
        network = Wrapped(model, Normalise(mean, std), _class_order(split, classes), settings.image_size)
        network.is_multi_label = split.is_multi_label
        state, sizes = network.state_dict(), settings.model_dump(mode="json", include=_SIZES)
        key = digest(tensors_digest(state), str(model), network.order, sizes, split.fingerprint)
        with locked(folder):
            if holds(folder, "run") and "training" not in (info := read_info(folder, "run")):
                sizes |= {"backbone": "resnet18", "pretrained": True, "freeze": None, "head": "linear"}
                released = digest(released_tensors_digest(state), network.order, sizes, split.fingerprint)
                key = released if info["key"] == released else key
            check_output(folder, "run", key)
            own, label = Model(lambda: network, settings), name or folder.resolve().name
            run = Run(folder, {"key": key, "fingerprint": split.fingerprint})
            run.split = split
            scorer, is_new = open_scorer(run, Request({}), own)
            chosen = _chosen(scores, scorer.offer, split, [])
            run = Run.start(folder, split, {"key": key, "family": label, "name": label, "method": type(model).__name__})
            evaluate_run(run, Request(with_added(run, chosen)), own, (scorer, is_new))
    finally:
        for module, was_training in modes:
            module.training = was_training
    return run


def _class_order(split: Split, classes: Sequence[str] | None) -> list[int]:
    """For each class of the split, its position among the model's outputs."""
    if classes is None:
        return list(range(len(split.classes)))
    tree = Tree(split.classes, split.hierarchy.levels)
    given = [tree.find(name, "classes", len(tree.levels))[0] for name in classes]
    if sorted(given) != split.classes:
        lacking = listed(path_of(lineage) for lineage in split.classes if given.count(lineage) != 1)
        raise InputError(f"classes: name each known class of the split once. Check {lacking}.")
    return [given.index(lineage) for lineage in split.classes]


def _chosen(scores: Scores, offer: Offer, split: Split, present: Sequence[str]) -> list[Score]:
    if scores == "all":
        every = [SCORES.parse(name) for name in SCORES if name not in present]
        return [score for score in every if not score.refusal(offer) and not isinstance(score, ModelScore)]
    faults = Faults()
    if isinstance(scores, str):  # Read as YAML, so that `msp,{name: knn, k: 5}` works.
        scores = parse_override(f"scores={scores if scores.lstrip().startswith('[') else f'[{scores}]'}").data["scores"]
    chosen = validate(ScoreList, Document({"scores": list(scores)}, {(): Place("--scores")}), faults).scores
    for score in chosen:
        faults.add(*score_faults(score, offer, split, "--scores"))
    if not chosen and not faults.found:
        faults.add("--scores: name at least one score, as in --scores knn,energy.")
    faults.raise_any()
    return chosen


def recipe_scores(run: Run) -> list[dict[str, Any]]:
    """Those of the stored recipe, which may name a user's own that is not registered now."""
    with suppress(YAMLError):
        scores = read_back(run.folder / RECIPE).get("scores", []) if run.is_whole(RECIPE) else []
        return [{"name": score} if isinstance(score, str) else score for score in scores]
    return []


def stored_recipe(run: Run) -> Recipe:
    run.require(RECIPE, WEIGHTS)
    faults = Faults()
    recipe = validate(Recipe, read_document(run.folder / RECIPE).without("scores"), faults)
    faults.raise_any()
    return recipe


def reopen(run: Run) -> tuple[Request, Model | None]:
    """What a finished run was evaluated with, and its model if finegrain trained it."""
    if "scores" not in run.info:
        raise InputError(f"{run.folder}: this run holds scores alone, and no {OUTPUTS}. Name a run that has a model.")
    if "backbone" not in run.info:
        return Request(stored_columns(run, [])), None
    recipe, split, listed = stored_recipe(run), run.split, recipe_scores(run)
    scores = stored_columns(run, [score["name"] for score in listed])
    failed = [score for asked in listed if asked["name"] not in scores and (score := score_of(asked))]
    load = cache(lambda: load_network(run.folder, recipe.model, recipe.method, split.classes, split.is_multi_label))
    request = Request(
        scores | columns(failed), recipe.detector, recipe.shift, read_back(run.folder / RECIPE), other_warnings(run)
    )
    return request, Model(load, recipe.model)
