"""From recipes to plans. Those that share a hierarchy, outliers or a model share the work on it."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from finegrain._util.config import Overrides
from finegrain._util.errors import Faults, InputError
from finegrain._util.hashing import digest
from finegrain._util.paths import PathLike, find_yaml
from finegrain._util.progress import log
from finegrain.data.hierarchy import load_hierarchy
from finegrain.study.evaluate.scorer import score_faults
from finegrain.study.plan.checks import capabilities_of, method_faults, scores_of, training_faults
from finegrain.study.plan.plan import Plan
from finegrain.study.plan.resolve import RecipeFile, on_embeddings, read_recipes
from finegrain.study.splits.build import Survey, build_split, survey
from finegrain.study.splits.manifest import Split
from finegrain.study.splits.outliers import Pool, build_pool, read_outliers

T = TypeVar("T")


def plan_runs(
    recipes: Sequence[PathLike], data: PathLike | None, overrides: Overrides, download: bool, faults: Faults
) -> list[Plan]:
    """The plans hold only if `faults` stays empty."""
    planner = _Planner(data, download, faults)
    return [plan for file in read_recipes(recipes, data, overrides, faults) for plan in planner.plans(file)]


def _warn_of_repeated_draws(plans: Sequence[Plan]) -> None:
    splits = {plan.recipe.draw: plan.split for plan in plans}
    distinct = {frozenset(split.manifest.lineage[split.manifest.role == "holdout"]) for split in splits.values()}
    if len(distinct) < len(splits):
        hierarchy = plans[0].split.hierarchy
        fix = "Ask for fewer draws." if hierarchy.sampling == "in_turn" else "Add `sampling: in_turn` to the hierarchy."
        log.warning(
            "%s: only %d of the %d draws differ in their held-out classes. %s",
            *(hierarchy.name, len(distinct), len(splits), fix),
        )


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
        if surveyed and (source := surveyed[0].file.hierarchy.source).has_vectors:
            file = on_embeddings(file, source.vectors_of([]).width)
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
        _warn_of_repeated_draws(plans)
        return plans

    def _survey(self, file: RecipeFile) -> tuple[Survey, list[str]] | None:
        document, name = file.document, file.recipe.hierarchy
        if not name:
            raise InputError(f"{document.at('hierarchy')}: name a hierarchy file, or one from `finegrain list`.")
        path = find_yaml(name, "hierarchies", document.place("hierarchy").file, document.at("hierarchy"))

        def read() -> tuple[Survey, list[str]]:
            local_faults = Faults()
            try:
                return survey(
                    load_hierarchy(path, self.data, local_faults), self.download, local_faults
                ), local_faults.found
            finally:
                self.faults.add(*local_faults.found)

        return self._once(str(path.resolve()), read)

    def _split(self, found: Survey, known_faults: list[str], draw: int) -> Split | None:
        local_faults = Faults()
        local_faults.add(*known_faults)
        return self._once((id(found), draw), lambda: build_split(found, draw, local_faults))

    def _plan(self, file: RecipeFile, shared: dict[str, Any], split: Split, found: Survey) -> Plan:
        init = self._plan(file.init, shared, split, found) if file.init else None
        recipe = file.recipe.model_copy(update=shared | {"scores": scores_of(file.recipe, split)})
        plan = Plan(recipe, split, self._pool(file, split, found), init, file.point)
        self.faults.add(*method_faults(file, split.classes, split.is_multi_label))
        return plan

    def _outliers(self, file: RecipeFile) -> Any:
        outliers = file.recipe.outliers
        return outliers and self._once(outliers.dump(), lambda: read_outliers(outliers, file.document, self.download))

    def _pool(self, file: RecipeFile, split: Split, found: Survey) -> Pool | None:
        if file.recipe.unlabelled and split.unlabelled.empty:
            self.faults.add(
                f"{file.document.at('unlabelled')}: the hierarchy sets no pictures aside. Add a line such as "
                "`unlabelled_fraction: 0.5` to it."
            )
        elif file.recipe.unlabelled and file.recipe.method.outlier_ratio:
            return Pool(split.hierarchy.source, split.unlabelled, {}, [], "unlabelled")
        if split.hierarchy.source.has_vectors or not (read := self._outliers(file)):
            return None
        return self._once(
            (id(read), id(split)),
            lambda: build_pool(read[0], read[1], read[2], split, found, file.document.at("outliers")),
        )

    def _check(self, file: RecipeFile, split: Split | None, is_init: bool) -> None:
        recipe, document = file.recipe, file.document
        if file.init:
            self._check(file.init, split, is_init=True)
        self._outliers(file)
        self.faults.add(*training_faults(file, int((split.manifest.set == "train").sum()) if split else 0))
        classes = split.classes if split else [(str(number),) for number in range(100)]
        if reasons := method_faults(file, classes, bool(split and split.is_multi_label)):
            self.faults.add(*reasons)
            return
        key = [[link.recipe.model.dump(), link.recipe.method.dump()] for link in (file, file.init) if link]
        sample = None if is_init else self._once([key, len(classes)], lambda: capabilities_of(file, classes, split))
        if split and file.point and recipe.report.choose and not split.sets("tuning"):
            self.faults.add(
                f"{document.at('report', 'choose')}: the hierarchy has no `tuning` hold-outs to choose on. Add some."
            )
        if sample and split:
            capabilities = sample(split)
            for index, score in enumerate(scores_of(recipe, split)):
                self.faults.add(*score_faults(score, capabilities, split, document.at("scores", index)))
            for role in () if split.is_multi_label else ("novel", "foreign"):
                self.faults.add(
                    *score_faults(getattr(recipe.detector, role), capabilities, split, document.at("detector", role))
                )
