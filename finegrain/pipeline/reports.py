"""`report`."""

from collections.abc import Sequence
from pathlib import Path

from finegrain.files.errors import Faults, InputError
from finegrain.files.locations import PathLike, several
from finegrain.files.stored import check_output, holds
from finegrain.measures.results import Run
from finegrain.reporting.page import write_report


def report(runs: PathLike | Sequence[PathLike], out: PathLike, *, gallery: bool = False) -> Path:
    """Compare runs, or folders of runs. Returns the page. `gallery` adds pictures of the worst mistakes."""
    faults, opened = Faults(), []
    for given in map(Path, several(runs)):
        inside = sorted(path.parent for pattern in ("*/run.json", "runs/*/run.json") for path in given.glob(pattern))
        for folder in [given] if holds(given, "run") or not inside else inside:
            with faults.collect():
                opened.append(Run.open(folder))
    with faults.collect():
        check_output(Path(out), "report")
    faults.raise_any()
    if not opened:
        raise InputError("Name at least one run to report on.")
    return write_report(opened, Path(out), gallery, [])
