"""`report`."""

from collections.abc import Sequence
from functools import reduce
from pathlib import Path

from finegrain._util.config import Overrides, override_layers, validate
from finegrain._util.errors import Faults, InputError
from finegrain._util.locks import using_cache
from finegrain._util.outputs import check_output, holds
from finegrain._util.paths import PathLike, several
from finegrain._util.progress import log
from finegrain._util.yaml import Document, Place
from finegrain.study.report.page import write_report
from finegrain.study.report.settings import ReportSettings
from finegrain.study.results.run import HISTORY, PREDICTIONS, SCORES_FILE, VERDICTS_FILE, Run


@using_cache()
def report(
    runs: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    gallery: bool = False,
    data: PathLike | None = None,
    set: Overrides = (),
) -> Path:
    """Compare runs, or folders of runs. Returns the page. `gallery` adds pictures of the worst mistakes.

    A run that is damaged or unfinished is left out, and the page says so. `set` changes keys of the `report`
    block that the runs were made with, as in `{"baseline": "control", "width": "column"}`.
    """
    faults, unusable, opened, notes = Faults(), Faults(), [], []
    for given in map(Path, several(runs)):
        marks = ("*/run.json", "runs/*/run.json", "*/split/split.json", "runs/*/split/split.json")
        inside = {path.parents[mark.count("split/")] for mark in marks for path in given.glob(mark)}
        for folder in [given] if holds(given, "run") or not inside else sorted(inside):
            with (unusable if holds(folder, "run") or holds(folder / "split", "split") else faults).collect():
                opened.append(_readable(folder))
    with faults.collect():
        check_output(Path(out), "report")
    faults.add(*([] if opened else unusable.found))
    faults.raise_any()
    if not opened:
        raise InputError("Name at least one run to report on.")
    notes += [f"A run is left out of the report. {fault}" for fault in unusable.found]
    notes += [f"{run.folder.name} has lost its {HISTORY}." for run in opened if HISTORY in run.damaged()]
    for note in notes:
        log.warning("%s", note)
    return write_report(opened, Path(out), gallery, notes, _settings(opened, set), data)


def _readable(folder: Path) -> Run:
    run = Run.open(folder)
    run.require(SCORES_FILE, PREDICTIONS, VERDICTS_FILE)
    assert run.scores is not None  # Reading them checks them against the split.
    return run


def _settings(runs: Sequence[Run], overrides: Overrides) -> ReportSettings:
    """The stored block may name methods that are not among these runs. Only what is asked for now must be."""
    faults, stored = Faults(), next((run.info["report"] for run in runs if run.info.get("report")), {})
    layers = [
        layer.part("report") if isinstance(layer.data.get("report"), dict) else layer
        for layer in override_layers(overrides, faults)
    ]
    start = Document(ReportSettings.model_validate(stored).within(runs).dump(), {(): Place("report")})
    settings = validate(ReportSettings, reduce(Document.overlaid, layers, start), faults)
    faults.raise_any()
    return settings
