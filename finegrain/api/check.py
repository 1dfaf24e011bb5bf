"""`check`: every fault, with no training."""

from collections.abc import Sequence
from pathlib import Path

from finegrain._util.config import Overrides
from finegrain._util.errors import Faults
from finegrain._util.locks import using_cache
from finegrain._util.paths import PathLike, find_yaml, several, shipped
from finegrain._util.progress import log
from finegrain._util.yaml import read_document
from finegrain.api.split import make_split
from finegrain.detector.thresholds import shortage
from finegrain.study.evaluate.verdicts import calibration_images
from finegrain.study.plan.plan import summaries
from finegrain.study.plan.planner import plan_runs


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
        detector = plan.recipe.detector
        images = calibration_images(plan.split, detector, plan.roles[1])
        too_few = not plan.split.is_multi_label and shortage(images, detector.accept, detector.uses_folds)
        for warning in (*plan.split.warnings, *plan.warnings(), *filter(None, [too_few])):
            log.warning("%s: %s", plan.recipe.name, warning)
    runs = [f"Ready to train: {', '.join(plan.folder_name for plan in plans)}"] if plans else []
    return "\n\n".join([*lines, *summaries(plans), *runs])


def _is_hierarchy(reference: PathLike) -> bool:
    if Path(reference).is_file():
        return "source" in read_document(find_yaml(reference, "hierarchies")).data
    name = str(reference).removesuffix(".yaml")
    return name in shipped("hierarchies") and name not in shipped("recipes")
