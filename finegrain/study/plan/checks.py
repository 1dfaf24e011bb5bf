"""Checking a recipe against its data and its model, so that every fault shows before any training."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import torch

from finegrain._util import distributed
from finegrain._util.devices import seeded
from finegrain._util.errors import InputError, listed
from finegrain.data.augment import Augmenter
from finegrain.data.lineage import Lineage
from finegrain.data.loader import steps_per_epoch
from finegrain.methods.base import Baseline
from finegrain.models.backbones.text_tower import TextTower
from finegrain.models.build import Blueprint
from finegrain.models.features import head_of
from finegrain.models.heads.linear import Classifier, trunk_of
from finegrain.models.network import Network
from finegrain.scores import SCORES
from finegrain.scores.base import ModelCapabilities, Score
from finegrain.study.evaluate.outputs import SavedOutputs
from finegrain.study.evaluate.verdicts import detector_faults
from finegrain.study.plan.recipe import Recipe
from finegrain.study.plan.resolve import RecipeFile
from finegrain.study.splits.manifest import Split
from finegrain.training.settings import TrainSettings
from finegrain.training.trackers import missing_trackers


def scores_of(recipe: Recipe, split: Split) -> list[Score]:
    """The recipe's own; or else those of its head and its method that suit the task."""
    names = dict.fromkeys([*recipe.model.head.default_scores, *recipe.method.default_scores])
    if recipe.unlabelled and not recipe.method.outlier_ratio:
        names = {"walk": None} | names
    defaults = [SCORES.parse(name) for name in names if SCORES[name].suits_multi_label or not split.is_multi_label]
    return recipe.scores or defaults or [SCORES.parse("knn")]


def training_faults(file: RecipeFile, images: int) -> Iterator[str]:
    train, model, method, at = file.recipe.train, file.recipe.model, file.recipe.method, file.document.at
    if reason := Augmenter(train.augment, model.image_size).fault(model.stored_size):
        yield f"{at('train', 'augment')}: {reason}. Change the steps."
    is_convex = model.freeze == "all" and method.is_convex_on_features and model.head.name == "linear"
    if train.optimizer == "lbfgs" and (train.augment or not is_convex):
        yield (
            f"{at('train', 'optimizer')}: lbfgs fits a head on fixed features, so it needs "
            "model.freeze: all, no augmentation, a linear head, and a method such as baseline or oe. Use adamw."
        )
    if train.optimizer == "lda" and (train.augment or not is_convex or type(method) is not Baseline):
        yield (
            f"{at('train', 'optimizer')}: lda fits a head on fixed features in closed form, so it needs "
            "model.freeze: all, no augmentation, a linear head, and the method baseline. Use adamw."
        )
    yield from detector_faults(file.recipe.detector, _is_tuned(file), train, partial(at, "detector"))
    if model.given_width:
        needs = {
            "method": method.needs_pixels or method.outlier_ratio,
            "shift": file.recipe.shift,
            "train": train.augment,
        }
        for key in filter(needs.get, needs):
            what = {"method": method.name, "shift": "corrupting images", "train": "augmentation"}[key]
            yield f"{at(key)}: {what} needs pictures, and this hierarchy's source holds embeddings. Remove it."
    if train.compile and (model.head.name == "duq" or not method.can_compile):
        what = (
            "DUQ's penalty needs second derivatives"
            if method.can_compile
            else f"{method.name} changes its network or its mode"
        )
        yield f"{at('train', 'compile')}: {what}, which a compiled network cannot follow. Set it to false."
    if reason := batch_fault(train, images, distributed.launched()):
        yield f"{at('train', 'batch_size')}: {reason}"
    for name in missing_trackers(train.trackers):
        yield f"{at('train', 'trackers')}: '{name}' is not installed. Run: pip install {name}"


def _is_tuned(file: RecipeFile) -> bool:
    return file.recipe.model.freeze != "all" or bool(file.init and _is_tuned(file.init))


def batch_fault(train: TrainSettings, images: int, processes: int) -> str | None:
    smallest = images // steps_per_epoch(images, train.batch_size)
    if images and 1 < processes > smallest // 2 and not train.fits_at_once:
        return (
            f"{processes} processes divide each batch of {smallest} images, and each needs two. "
            "Raise it, or start fewer processes."
        )
    return None


def method_faults(file: RecipeFile, classes: Sequence[Lineage], is_multi_label: bool) -> list[str]:
    method, model, at = file.recipe.method, file.recipe.model, file.document.at
    if is_multi_label and not (method.suits_multi_label and model.head.name == "linear"):
        what = method.name if not method.suits_multi_label else f"the head {model.head.name}"
        return [
            f"{at('method')}: {what} needs a softmax over classes, and this hierarchy is multi-label. "
            "Use baseline, ensemble or mc_dropout, with a linear head."
        ]
    if is_multi_label and file.recipe.train.optimizer == "lda":
        return [
            f"{at('train', 'optimizer')}: lda needs one class per image, and this hierarchy is multi-label. Use lbfgs."
        ]
    if model.head.name not in method.heads:
        return [
            f"{at('model', 'head')}: {method.name} cannot train a {model.head.name} head. Use {listed(method.heads)}."
        ]
    return [f"{at('method')}: {reason}"] if (reason := method.fault(model, classes)) else []


def capabilities_of(
    file: RecipeFile, classes: Sequence[Lineage], split: Split | None
) -> Callable[[Split], ModelCapabilities]:
    """From the untrained network's outputs on noise, or on some of the split's embeddings."""
    inputs = file.recipe.model.blank(2)
    if split and split.hierarchy.source.has_vectors:
        rows = split.hierarchy.source.vectors_of(split.manifest.path[split.manifest.set == "train"][:256].tolist())
        inputs = torch.from_numpy(rows.take(range(len(rows))))
    with seeded(0), torch.no_grad():
        network = _build(file, classes).eval()
        saved = SavedOutputs(network(inputs), head_of(network))
    sizes, has_text = network.parameter_sizes(), bool(TextTower.of(trunk_of(network))) and file.recipe.model.pretrained
    return lambda split: saved.capabilities(split, lambda: sizes, has_text)


def _build(file: RecipeFile, classes: Sequence[Lineage]) -> Network:
    recipe, at = file.recipe, file.document.at("init")
    init = file.init and _build(file.init, classes)
    if init is not None and not isinstance(init, Classifier):
        raise InputError(
            f"{at}: its method trains no plain classifier to start from. Name a recipe such as a baseline."
        )
    if file.init and (theirs := file.init.recipe.model.backbone) != recipe.model.backbone:
        raise InputError(
            f"{at}: it trains a {theirs}, and this recipe a {recipe.model.backbone}. Give both one backbone."
        )
    try:
        return recipe.method.build(Blueprint(recipe.model, classes, init=init))
    except InputError as error:
        raise InputError(*(f"{file.document.at('model')}: {fault}" for fault in error.faults)) from error
    except RuntimeError as error:
        if init is None:
            raise
        raise InputError(f"{at}: its weights do not fit this model. Give both one `model` block.") from error
