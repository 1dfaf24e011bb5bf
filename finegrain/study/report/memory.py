"""The scores that are compared by how many numbers they store."""

from collections.abc import Iterator
from typing import Any

import pandas as pd
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, LogLocator

from finegrain._util.plotting import wrapped
from finegrain.study.report import canvas
from finegrain.study.report.canvas import Chart
from finegrain.study.report.formats import Table
from finegrain.study.report.study import Entry, Study

_MARKERS = "osD^vP"


def _storage(entry: Entry) -> Iterator[dict[str, Any]]:
    info = entry.first.info
    for score in entry.scores:
        if "memory" in (about := info.get("scores", {}).get(score, {})):
            yield {"score": score, **{key: about[key] for key in ("part", "covered", "memory")}}
        elif score == "logit_variance" and (each := info.get("network", {}).get("member_parameters")):
            yield {"score": score, "part": "whole members", "covered": each, "memory": info["cost"]["parameters"]}


def blocks(study: Study) -> Iterator[Table | Chart]:
    stored = [(entry, about) for entry in study.entries for about in _storage(entry)]
    if all(about["score"] == "logit_variance" for _, about in stored):
        return
    data = pd.DataFrame({"method": entry.name} | about for entry, about in stored)
    shown = {
        "Method": data.method,
        "Score": data.score,
        "Part covered": data.part,
        "Its parameters, p": data.covered.map("{:,}".format),
        "Floats stored": data.memory.map("{:,}".format),
        "In p": (data.memory / data.covered).map("{:.2f}".format),
    }
    note = "The floats are the rank times the sketch size, or an ensemble's weights. Working vectors are extra."
    yield Table("memory", "What each score covers and stores", note, pd.DataFrame(shown), data)

    if not (pairs := [pair for pair in study.pairs if pair[0] == "test" and pair not in study.levels]):
        return
    figure, panels = canvas.panels(len(pairs), 2.3, sharey=True)
    looks = [
        {
            "color": canvas.look(entry)["color"],
            "marker": _MARKERS[n % len(_MARKERS)],
            "markerfacecolor": "white",
            "markersize": 5,
        }
        for n, (entry, _) in enumerate(stored)
    ]
    rows = []
    for axes, pair in zip(panels, pairs, strict=True):
        for place, (entry, about) in enumerate(stored):
            if estimate := entry.get(pair, "auroc", about["score"]):
                low, high = estimate.interval()
                rows.append(
                    {
                        "method": entry.name,
                        **about,
                        "unknown": pair[1],
                        "value": estimate.value,
                        "low": low,
                        "high": high,
                    }
                )
                shift = 1.2 ** canvas.dodge(place, len(stored), 1)
                canvas.dots(
                    axes, entry, [about["memory"] * shift], pd.DataFrame(rows[-1:]), upright=True, **looks[place]
                )
        axes.set(title=wrapped(study.title(pair), 30), xlabel="Floats stored", xscale="log")
        axes.set_xlim(data.memory.min() / 3.3, data.memory.max() * 3.3)
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.tick_params(axis="x", which="minor", labelbottom=False)
        axes.grid(axis="y")
        canvas.chance(axes, 0.5, upright=True)
    panels[0].set_ylabel("AUROC")
    labels = [f"{entry.name} ({about['score']})" for entry, about in stored]
    canvas.key(figure, [Line2D([], [], linestyle="none", **look) for look in looks], labels)
    caption = (
        "Detection against memory. Marks are nudged sideways to keep them apart. Bars are 95% intervals, and the "
        "dotted line is chance."
    )
    yield Chart("memory", caption, figure, pd.DataFrame(rows))
