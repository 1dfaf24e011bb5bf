"""Figures that compare methods and scores by a number and its interval."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from finegrain._util.plotting import COLUMN, GREY, PAGE, is_narrow, wrapped
from finegrain.study.report import canvas
from finegrain.study.report.canvas import Chart
from finegrain.study.report.numbers import ACCURACY, headline_rows
from finegrain.study.report.study import Entry, Pair, Study

_METRICS = {"auroc": ("AUROC", 0.5), "fpr95": ("FPR95 (unknown images accepted)", 0.95)}
_BARS = "Bars are 95% intervals, and the dotted line is chance."
_CLASSES_SHOWN = 30


def overview(study: Study) -> Iterator[Chart]:
    """One row per method, which stays readable with many of them."""
    pairs = [ACCURACY, *([study.main] if study.main else []), *study.stauroc[:1]]
    data = headline_rows(study, [(pair, "auroc" if pair[1] else "accuracy") for pair in pairs])
    if len(study.entries) < 2 or data.empty:
        return
    figure, panels = canvas.panels(len(pairs), 0.7 + 0.19 * len(study.entries), width=PAGE, sharey=True)
    for axes, pair in zip(panels, pairs, strict=True):
        rows = data[(data.known == pair[0]) & (data.unknown == pair[1])]
        for place, entry in enumerate(study.entries):
            drawn = rows[rows.method == entry.name]
            canvas.dots(axes, entry, [place] * len(drawn), drawn)
        for value in rows.value[rows.method == study.baseline.name]:
            axes.axvline(value, color=GREY, linestyle="--", linewidth=0.7, zorder=1)
        canvas.name_rows(axes, [entry.label for entry in study.entries])
        axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
        axes.set_title(_title(study, pair, 24))
    caption = f"The headline numbers, with 95% intervals. The dashed line is {study.baseline.name}."
    yield Chart("overview", caption, figure, data)


def _title(study: Study, pair: Pair, width: int) -> str:
    return wrapped(("AUROC: " if pair[0] == "test" and pair[1] else "") + study.title(pair), width)


def by_level(study: Study) -> Iterator[Chart]:
    for metric, (title, chance) in _METRICS.items() if study.levels else ():
        data = headline_rows(study, [(pair, metric) for pair in study.levels])
        narrow = [any(study.is_narrow(entry, pair) for entry in study.entries) for pair in study.levels]
        names = [study.title(pair) + (" †" if mark else "") for pair, mark in zip(study.levels, narrow, strict=True)]
        draw = _levels_in_rows if canvas.is_crowded(study.entries) else _levels_in_columns
        caption = f"{title} of each held-out set against the known test images. {_BARS}"
        mark = " † The interval holds for these held-out classes only." if any(narrow) else ""
        yield Chart(f"{metric}_by_level", caption + mark, draw(study, data, names, title, chance), data)


def _levels_in_rows(study: Study, data: pd.DataFrame, names: list[str], title: str, chance: float) -> Figure:
    figure, (axes,) = canvas.panels(1, 0.6 + len(study.entries) * max(0.17, 0.075 * len(names)))
    for place, (_, name) in enumerate(study.levels):
        for row, entry in enumerate(study.entries):
            drawn = data[(data.method == entry.name) & (data.unknown == name)]
            canvas.dots(
                axes,
                entry,
                [row + canvas.dodge(place, len(names), 0.8)] * len(drawn),
                drawn,
                **canvas.level_look(place),
            )
    canvas.name_rows(axes, [entry.label for entry in study.entries])
    canvas.rule_rows(axes, len(study.entries))
    canvas.chance(axes, chance)
    axes.set_xlabel(wrapped(title, 24))
    canvas.level_key(figure, names)
    return figure


def _levels_in_columns(study: Study, data: pd.DataFrame, names: list[str], title: str, chance: float) -> Figure:
    figure, (axes,) = canvas.panels(1, 2.6, width=COLUMN if len(names) <= 4 else PAGE)
    places = np.arange(len(names))
    for position, entry in enumerate(study.entries):
        shift = canvas.dodge(position, len(study.entries), 0.45)
        canvas.dots(axes, entry, places + shift, data[data.method == entry.name], upright=True, linestyle="-")
    axes.set_xticks(places, [wrapped(name, 13) for name in names])
    axes.set(ylabel=title, xlim=(-0.45, len(places) - 0.55), ylim=(max(0, min(chance, data.low.min()) - 0.04), 1.01))
    axes.grid(axis="y")
    canvas.chance(axes, chance, upright=True)
    canvas.legend(figure, study.entries)
    return figure


def stauroc(study: Study) -> Iterator[Chart]:
    if not (wanted := [(pair, metric) for pair in study.stauroc for metric in _METRICS]):
        return
    data = headline_rows(study, wanted)
    figure, panels = canvas.panels(len(wanted), 0.7 + 0.2 * len(study.entries), across=2, sharey=True)
    for axes, (pair, metric) in zip(panels, wanted, strict=True):
        for place, entry in enumerate(study.entries):
            canvas.dots(
                axes,
                entry,
                [place],
                data[(data.method == entry.name) & (data.unknown == pair[1]) & (data.metric == metric)],
            )
        canvas.name_rows(axes, [entry.label for entry in study.entries])
        canvas.chance(axes, _METRICS[metric][1])
        axes.set_xlabel(wrapped(study.title(pair) if metric == "auroc" else f"ST-FPR95 ({pair[1]} accepted)", 40))
    yield Chart("stauroc", f"How well held-out images are told from true OOD. {_BARS}", figure, data)


def differences(study: Study, rows: pd.DataFrame) -> Iterator[Chart]:
    data = rows[rows.metric != "fpr95"]
    entries = [entry for entry in study.entries if entry.name in set(data.method)]
    wanted = [
        pair
        for pair in (ACCURACY, study.main, *study.stauroc)
        if pair in set(zip(data.known, data.unknown, strict=True))
    ]
    if not wanted:
        return
    figure, panels = canvas.panels(len(wanted), 0.9 + 0.2 * len(entries), width=PAGE, sharey=True)
    for axes, pair in zip(panels, wanted, strict=True):
        for place, entry in enumerate(entries):
            drawn = data[(data.method == entry.name) & (data.known == pair[0]) & (data.unknown == pair[1])]
            canvas.dots(
                axes, entry, [place] * len(drawn), drawn, markerfacecolor=None if drawn.survives.any() else "white"
            )
        canvas.name_rows(axes, [entry.label for entry in entries])
        canvas.chance(axes, 0)
        axes.xaxis.set_major_locator(MaxNLocator(4))
        axes.set_title(_title(study, pair, 26))
    figure.supxlabel(wrapped(f"Gain over {' or '.join(data.against.unique())}", 56), fontsize=8)
    yield Chart(
        "differences",
        "Paired differences, with 95% intervals. A filled mark survives Holm's correction; a hollow one may be noise.",
        figure,
        data,
    )


def scores(study: Study, rows: pd.DataFrame) -> Iterator[Chart]:
    names = list(dict.fromkeys(study.settings.shown(name) for entry in study.entries for name in entry.scores))
    if len(names) < 2 or not study.main:
        return
    wanted, data = [study.main, *study.stauroc[:1]], rows[rows.metric == "auroc"]
    if len(study.entries) > 4:
        main = data[(data.known == study.main[0]) & (data.unknown == study.main[1])]
        caption = f"The AUROC of every score, in percent: {study.title(study.main)}. The table below has the intervals."
        yield Chart("scores", caption, _score_grid(main, [entry.name for entry in study.entries], names), data)
        return
    height = 0.7 + len(names) * max(0.16, 0.06 * len(study.entries))
    figure, panels = canvas.panels(len(wanted), height, sharey=True)
    for axes, pair in zip(panels, wanted, strict=True):
        for position, entry in enumerate(study.entries):
            drawn = data[(data.method == entry.name) & (data.known == pair[0]) & (data.unknown == pair[1])]
            canvas.dots(
                axes, entry, drawn.score.map(names.index) + canvas.dodge(position, len(study.entries), 0.75), drawn
            )
        canvas.name_rows(axes, names)
        canvas.rule_rows(axes, len(names))
        canvas.chance(axes, 0.5)
        axes.set_xlabel(_title(study, pair, 40))
    canvas.legend(figure, study.entries, with_score=False)
    yield Chart("scores", f"Every score, on the test sets. {_BARS}", figure, data)


def _score_grid(data: pd.DataFrame, methods: list[str], scores: list[str]) -> Figure:
    """Scores that do not fit across go on in another panel, which has only the methods that use them."""
    grid = data.pivot_table("value", "method", "score").reindex(index=methods, columns=scores)
    across = 10 if is_narrow() or len(scores) <= 10 else 26
    parts = [grid.iloc[:, start : start + across].dropna(how="all") for start in range(0, len(scores), across)]
    heights, width = [len(part) for part in parts], COLUMN if across == 10 else PAGE
    figure, panels = canvas.panels(len(parts), 1 + 0.15 * sum(heights) / len(parts), 1, width, height_ratios=heights)
    for axes, part in zip(panels, parts, strict=True):
        axes.pcolormesh(
            np.arange(part.shape[1]), np.arange(len(part)), part, cmap="cividis", vmin=0.5, vmax=1, shading="nearest"
        )
        for (row, column), value in np.ndenumerate(part.to_numpy()):
            text = "" if np.isnan(value) else f"{100 * value:.0f}"
            axes.text(column, row, text, ha="center", va="center", size=6.5, color="white" if value < 0.78 else "black")
        canvas.name_rows(axes, list(part.index))
        axes.set_xticks(range(part.shape[1]), [wrapped(name, 24) for name in part], rotation=90, size=7)
        axes.set_xlim(-0.5, min(across, len(scores)) - 0.5)
        axes.grid(False)
    return figure


def difficulty(study: Study, data: pd.DataFrame) -> Iterator[Chart]:
    return (_difficulty(study, data, *part) for part in canvas.few_at_a_time([] if data.empty else study.entries))


def _difficulty(study: Study, data: pd.DataFrame, entries: Sequence[Entry], ending: str, cut: str) -> Chart:
    reference = data[(data.method == study.baseline.name) & (data.against == "all")]
    means = data[data.against == "all"].groupby(["held_out", "level"]).value.mean().rename("mean")
    hardest = (
        reference.join(means, ["held_out", "level"]).nsmallest(_CLASSES_SHOWN, "mean").sort_values(["level", "mean"])
    )
    places = {leaf: place for place, leaf in enumerate(zip(hardest.held_out, hardest.level, strict=True))}
    height = 0.8 + len(places) * max(0.17, 0.06 * len(entries))
    figure, panels = canvas.panels(2, height, narrow=2, sharex=True, sharey=True)
    for axes, against in zip(panels, ("all", "relatives"), strict=True):
        for position, entry in enumerate(entries):
            drawn = data[(data.method == entry.name) & (data.against == against)]
            rows = np.array([places.get(leaf, -1) for leaf in zip(drawn.held_out, drawn.level, strict=True)])
            canvas.dots(axes, entry, rows[rows >= 0] + canvas.dodge(position, len(entries), 0.75), drawn[rows >= 0])
        names = [
            f"{row.held_out} (L{row.level})" + (f" → {row.taken_for}" if row.taken_for and not is_narrow() else "")
            for row in hardest.itertuples()
        ]
        canvas.name_rows(axes, names, 52)
        canvas.rule_rows(axes, len(names))
        canvas.chance(axes, 0.5)
        axes.set_xlabel("AUROC against\n" + ("all known" if against == "all" else "its relatives"))
    canvas.legend(figure, entries)
    which = (
        f"The {_CLASSES_SHOWN} held-out classes of least AUROC, in the mean over all methods"
        if len(reference) > _CLASSES_SHOWN
        else "Each held-out class"
    )
    caption = (
        f"{which}, by each method's leading score, which need not be its detector's. After an arrow is the known class "
        f"that {study.baseline.name} most often takes it for. At L1 all known classes are equally near."
    )
    return Chart(f"difficulty{ending}", f"{caption} {_BARS}{cut}", figure, data)


def cost(study: Study) -> Iterator[Chart]:
    entries = [entry for entry in study.entries if "cost" in entry.first.info]
    if not entries or not study.main:
        return
    titles = {
        "parameters": ("Parameters (millions)", 1e6),
        "flops": ("MFLOPs per image", 1e6),
    }
    costs = pd.DataFrame({"method": e.name} | repeat.run.info["cost"] for e in entries for repeat in e.repeats)
    data = headline_rows(study, [(study.main, "auroc")]).merge(costs.groupby("method").mean(), on="method")
    figure, panels = canvas.panels(2, 2.1, sharey=True)
    for axes, (name, (title, unit)) in zip(panels, titles.items(), strict=True):
        for entry in entries:
            drawn = data[data.method == entry.name]
            canvas.dots(axes, entry, drawn[name] / unit, drawn, upright=True)
        axes.set(xlabel=title, xlim=(0, 1.1 * max(data[name].max(), 1e-9) / unit))
        axes.locator_params(axis="x", nbins=3)
        axes.grid(axis="y")
        canvas.chance(axes, 0.5, upright=True)
    panels[0].set_ylabel(wrapped(f"AUROC: {study.title(study.main)}", 30))
    canvas.legend(figure, entries)
    yield Chart("cost", f"Detection against the cost of one prediction. {_BARS}", figure, data)
