"""`train`: one run."""

from pathlib import Path

from finegrain.config.overrides import Overrides
from finegrain.execution.run_folder import check_folder
from finegrain.execution.train_run import execute
from finegrain.planning.plan import summaries
from finegrain.planning.planner import plan_runs
from finegrain.runs.run import Run
from finegrain.runtime.errors import Faults
from finegrain.runtime.locks import using_cache
from finegrain.runtime.paths import PathLike
from finegrain.runtime.progress import log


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
