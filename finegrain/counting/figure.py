"""The samples' make-up with its intervals, as a figure for a paper."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, PercentFormatter

from finegrain._util.outputs import output_file
from finegrain._util.plotting import COLOURS, FORMATS, GREY, PAGE, paper_style, wrapped

SUFFIXES = ("pdf", "png")
_CLASSES, _SAMPLES, _ACROSS = 20, 24, 6


def write_figure(table: pd.DataFrame, stem: Path) -> None:
    """Draw a panel for each sample, with a row for each of the commonest classes and one for the unknown."""
    with paper_style(None):
        figure = _figure(table)
        for suffix in SUFFIXES:
            with output_file(stem.with_name(f"{stem.name}.{suffix}")) as scratch:
                figure.savefig(scratch, format=suffix, **FORMATS[suffix])


def _figure(table: pd.DataFrame) -> Figure:
    known, samples = table[table.lineage != ""], table["sample"].unique()
    shown = [*known.groupby("lineage").share.mean().nlargest(_CLASSES).index, ""]
    labels = table.drop_duplicates("lineage").set_index("lineage").label[shown]
    names = [wrapped(name, 32) for name in labels.mask(labels.duplicated(keep=False), labels.index.to_series())]
    rows = -(-min(len(samples), _SAMPLES) // _ACROSS)
    across, lines = -(-min(len(samples), _SAMPLES) // rows), max(name.count("\n") + 1 for name in names)
    height = 0.5 + rows * (0.55 + len(shown) * (0.04 + 0.11 * lines))
    figure = Figure((min(PAGE, 2 + 1.7 * across), height), layout="constrained")
    panels = list(figure.subplots(rows, across, squeeze=False, sharex=True, sharey=True).flat)
    for axes, sample in zip(panels, samples, strict=False):
        own, places = table[table["sample"] == sample].set_index("lineage").loc[shown], np.arange(len(shown))
        axes.hlines(places, own.share_low, own.share_high, color=COLOURS[1], linewidth=1.2)
        axes.scatter(own.share, places, 13, np.where(own.low > 0, COLOURS[1], "white"), edgecolors=COLOURS[1], zorder=3)
        axes.scatter(own.share_counted, places, 22, GREY, marker="|", linewidths=0.8, zorder=4)
        axes.set_title(f"{wrapped(str(sample), 14 if across > 3 else 24)}\nn = {own.total.iloc[0]:,}", size=7)
        axes.set_yticks(places, names, size=7)
        axes.set_ylim(len(shown) - 0.4, -0.6)
        axes.xaxis.set_major_locator(MaxNLocator(2 if across > 3 else 4, steps=[1, 2, 5, 10]))
        axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        axes.tick_params(axis="y", length=0)
        axes.tick_params(axis="x", labelsize=7, labelbottom=True)
        axes.grid()
    for axes in panels[len(samples) :]:
        axes.remove()
    marks = {
        "Share, with 95% interval": Line2D([], [], color=COLOURS[1], marker="o"),
        "Cannot be told from zero": Line2D([], [], color=COLOURS[1], marker="o", markerfacecolor="white"),
        "Plain count": Line2D([], [], color=GREY, marker="|", linestyle="none", markersize=5),
    }
    cuts = [f"the {_CLASSES} commonest of {known.lineage.nunique()} classes"] * (known.lineage.nunique() > _CLASSES)
    cuts += [f"the first {_SAMPLES} of {len(samples):,} samples"] * (len(samples) > _SAMPLES)
    title = f"Shown are {' and '.join(cuts)}" if cuts else None
    figure.legend(
        marks.values(), marks, loc="outside lower center", ncols=min(3, across + 1), title=title, title_fontsize=7
    )
    return figure
