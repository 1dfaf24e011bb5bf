"""The figure of corrupted test images."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import pandas as pd

from finegrain._util.plotting import COLUMN, PAGE, is_narrow
from finegrain.study.report import canvas
from finegrain.study.report.canvas import Chart
from finegrain.study.report.study import Entry, Study, pooled
from finegrain.study.results.shift import shift_estimates

_METRICS = {"accuracy": "Accuracy", "ece": "ECE", "false_alarms": "False alarms"}


def _rows(study: Study) -> pd.DataFrame:
    rows = []
    for entry in study.entries:
        found = defaultdict(list)
        for repeat in entry.repeats:
            if (details := repeat.run.optional("predictions")) is not None:
                for key, estimate in shift_estimates(
                    repeat.comparisons, repeat.run.scores, details, repeat.headline
                ).items():
                    found[key].append((repeat.run, estimate))
        for key, estimates in found.items():
            if mean := pooled(estimates):
                rows.append([entry.name, *key, mean.value, *mean.interval(), len(estimates)])
    return pd.DataFrame(rows, columns=["method", "corruption", "severity", "metric", "value", "low", "high", "runs"])


def shift(study: Study) -> Iterator[Chart]:
    if (data := _rows(study)).empty:
        return
    for part in canvas.few_at_a_time([entry for entry in study.entries if entry.name in set(data.method)]):
        yield _shift(data, *part)


def _shift(data: pd.DataFrame, entries: Sequence[Entry], ending: str, cut: str) -> Chart:
    kinds = list(data.corruption.unique())
    width = PAGE if len(kinds) > 1 else COLUMN
    figure, panels = canvas.panels(3 * len(kinds), 1.4, len(kinds), width, len(kinds), sharex=True, sharey="row")
    for place, axes in enumerate(panels):
        row, column = divmod(place, len(kinds))
        metric = list(_METRICS)[row]
        for position, entry in enumerate(entries):
            drawn = data[(data.method == entry.name) & (data.corruption == kinds[column]) & (data.metric == metric)]
            canvas.dots(
                axes,
                entry,
                drawn.severity + canvas.dodge(position, len(entries), 0.4),
                drawn,
                upright=True,
                linestyle="-",
            )
        axes.set(
            title=kinds[column].capitalize()[: 8 if is_narrow() else None] if row == 0 else "",
            ylabel=_METRICS[metric] if column == 0 else "",
            xlabel="Severity" if row == 2 else "",
        )
        axes.set_xticks(sorted(set(data.severity)))
        axes.grid(axis="y")
    canvas.legend(figure, entries)
    caption = (
        "Known test images under finegrain's own corruptions, which are not those of CIFAR-C. Severity 0 is clean. "
        "A false alarm scores above the threshold that accepts 95% of clean test images. Bars are 95% intervals."
    )
    return Chart(f"shift{ending}", caption + cut, figure, data)
