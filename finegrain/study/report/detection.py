"""The report's part on the detector: what it answers at its own thresholds."""

from collections.abc import Iterator
from itertools import product

import numpy as np
import pandas as pd

from finegrain._util.errors import counted
from finegrain._util.plotting import GREY
from finegrain._util.tables import unguarded
from finegrain._util.yaml import read_document
from finegrain.data.lineage import VERDICTS
from finegrain.measures.classification import LEAST_DOUBT
from finegrain.measures.intervals import Floats
from finegrain.study.report import canvas
from finegrain.study.report.canvas import Chart
from finegrain.study.report.formats import Table
from finegrain.study.report.study import Entry, Measured, Study
from finegrain.study.report.tables import mean_by_set, shown_by_set
from finegrain.study.results.run import DOUBTFUL, RECIPE, Run
from finegrain.study.results.verdicts import balanced_table, verdict_table

_METRICS = {
    "accepted": "Accepted",
    "caught": "Caught",
    "auroc": "AUROC",
    "named": "Ancestor rightly named",
    "precision": "Precision of names",
}
_ACCEPTED = np.linspace(0.5, 1, 101)
DOUBTFUL_SHOWN = 15


def _with_verdicts(study: Study) -> Iterator[tuple[Entry, Measured, pd.DataFrame]]:
    return (
        (entry, repeat, repeat.verdicts)
        for entry in study.entries
        for repeat in entry.repeats
        if repeat.verdicts is not None
    )


def _detector_scores(study: Study) -> dict[str, str]:
    return {entry.name: entry.detector_score for entry in study.entries}


def _with_scores(study: Study, shown: pd.DataFrame) -> pd.DataFrame:
    if not shown.empty:
        shown.insert(1, "Score", shown.Method.map(_detector_scores(study)))
    return shown


def caught(study: Study, rows: pd.DataFrame) -> Table:
    forms = [".3f" if metric == "auroc" else ".1%" for metric in rows.metric]
    cells = [f"{r.value:{f}} [{r.low:{f}}, {r.high:{f}}]" for r, f in zip(rows.itertuples(), forms, strict=True)]
    lines: dict[tuple[str, str], dict[str, str]] = {}
    scores = _detector_scores(study)
    for row, cell in zip(rows.itertuples(), cells, strict=True):
        names = {"Method": row.method, "Score": scores[row.method], "Images": study.in_words(row.set)}
        lines.setdefault((row.method, row.set), names)[_METRICS[row.metric]] = cell
    note = (
        "These figures are by the detector's score, which may not be the one that the comparison shows. "
        "Caught means called novel or foreign. A right name counts among the caught images that have a known ancestor. "
        "Precision is over all names given, in the runs that gave any; at L1 every name is wrong. "
        "Brackets are 95% intervals."
    )
    return Table(
        "caught",
        "What the detector catches",
        " ".join([note, *_unnamed(study)]),
        pd.DataFrame(lines.values()).fillna(""),
        rows,
    )


def _unnamed(study: Study) -> Iterator[str]:
    for entry in study.entries:
        detectors = [repeat.run.info["detector"] for repeat in entry.repeats if repeat.verdicts is not None]
        for depth, level in enumerate(study.split.hierarchy.levels[:-1], start=1):
            if silent := [detector for detector in detectors if depth not in detector.get("named_depths", [depth])]:
                yield (
                    f"{entry.name} names no {level} in {len(silent)} of {counted(len(detectors), 'run')}, as it "
                    f"cannot reach a precision of {silent[0]['precision']:.0%} there."
                )


def thresholds(study: Study, rows: pd.DataFrame) -> Iterator[Chart]:
    entries = [entry for entry in study.entries if any(_novelty(repeat) is not None for repeat in entry.repeats)]
    if not entries or not study.levels:
        return
    figure, panels = canvas.one_panel_each([f"{entry.name} ({entry.detector_score})" for entry in entries])
    parts = []
    for (axes, entry), (place, (_, name)) in product(zip(panels, entries, strict=True), enumerate(study.levels)):
        curve = np.mean(
            [_caught_at(repeat, values, name) for repeat in entry.repeats if (values := _novelty(repeat)) is not None],
            axis=0,
        )
        figures = rows[rows.method == entry.name].set_index(["set", "metric"]).value
        point = {"known_accepted": [figures["test", "accepted"]], "unknown_caught": [figures[name, "caught"]]}
        axes.plot(_ACCEPTED, curve, color=canvas.level_look(place)["color"])
        axes.plot(
            *point.values(), markersize=5, markeredgecolor="white", markeredgewidth=0.5, **canvas.level_look(place)
        )
        axes.plot([0.5, 1], [0.5, 0], color=GREY, linestyle=":")
        axes.set_xticks([0.5, 0.75, 0.95], [".5", ".75", ".95"])
        axes.set(xlim=(0.5, 1.02), ylim=(-0.02, 1.02))
        for kind, line in (("curve", {"known_accepted": _ACCEPTED, "unknown_caught": curve}), ("detector", point)):
            parts.append(pd.DataFrame({"method": entry.name, "set": name, "kind": kind} | line))
    canvas.name_axes(figure, panels, "Known images accepted", "Unknown images caught")
    canvas.level_key(figure, list(map(study.title, study.levels)))
    caption = "What each threshold on the novel score gives. The mark is the detector's own; dotted is chance."
    yield Chart("thresholds", caption, figure, pd.concat(parts))


def _novelty(repeat: Measured) -> Floats | None:
    return None if repeat.verdicts is None else repeat.verdicts.novelty.to_numpy()


def _caught_at(repeat: Measured, values: Floats, name: str) -> Floats:
    known, unknown = (np.sort(values[repeat.comparisons.samples[side].rows]) for side in ("test", name))
    return 1 - unknown.searchsorted(np.quantile(known, _ACCEPTED, method="inverted_cdf"), "right") / len(unknown)


def verdicts(study: Study) -> Table:
    data = mean_by_set(
        (entry.name, verdict_table(repeat.run.split, table)) for entry, repeat, table in _with_verdicts(study)
    )
    titles = {name: (f"Called {name}", "{:.1%}") for name in VERDICTS}
    titles |= {
        "fallback_accuracy": ("Fall-back accuracy", "{:.1%}"),
        "wrong_ancestor": ("Wrong ancestor", "{:.1%}"),
        "tree_distance": ("Tree distance", "{:.2f}"),
    }
    settings = (repeat.run.info["detector"] for _, repeat, _ in _with_verdicts(study))
    used = dict.fromkeys(
        f"{d['novel']} for novel and {d['foreign']} for foreign, set to accept {d['accept']:.1%}" for d in settings
    )
    note = f"The detector uses {'; or '.join(used)} of known images. Means over repeats."
    return Table(
        "verdicts", "Known, novel or foreign", note, _with_scores(study, shown_by_set(study, data, titles)), data
    )


def balanced(study: Study) -> Table:
    tables = ((entry.name, balanced_table(repeat.run.split, table)) for entry, repeat, table in _with_verdicts(study))
    data = mean_by_set((name, table) for name, table in tables if len(table))
    titles = {
        f"{metric}{side}": (f"{title}{words}", "{:.3f}")
        for metric, title in (("recall", "Balanced accuracy"), ("distance", "Balanced tree distance"))
        for side, words in (("", ""), ("_known", ", known"), ("_unknown", ", unknown"))
    }
    note = (
        "ProHOC's metrics: the recall of the exact node and the tree distance, averaged per true node, and then over "
        "known and unknown images. Nodes with one child do not count. Means over repeats."
    )
    shown = _with_scores(study, shown_by_set(study, data, titles)).rename(columns={"Images": "Answers of"})
    return Table("balanced", "Answers in the tree", note, shown, data.rename(columns={"set": "answers"}))


def run_with_doubts(study: Study) -> Run | None:
    """A run whose backbone has not learnt the labels is the better judge of them."""
    runs = [run for run in study.runs if run.is_whole(DOUBTFUL) and not study.has_catalogue]
    return min(runs, key=_is_tuned, default=None)


def _is_tuned(run: Run) -> bool:
    recipe = read_document(run.folder / RECIPE).data if (run.folder / RECIPE).is_file() else {}
    return recipe.get("model", {}).get("freeze") != "all" or bool(recipe.get("init"))


def doubtful_labels(run: Run) -> pd.DataFrame:
    return pd.read_csv(run.folder / DOUBTFUL, dtype=str, na_filter=False).map(unguarded)


def most_doubtful(run: Run) -> pd.DataFrame:
    labels = doubtful_labels(run)
    return labels[labels.doubt.astype(float) > LEAST_DOUBT][:DOUBTFUL_SHOWN]


def about_doubts(study: Study) -> str:
    """Say where the list of doubtful labels comes from, or why it is empty."""
    if not (run := run_with_doubts(study)):
        return (
            "No labels were checked. That needs a run with features and one class for each image. For a run of an "
            "earlier version, run finegrain evaluate on it with a new score."
        )
    found = "A label is listed if" if len(most_doubtful(run)) else "No label stands out. One would be listed if"
    note = (
        f"{found} a fit without its image finds another class over 7 times as likely, in {run.folder.resolve().name}."
    )
    if _is_tuned(run):
        note += " That network has learnt the labels, so it may hide wrong ones. A frozen backbone finds more of them."
    return note


def doubtful(study: Study) -> Table:
    run = run_with_doubts(study)
    shown = data = doubtful_labels(run) if run else pd.DataFrame()
    if run:
        shown = most_doubtful(run)
        shown = shown.assign(doubt=shown.doubt.astype(float).map("{:.1f}".format))
    titles = {"id": "Image", "label": "Its label", "rival": "Likeliest other class", "doubt": "Log-odds of that class"}
    note = f"{about_doubts(study)} The CSV ranks all {len(data):,} training images."
    return Table("doubtful", "The most doubtful training labels", note, shown.rename(columns=titles), data)
