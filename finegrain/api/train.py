"""`train`: one run."""

from pathlib import Path

from finegrain._util.config import Overrides
from finegrain._util.errors import Faults
from finegrain._util.locks import using_cache
from finegrain._util.paths import PathLike
from finegrain._util.progress import log
from finegrain.study.plan.plan import summaries
from finegrain.study.plan.planner import plan_runs
from finegrain.study.results.run import Run
from finegrain.study.run.folder import check_folder
from finegrain.study.run.train import execute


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
    log.info("%s\n", "\n".join(summaries(plans)))
    return execute(plans[0], folder)
