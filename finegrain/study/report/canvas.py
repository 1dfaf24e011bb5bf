"""What a report's figures share: panels, each method's look, and saving."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from finegrain._util.plotting import COLOURS, COLUMN, FORMATS, GREY, NARROW, PAGE, chosen_width, is_narrow, wrapped
from finegrain._util.tables import write_csv
from finegrain.study.report.study import Entry

OVERLAID = 6
_MARKERS = "os^DvPX<>*hp"


@dataclass(frozen=True)
class Chart:
    name: str
    caption: str
    figure: Figure
    data: pd.DataFrame

    def save(self, folder: Path, prefix: str) -> None:
        write_csv(folder / f"{prefix}{self.name}.csv", self.data)
        for suffix, options in FORMATS.items():
            self.figure.savefig(folder / f"{prefix}{self.name}.{suffix}", **options)
            self.figure.set_layout_engine(None)  # Laid out once is enough.


def is_crowded(entries: Sequence[Entry]) -> bool:
    """Whether they are too many to tell apart in one panel."""
    return len(entries) > OVERLAID


def few_at_a_time(entries: Sequence[Entry]) -> Iterator[tuple[Sequence[Entry], str, str]]:
    """As many as one panel can hold; what the figure's name ends in; and what its caption must then say."""
    count = -(-len(entries) // OVERLAID)
    for number, places in enumerate(np.array_split(np.arange(len(entries)), count) if count else [], start=1):
        note = f" Part {number} of {count} of the methods." if count > 1 else ""
        yield [entries[place] for place in places], f"_{number}" if number > 1 else "", note


def panels(
    count: int, height: float, across: int = 3, width: float | None = None, narrow: int = 1, **shared: Any
) -> tuple[Figure, list[Axes]]:
    """`height` is that of one row of panels. In one column of a paper, `narrow` of them fit across."""
    across, width = min(across, narrow) if is_narrow() else across, chosen_width() or width
    rows = -(-count // across)
    columns = -(-count // rows)
    figure = Figure((width or (COLUMN if count == 1 else PAGE), rows * height), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False, **shared).flat)
    for position in range(count, len(axes)):
        axes[position - columns].tick_params(labelbottom=True)
        axes[position].remove()
    return figure, axes[:count]


def look(entry: Entry) -> dict[str, Any]:
    return {"color": COLOURS[entry.number % len(COLOURS)], "marker": _MARKERS[entry.number % len(_MARKERS)]}


def legend(figure: Figure, entries: Sequence[Entry], with_score: bool = True) -> None:
    labels = [entry.label if with_score else entry.name for entry in entries]
    key(figure, [Line2D([], [], **look(entry)) for entry in entries], labels)


def key(figure: Figure, handles: Sequence[Any], labels: Sequence[str]) -> None:
    """Below the panels, where it covers no data. The figure grows to hold it."""
    labels = [wrapped(label, 50 if figure.get_figwidth() < NARROW else 56) for label in labels]
    longest = max(len(line) for label in labels for line in label.split("\n"))
    columns = max(1, min(len(labels), int(figure.get_figwidth() / (0.45 + 0.053 * longest))))
    lines = -(-len(labels) // columns) + sum(label.count("\n") for label in labels)
    figure.set_figheight(figure.get_figheight() + 0.1 + 0.15 * lines)
    figure.legend(handles, labels, loc="outside lower center", ncols=columns, columnspacing=1, handlelength=1.6)


def dots(axes: Axes, entry: Entry, places: Any, rows: pd.DataFrame, upright: bool = False, **style: Any) -> None:
    """Values with their intervals, at `places` along the other axis."""
    values = rows.value.to_numpy()
    reach = np.maximum(0, [values - rows.low.to_numpy(), rows.high.to_numpy() - values])
    options: dict[str, Any] = {"linestyle": "none", "elinewidth": 0.7} | look(entry) | style
    if upright:
        axes.errorbar(places, values, yerr=reach, **options)
    else:
        axes.errorbar(values, places, xerr=reach, **options)


def dodge(position: int, count: int, room: float = 0.6) -> float:
    """An offset that keeps the marks of several methods apart."""
    return room * (position - (count - 1) / 2) / count


def name_rows(axes: Axes, names: Sequence[str], limit: int = 44) -> None:
    """A long name takes several lines, and the figure grows to hold them."""
    figure: Any = axes.figure
    is_small = figure.get_figwidth() < NARROW
    labels = [wrapped(name, 30 if is_small else limit) for name in names]
    axes.set_yticks(range(len(names)), labels, size=8 - is_small, linespacing=0.95)
    if (lines := max((label.count("\n") + 1 for label in labels), default=1)) > 1:
        panel_rows = axes.get_gridspec().nrows  # type: ignore[union-attr]
        figure.set_figheight(max(figure.get_figheight(), panel_rows * (0.8 + len(names) * (0.05 + 0.11 * lines))))
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="x")


def rule_rows(axes: Axes, count: int) -> None:
    """Where each row holds several marks, a line shows which belong together."""
    for row in range(1, count):
        axes.axhline(row - 0.5, color="#e6e6e6", linewidth=0.6, zorder=0)


def chance(axes: Axes, value: float, upright: bool = False) -> None:
    (axes.axhline if upright else axes.axvline)(value, color=GREY, linestyle=":", linewidth=0.9, zorder=1)


def level_look(place: int) -> dict[str, Any]:
    """For a figure in which each mark is a held-out set, and not a method."""
    return {"color": COLOURS[1 + place % (len(COLOURS) - 1)], "marker": _MARKERS[place % len(_MARKERS)]}


def level_key(figure: Figure, names: Sequence[str]) -> None:
    key(figure, [Line2D([], [], **level_look(place)) for place in range(len(names))], names)


def one_panel_each(titles: Sequence[str]) -> tuple[Figure, list[Axes]]:
    """Small square panels with shared axes from 0 to 1."""
    across = 3 if len(titles) > 4 else 2
    if not is_narrow() and len(titles) != 2:
        across = 5 if len(titles) > 8 else 4
    side = 2.7 if len(titles) == 1 else min(2.7, (chosen_width() or PAGE) / across)
    titles = [wrapped(title, int(15 * side)) for title in titles]
    height = side + 0.05 + 0.11 * max(title.count("\n") + 1 for title in titles)
    figure, found = panels(len(titles), height, across, narrow=across, sharex=True, sharey=True)
    for axes, title in zip(found, titles, strict=True):
        axes.set_title(title, size=7)
        axes.set_xticks([0, 0.5, 1], ["0", ".5", "1"])
        axes.set_yticks([0, 0.5, 1], ["0", ".5", "1"])
    return figure, found


def name_axes(figure: Figure, found: Sequence[Axes], x: str, y: str) -> None:
    """Once for all the panels. The x axis is named on a panel, since the key has the figure's foot."""
    places: list[Any] = [axes.get_subplotspec() for axes in found]
    last_row = [axes for axes, place in zip(found, places, strict=True) if place.is_last_row()]
    last_row[len(last_row) // 2].set_xlabel(wrapped(x, 34 if len(last_row) > 2 or len(found) == 1 else 24))
    figure.supylabel(y, fontsize=8)
