"""Checking recipes against their data and their models, so that every fault shows before any training."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import torch

from finegrain.evaluation.saved import SavedOutputs, head_of
from finegrain.evaluation.scorer import score_faults
from finegrain.files.digests import digest
from finegrain.files.errors import Faults, InputError, listed
from finegrain.files.locations import PathLike, find_yaml
from finegrain.images.augment import Augmenter
from finegrain.images.batches import steps_per_epoch
from finegrain.models import team
from finegrain.models.blueprint import Blueprint
from finegrain.models.network import Classifier, Network
from finegrain.pipeline.plan import Plan
from finegrain.pipeline.reading import Overrides, RecipeFile, read_recipes
from finegrain.pipeline.recipe import Recipe
from finegrain.scores import SCORES
from finegrain.scores.base import Score
from finegrain.sources.base import Lineage
from finegrain.splits.build import Survey, build_split, survey
from finegrain.splits.hierarchy import load_hierarchy
from finegrain.splits.manifest import Split
from finegrain.splits.outliers import Pool, build_pool, read_outliers
from finegrain.training.devices import seeded
from finegrain.training.trackers import missing_trackers

T = TypeVar("T")


def plan_runs(
    recipes: Sequence[PathLike], data: PathLike | None, overrides: Overrides, download: bool, faults: Faults
) -> list[Plan]:
    """The plans hold only if `faults` stays empty."""
    planner = _Planner(data, download, faults)
    return [plan for file in read_recipes(recipes, data, overrides, faults) for plan in planner.plans(file)]


class _Planner:
    def __init__(self, data: PathLike | None, download: bool, faults: Faults) -> None:
        self.data, self.download, self.faults = data, download, faults
        self._done: dict[str, Any] = {}

    def _once(self, key: Any, work: Callable[[], T]) -> T | None:
        """Recipes share their hierarchies, outliers and models. None stands for work that met a fault."""
        if (name := digest(key)) not in self._done:
            self._done[name] = None
            with self.faults.collect():
                self._done[name] = work()
        return self._done[name]

    def plans(self, file: RecipeFile) -> list[Plan]:
        recipe, plans = file.recipe, []
        surveyed = None
        with self.faults.collect():
            surveyed = self._survey(file)
        repeats = recipe.repeats()
        if surveyed and not surveyed[0].file.hierarchy.is_sampled and any(draw for _, draw in repeats):
            self.faults.add(
                f"{file.document.at('draws' if recipe.draws != 1 else 'draw')}: the hierarchy names its hold-outs, so "
                "every draw would be the same. Sample them, as in `holdout: {variant: {sample: 3}}`."
            )
            repeats = repeats[:1]
        for seed, draw in repeats if surveyed else []:
            assert surveyed
            if split := self._split(*surveyed, draw):
                shared = {"seed": seed, "draw": draw, "detector": recipe.detector}
                plans.append(self._plan(file, shared, split, surveyed[0]))
        self._check(file, plans[0].split if plans else None, is_init=False)
        return plans

    def _survey(self, file: RecipeFile) -> tuple[Survey, list[str]] | None:
        document, name = file.document, file.recipe.hierarchy
        if not name:
            raise InputError(f"{document.at('hierarchy')}: name a hierarchy file, or one from `finegrain list`.")
        path = find_yaml(name, "hierarchies", document.place("hierarchy").file, document.at("hierarchy"))

        def read() -> tuple[Survey, list[str]]:
            own = Faults()
            try:
                return survey(load_hierarchy(path, self.data, own), self.download, own), own.found
            finally:
                self.faults.add(*own.found)

        return self._once(str(path.resolve()), read)

    def _split(self, found: Survey, known_faults: list[str], draw: int) -> Split | None:
        own = Faults()
        own.add(*known_faults)
        return self._once((id(found), draw), lambda: build_split(found, draw, own))

    def _plan(self, file: RecipeFile, shared: dict[str, Any], split: Split, found: Survey) -> Plan:
        init = self._plan(file.init, shared, split, found) if file.init else None
        recipe = file.recipe.model_copy(update=shared | {"scores": _scores(file.recipe, split)})
        plan = Plan(recipe, split, self._pool(file, split, found), init)
        self.faults.add(*_method_faults(file, split.classes, split.is_multi_label))
        return plan

    def _outliers(self, file: RecipeFile) -> Any:
        outliers = file.recipe.outliers
        return outliers and self._once(outliers.dump(), lambda: read_outliers(outliers, file.document, self.download))

    def _pool(self, file: RecipeFile, split: Split, found: Survey) -> Pool | None:
        if not (read := self._outliers(file)):
            return None
        return self._once(
            (id(read), id(split)), lambda: build_pool(read[0], read[1], split, found, file.document.at("outliers"))
        )

    def _check(self, file: RecipeFile, split: Split | None, is_init: bool) -> None:
        recipe, document = file.recipe, file.document
        if file.init:
            self._check(file.init, split, is_init=True)
        self._outliers(file)
        self.faults.add(*_training_faults(file, int((split.manifest.set == "train").sum()) if split else 0))
        classes = split.classes if split else [(str(number),) for number in range(100)]
        if reasons := _method_faults(file, classes, bool(split and split.is_multi_label)):
            self.faults.add(*reasons)
            return
        key = [[link.recipe.model.dump(), link.recipe.method.dump()] for link in (file, file.init) if link]
        sample = None if is_init else self._once([key, len(classes)], lambda: _sample_outputs(file, classes))
        if sample and split:
            offer = sample[0].offer(split, lambda: sample[1])
            for index, score in enumerate(_scores(recipe, split)):
                self.faults.add(*score_faults(score, offer, split, document.at("scores", index)))
            for role in () if split.is_multi_label else ("novel", "foreign"):
                self.faults.add(
                    *score_faults(getattr(recipe.detector, role), offer, split, document.at("detector", role))
                )


def _scores(recipe: Recipe, split: Split) -> list[Score]:
    """The recipe's own; or else those of its head and its method that suit the task."""
    names = dict.fromkeys([*recipe.model.head.default_scores, *recipe.method.default_scores])
    defaults = [SCORES.parse(name) for name in names if SCORES[name].suits_multi_label or not split.is_multi_label]
    return recipe.scores or defaults or [SCORES.parse("knn")]


def _training_faults(file: RecipeFile, images: int) -> Iterator[str]:
    train, model, method, at = file.recipe.train, file.recipe.model, file.recipe.method, file.document.at
    if reason := Augmenter(train.augment, model.image_size).fault(model.stored_size):
        yield f"{at('train', 'augment')}: {reason}. Change the steps."
    is_convex = model.freeze == "all" and method.is_convex_on_features and model.head.name == "linear"
    if train.optimizer == "lbfgs" and (train.augment or not is_convex):
        yield (
            f"{at('train', 'optimizer')}: lbfgs fits a head on fixed features, so it needs "
            "model.freeze: all, no augmentation, a linear head, and a method such as baseline or oe. Use adamw."
        )
    if train.compile and (model.head.name == "duq" or not method.can_compile):
        what = "DUQ's penalty needs second derivatives" if method.can_compile else f"{method.name} changes its network"
        yield f"{at('train', 'compile')}: {what}, which a compiled network cannot follow. Set it to false."
    smallest = images // steps_per_epoch(images, train.batch_size)
    if images and 1 < team.launched() > smallest // 2 and train.optimizer != "lbfgs":
        yield (
            f"{at('train', 'batch_size')}: {team.launched()} processes divide each batch of {smallest} images, and "
            "each needs two. Raise it, or start fewer processes."
        )
    for name in missing_trackers(train.trackers):
        yield f"{at('train', 'trackers')}: '{name}' is not installed. Run: pip install {name}"


def _method_faults(file: RecipeFile, classes: Sequence[Lineage], is_multi_label: bool) -> list[str]:
    method, model, at = file.recipe.method, file.recipe.model, file.document.at
    if is_multi_label and not (method.suits_multi_label and model.head.name == "linear"):
        what = method.name if not method.suits_multi_label else f"the head {model.head.name}"
        return [
            f"{at('method')}: {what} needs a softmax over classes, and this hierarchy is multi-label. "
            "Use baseline, ensemble or mc_dropout, with a linear head."
        ]
    if model.head.name not in method.heads:
        return [
            f"{at('model', 'head')}: {method.name} cannot train a {model.head.name} head. Use {listed(method.heads)}."
        ]
    return [f"{at('method')}: {reason}"] if (reason := method.fault(model, classes)) else []


def _sample_outputs(file: RecipeFile, classes: Sequence[Lineage]) -> tuple[SavedOutputs, dict[str, int]]:
    """The untrained network's outputs on noise and its parameters' sizes, which show what it can offer a score."""
    with seeded(0), torch.no_grad():
        network = _build(file, classes).eval()
        outputs = network(torch.rand(2, 3, *file.recipe.model.image_size))
    return SavedOutputs(outputs, head_of(network)), network.parameter_sizes()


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
