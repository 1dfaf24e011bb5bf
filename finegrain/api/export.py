"""`export`: a run's detector, in a folder of its own."""

from pathlib import Path

from finegrain._util.outputs import check_output
from finegrain._util.paths import PathLike
from finegrain.detector.detector import Detector
from finegrain.study.results.run import Run


def export(
    run: PathLike,
    out: PathLike,
    *,
    onnx: bool = False,
    novel: str | None = None,
    accept: float | None = None,
    data: PathLike | None = None,
    thumbnails: bool = False,
) -> Path:
    """Write a run's detector. `novel` and `accept` replace those of the recipe's `detector` block.

    With `thumbnails` it holds a few training pictures of each class, which the page of `discover` shows.
    """
    check_output(Path(out), "detector", Run.open(Path(run)).info["key"])
    detector = Detector.from_run(run, novel=novel, accept=accept, data=data, thumbnails=thumbnails)
    return detector.save(out, onnx=onnx)
