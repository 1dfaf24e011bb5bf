"""The report's folder: one self-contained page, and each figure and table as a file."""

import base64
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from finegrain._util.html import rendered
from finegrain._util.io import write_text
from finegrain._util.locks import locked
from finegrain._util.outputs import output_folder, write_info
from finegrain._util.paths import PathLike
from finegrain._util.plotting import paper_style
from finegrain._util.version import __version__
from finegrain.study.report import comparing, curves, detection, memory, numbers, robustness, slipping, tables, trees
from finegrain.study.report.canvas import Chart
from finegrain.study.report.caveats import caveats
from finegrain.study.report.formats import Table
from finegrain.study.report.gallery import Pictures, doubtful_pictures, pictured_runs, worst_mistakes
from finegrain.study.report.settings import ReportSettings
from finegrain.study.report.sorting import sort_into_studies
from finegrain.study.report.study import Study
from finegrain.study.report.summary import summary
from finegrain.study.results.run import Run
from finegrain.study.splits.relocation import relocated


def _sections(
    study: Study, differences: pd.DataFrame, caught: pd.DataFrame
) -> Iterator[tuple[str, Iterable[Table | Chart]]]:
    everything = numbers.all_rows(study)
    yield (
        "Comparison",
        [
            *comparing.overview(study),
            tables.comparison(study),
            *comparing.by_level(study),
            tables.false_positives(study),
            tables.paper(study),
            tables.tried(study),
        ],
    )
    yield "Is a gain real?", [tables.differences(study, differences), *comparing.differences(study, differences)]
    answers = detection.verdicts(study), detection.balanced(study), detection.doubtful(study)
    yield "Detector", [detection.caught(study, caught), *detection.thresholds(study, caught), *answers]
    yield "Curves and true OOD", [*curves.roc(study), *comparing.stauroc(study), *curves.distributions(study)]
    difficulty = comparing.difficulty(study, numbers.difficulty_rows(study))
    yield "Held-out classes", [*slipping.by_class(study), *difficulty, *trees.class_tree(study)]
    yield (
        "Scores",
        [*comparing.scores(study, everything), tables.every_score(study, everything), tables.diversity(study)],
    )
    yield "Memory", memory.blocks(study)
    yield "Calibration", [tables.calibration(study), *curves.calibration(study), *robustness.shift(study)]
    yield (
        "Training and cost",
        [*curves.training(study), *trees.learned_trees(study), *comparing.cost(study), tables.runs(study)],
    )
    yield "Data", [tables.sets(study)]


def write_report(
    runs: Sequence[Run],
    folder: Path,
    gallery: bool,
    notes: Sequence[str],
    settings: ReportSettings,
    data: PathLike | None = None,
) -> Path:
    studies = sort_into_studies(runs, settings)
    for run in (run for study in studies for run in pictured_runs(study) if gallery):
        run.split = relocated(run.split, data)
    with locked(folder):
        return _write_folder(studies, folder, gallery, notes)


def _write_folder(studies: Sequence[Study], folder: Path, gallery: bool, notes: Sequence[str]) -> Path:
    with output_folder(folder) as scratch, paper_style(studies[0].settings.width):
        prefixes = [_prefix(study, studies) for study in studies]
        written = [
            _write_study(study, scratch, prefix, gallery) for study, prefix in zip(studies, prefixes, strict=True)
        ]
        values = {"studies": written, "notes": notes, "has_gallery": gallery, "version": __version__}
        write_text(scratch / "index.html", rendered(Path(__file__).with_name("page.html"), **values))
        files = sorted(path.relative_to(scratch).as_posix() for path in scratch.glob("*/*"))
        write_info(scratch, "report", {"files": files})
    return folder / "index.html"


def _prefix(study: Study, studies: Sequence[Study]) -> str:
    alike = [other for other in studies if other.has_catalogue == study.has_catalogue]
    number = next(place for place, other in enumerate(alike, start=1) if other is study)
    return ("catalogue_" if study.has_catalogue else "") + (f"split{number}_" if len(alike) > 1 else "")


def _write_study(study: Study, folder: Path, prefix: str, gallery: bool) -> dict[str, Any]:
    sections, differences, caught = [], numbers.difference_rows(study), numbers.verdict_rows(study)
    parts: list[tuple[str, Iterable[Table | Chart | Pictures]]] = list(_sections(study, differences, caught))
    if gallery:
        parts += [
            ("Gallery: doubtful labels", doubtful_pictures(study)),
            ("Gallery: worst mistakes", worst_mistakes(study)),
        ]
    for title, items in parts:
        blocks: list[dict[str, Any]] = []
        for item in items:
            if isinstance(item, Chart):
                item.save(folder / "figures", prefix)
                svg = base64.b64encode((folder / "figures" / f"{prefix}{item.name}.svg").read_bytes()).decode()
                blocks.append(
                    {
                        "file": prefix + item.name,
                        "svg": svg,
                        "caption": item.caption,
                        "inches": item.figure.get_figwidth(),
                    }
                )
            elif isinstance(item, Pictures):
                blocks.append({"pictures": item})
            elif not item.shown.empty:
                item.save(folder / "tables", prefix)
                blocks.append(
                    {"file": prefix + item.name, "table": item, "rows": item.shown.astype(str).to_numpy().tolist()}
                )
        if blocks:
            sections.append((title, blocks))
    return {
        "name": study.split.hierarchy.name
        + (", with a catalogue of names (another protocol)" if study.has_catalogue else ""),
        "summary": summary(study, differences, caught),
        "fingerprint": study.split.fingerprint,
        "runs": len(study.runs),
        "draws": len({run.info["draw"] for run in study.runs}),
        "caveats": caveats(study),
        "sections": sections,
    }
