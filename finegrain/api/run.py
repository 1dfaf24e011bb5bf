"""`run`: a whole study."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from finegrain._util import distributed
from finegrain._util.config import Overrides, as_list
from finegrain._util.errors import Faults, InputError, RunError
from finegrain._util.locks import using_cache
from finegrain._util.outputs import check_output, check_writable, holds
from finegrain._util.paths import PathLike, several
from finegrain._util.progress import log
from finegrain._util.slurm import processes_per_job, slurm_runner
from finegrain.scores import SCORES
from finegrain.study.plan.checks import batch_fault
from finegrain.study.plan.plan import Plan, summaries
from finegrain.study.plan.planner import plan_runs
from finegrain.study.report.page import write_report
from finegrain.study.report.settings import ReportSettings
from finegrain.study.report.sorting import check_names
from finegrain.study.results.run import Run
from finegrain.study.run.folder import check_folder
from finegrain.study.run.schedule import carry_out, one_by_one

Repeats = int | str | Sequence[int] | None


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
    settings = next(
        (asked for plan in plans.values() if (asked := plan.recipe.report) != ReportSettings()), ReportSettings()
    )
    if not faults.found:
        recipes_named = [
            plan.recipe.name.removesuffix(plan.point if settings.choose else "") for plan in plans.values()
        ]
        with faults.collect():
            check_names(settings, list(dict.fromkeys(recipes_named)), [*SCORES])
    is_sound = not faults.found
    with faults.collect():
        check_writable(folder)
        if holds(folder, "run") or holds(folder, "split") or holds(folder, "report") or holds(folder, "detector"):
            raise InputError(f"{folder}: this folder holds the output of another command. Choose another --out.")
        check_output(folder / "report", "report")
    with faults.collect():
        runner = one_by_one if slurm is None else slurm_runner(slurm, folder / "slurm")
        for plan in plans.values() if slurm is not None else ():
            images = int((plan.split.manifest.set == "train").sum())
            if reason := batch_fault(plan.recipe.train, images, processes_per_job(slurm or {})):
                faults.add(f"{plan.recipe.name}: train.batch_size: {reason}")
    for place, plan in plans.items():
        with faults.collect():
            check_folder(plan if is_sound else None, place)
    faults.raise_any()
    log.info("%s\n", "\n".join(summaries(list(plans.values()))))

    failed = carry_out(plans, runner)
    notes = [f"{place.name} failed and is not in the report: {reason}" for place, reason in failed.items()]
    if finished := [place for place in plans if place not in failed]:

        def report() -> None:
            runs = list(map(Run.open, finished))
            write_report(runs, folder / "report", gallery, notes, settings.within(runs))

        with distributed.working_together():
            distributed.on_main_process(report)
    if notes:
        raise RunError("\n".join(notes))
    return folder / "report" / "index.html"


def _by_folder(plans: list[Plan], parent: Path, faults: Faults) -> dict[Path, Plan]:
    by_name: dict[str, Plan] = {}
    for plan in plans:
        first = by_name.setdefault(plan.folder_name.casefold(), plan)
        if (first.training_key, first.resolved()) != (plan.training_key, plan.resolved()):
            faults.add(f"Two different recipes are named '{plan.recipe.name}'. Give each its own `name`.")
    if not plans and not faults.found:
        faults.add("Name at least one recipe. `finegrain list` shows those that ship.")
    return {parent / plan.folder_name: plan for plan in by_name.values()}
