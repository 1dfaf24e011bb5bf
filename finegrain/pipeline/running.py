"""`check`, `train` and `run`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from finegrain.detector.calibration import shortage
from finegrain.files.documents import read_document
from finegrain.files.errors import Faults, InputError, RunError
from finegrain.files.locations import PathLike, find_yaml, several, shipped
from finegrain.files.locks import using_cache
from finegrain.files.progress import log
from finegrain.files.settings import as_list
from finegrain.files.stored import check_output, check_writable, holds
from finegrain.measures.results import Run
from finegrain.models import team
from finegrain.pipeline.execution import execute
from finegrain.pipeline.fitting import check_folder
from finegrain.pipeline.plan import Plan
from finegrain.pipeline.planner import plan_runs
from finegrain.pipeline.reading import Overrides
from finegrain.pipeline.scheduling import carry_out, one_by_one
from finegrain.pipeline.slurm import slurm_runner
from finegrain.pipeline.splitting import make_split
from finegrain.reporting.page import write_report

Repeats = int | str | Sequence[int] | None


@using_cache()
def check(files: PathLike | Sequence[PathLike], *, data: PathLike | None = None, set: Overrides = ()) -> str:
    """Validate recipes or hierarchies against their data and models, without training. Returns a summary."""
    faults, recipes, lines = Faults(), [], []
    for reference in several(files):
        with faults.collect():
            if _is_hierarchy(reference):
                lines.append(make_split(reference, data, 0, download=False).summary())
            else:
                recipes.append(reference)
    plans = plan_runs(recipes, data, set, False, faults)
    faults.raise_any()
    for plan in plans:
        too_few = not plan.split.is_multi_label and shortage(int(plan.roles[1].sum()), plan.recipe.detector.accept)
        for warning in (*plan.split.warnings, *plan.warnings(), *filter(None, [too_few])):
            log.warning("%s: %s", plan.recipe.name, warning)
    runs = [f"Ready to train: {', '.join(plan.folder_name for plan in plans)}"] if plans else []
    return "\n\n".join([*lines, *_summaries(plans), *runs])


@using_cache()
def train(
    recipe: PathLike, out: PathLike, *, data: PathLike | None = None, set: Overrides = (), download: bool = False
) -> Run:
    """Split, train and evaluate one recipe. The same call goes on with a run that was interrupted."""
    faults, folder = Faults(), Path(out)
    plans = plan_runs([recipe], data, set, download, faults)
    if len(plans) > 1:
        faults.add(
            f"{recipe}: this stands for {len(plans)} runs, and `train` makes one. Use `finegrain run`, or name one "
            "recipe with one seed and one draw."
        )
    with faults.collect():
        check_folder(None if faults.found else plans[0], folder)
    faults.raise_any()
    log.info("%s\n", "\n".join(_summaries(plans)))
    return execute(plans[0], folder)


@using_cache()
def run(
    recipes: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    data: PathLike | None = None,
    set: Overrides = (),
    seeds: Repeats = None,
    draws: Repeats = None,
    download: bool = False,
    gallery: bool = False,
    slurm: str | Mapping[str, Any] | None = None,
) -> Path:
    """Train every recipe into `out/runs`, skipping finished runs, and compare them. Returns the report's page."""
    faults, folder = Faults(), Path(out)
    repeats = {key: value for key, value in (("seeds", seeds), ("draws", draws)) if value is not None}
    if isinstance(set, Mapping):
        overrides: Overrides = {**set, **repeats}
    else:
        texts = {key: value if isinstance(value, int | str) else list(value) for key, value in repeats.items()}
        overrides = [*as_list(set), *(f"{key}={text}" for key, text in texts.items())]
    plans = _by_folder(plan_runs(several(recipes), data, overrides, download, faults), folder / "runs", faults)
    is_sound = not faults.found
    with faults.collect():
        check_writable(folder)
        if holds(folder, "run") or holds(folder, "split") or holds(folder, "report") or holds(folder, "detector"):
            raise InputError(f"{folder}: this folder holds the output of another command. Choose another --out.")
        check_output(folder / "report", "report")
    with faults.collect():
        runner = one_by_one if slurm is None else slurm_runner(slurm, folder / "slurm")
    for place, plan in plans.items():
        with faults.collect():
            check_folder(plan if is_sound else None, place)
    faults.raise_any()
    log.info("%s\n", "\n".join(_summaries(list(plans.values()))))

    failed = carry_out(plans, runner)
    notes = [f"{place.name} failed and is not in the report: {reason}" for place, reason in failed.items()]
    if finished := [place for place in plans if place not in failed]:
        with team.working_together():
            team.on_first(lambda: str(write_report(list(map(Run.open, finished)), folder / "report", gallery, notes)))
    if notes:
        raise RunError("\n".join(notes))
    return folder / "report" / "index.html"


def _is_hierarchy(reference: PathLike) -> bool:
    if Path(reference).is_file():
        return "source" in read_document(find_yaml(reference, "hierarchies")).data
    name = str(reference).removesuffix(".yaml")
    return name in shipped("hierarchies") and name not in shipped("recipes")


def _by_folder(plans: list[Plan], parent: Path, faults: Faults) -> dict[Path, Plan]:
    by_name: dict[str, Plan] = {}
    for plan in plans:
        first = by_name.setdefault(plan.folder_name.casefold(), plan)
        if (first.training_key, first.resolved()) != (plan.training_key, plan.resolved()):
            faults.add(f"Two different recipes are named '{plan.recipe.name}'. Give each its own `name`.")
    if not plans and not faults.found:
        faults.add("Name at least one recipe. `finegrain list` shows those that ship.")
    return {parent / plan.folder_name: plan for plan in by_name.values()}


def _summaries(plans: list[Plan]) -> list[str]:
    """Of each hierarchy's first draw."""
    first = {plan.split.protocol: plan.split for plan in reversed(plans)}
    shown = [plan for plan in plans if plan.split is first[plan.split.protocol]]
    texts = [*(plan.split.summary() for plan in shown), *(plan.pool.summary() for plan in shown if plan.pool)]
    return list(dict.fromkeys(texts))
