"""Figures of whole curves and distributions."""

from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator

from finegrain._util.plotting import GREY, is_narrow, wrapped
from finegrain.measures.classification import reliability
from finegrain.measures.detection import roc_curve
from finegrain.measures.intervals import Floats, wilson
from finegrain.study.report import canvas
from finegrain.study.report.canvas import Chart
from finegrain.study.report.study import Entry, Measured, Pair, Study
from finegrain.study.results.run import Run

_GRID = np.linspace(0, 1, 401)
_BINS = 48


def _values(repeat: Measured, name: str) -> Floats:
    return repeat.run.scores[repeat.headline].to_numpy()[repeat.comparisons.samples[name].rows]


def roc(study: Study) -> Iterator[Chart]:
    kinds = (
        ("roc", study.levels or study.pairs, "Known images accepted", "ROC curves against the known test images"),
        (
            "stauroc_curve",
            study.stauroc,
            "Held-out images accepted",
            "The STAUROC curve: held-out images against true OOD",
        ),
    )
    for name, pairs, accepted, caption in kinds:
        if not pairs:
            continue
        curves = _curves(study.entries, pairs)
        labels = "Unknown images accepted" if pairs[0][0] == "test" else "True-OOD images accepted", accepted
        if canvas.is_crowded(study.entries):
            figure, panels = canvas.one_panel_each([entry.label for entry in study.entries])
            for (axes, entry), (place, (_, unknown)) in product(
                zip(panels, study.entries, strict=True), enumerate(pairs)
            ):
                axes.plot(*curves[entry.name, unknown], color=canvas.level_look(place)["color"])
            canvas.level_key(figure, [study.in_words(unknown) for _, unknown in pairs])
        else:
            figure, panels = canvas.panels(len(pairs), 2.9 if len(pairs) < 3 else 2.5, sharex=True, sharey=True)
            for (axes, (_, unknown)), entry in product(zip(panels, pairs, strict=True), study.entries):
                axes.plot(
                    *curves[entry.name, unknown], markevery=(0.04 * (entry.number % 6), 0.25), **canvas.look(entry)
                )
                axes.set_title(wrapped(study.in_words(unknown), 32))
            canvas.legend(figure, study.entries)
        for axes in panels:
            axes.plot([0, 1], [0, 1], color=GREY, linestyle=":")
        canvas.name_axes(figure, panels, *labels)
        columns = "unknown_accepted", "known_accepted"
        data = pd.concat(
            pd.DataFrame({"method": m, "unknown": u, **dict(zip(columns, points, strict=True))})
            for (m, u), points in curves.items()
        )
        yield Chart(name, f"{caption}, averaged over any repeats. The dotted line is chance.", figure, data)


def _curves(entries: Sequence[Entry], pairs: Sequence[Pair]) -> dict[tuple[str, str], tuple[Floats, Floats]]:
    def mean(entry: Entry, known: str, unknown: str) -> tuple[Floats, Floats]:
        each = [np.interp(_GRID, *roc_curve(_values(r, known), _values(r, unknown))) for r in entry.repeats]
        return np.append(0, _GRID), np.append(0, np.mean(each, axis=0))

    return {(entry.name, pair[1]): mean(entry, *pair) for pair in pairs for entry in entries}


def distributions(study: Study) -> Iterator[Chart]:
    return (_distributions(study, *part) for part in canvas.few_at_a_time(study.entries))


def _distributions(study: Study, entries: Sequence[Entry], ending: str, cut: str) -> Chart:
    names = ["test", *study.split.sets("holdout"), *study.split.sets("true_ood")]
    figure, panels = canvas.panels(len(entries), 0.85 + 0.26 * len(names), narrow=2, sharey=True)
    parts = []
    for axes, entry in zip(panels, entries, strict=True):
        repeat = entry.repeats[0]
        values = {name: _values(repeat, name) for name in names}
        ends = np.array([np.quantile(scored, [0.005, 0.995]) for scored in values.values()])
        margin = 0.02 * np.ptp(ends) + 1e-9 * np.abs(ends).max() or 0.5
        edges = np.linspace(ends.min() - margin, ends.max() + margin, _BINS + 1)
        for place, name in enumerate(names):
            share = np.histogram(values[name].clip(edges[0], edges[-1]), edges)[0] / len(values[name])
            floor = place + 0.42
            axes.stairs(
                floor - 0.86 * share / share.max(),
                edges,
                baseline=floor,
                fill=True,
                color=canvas.look(entry)["color"],
                alpha=0.7,
                linewidth=0,
            )
            parts.append(
                pd.DataFrame({"method": entry.name, "set": name, "low": edges[:-1], "high": edges[1:], "share": share})
            )
        axes.axvline(
            np.quantile(values["test"], 0.95, method="inverted_cdf"), color=GREY, linestyle="--", linewidth=0.9
        )
        canvas.name_rows(axes, [study.in_words(name) for name in names])
        axes.xaxis.set_major_locator(MaxNLocator(2 if is_narrow() else 4))
        axes.set(
            title=wrapped(entry.name, 15 if is_narrow() else 26),
            xlabel=wrapped(study.settings.shown(repeat.headline), 16 if is_narrow() else 28),
        )
    caption = (
        "Score distributions in each method's first run, each scaled to its peak. The dashed line accepts 95% of "
        "known test images. Higher is more unusual; msp and its kin are log-odds."
    )
    return Chart(f"distributions{ending}", caption + cut, figure, pd.concat(parts))


def training(study: Study) -> Iterator[Chart]:
    found = [(e, r.run, history) for e in study.entries for r in e.repeats if (history := r.run.history) is not None]
    if all(len(history) < 2 for _, _, history in found):
        return
    for drawn, ending, cut in canvas.few_at_a_time(list(dict.fromkeys(entry for entry, _, _ in found))):
        yield _training([trained for trained in found if trained[0] in drawn], drawn, ending, cut)


def _training(found: Sequence[tuple[Entry, Run, pd.DataFrame]], drawn: Sequence[Entry], ending: str, cut: str) -> Chart:
    titles = {"loss": "Training loss", "val_loss": "Validation loss", "val_accuracy": "Validation accuracy"}
    figure, panels = canvas.panels(3, 2.0)
    for axes, (column, title) in zip(panels, titles.items(), strict=True):
        for entry, run, history in found:
            axes.plot(
                history.epoch,
                history[column],
                markevery=[run.info["chosen_epoch"] - 1],
                linewidth=0.9,
                **canvas.look(entry),
            )
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        axes.set(xlabel="Epoch", ylabel=title)
    canvas.legend(figure, drawn, with_score=False)
    data = pd.concat(
        history.assign(method=entry.name, seed=run.info["seed"], draw=run.info["draw"]) for entry, run, history in found
    )
    return Chart(
        f"training{ending}",
        "One line per run. The marker is the checkpoint that was kept. Methods differ in what their loss holds." + cut,
        figure,
        data,
    )


def calibration(study: Study) -> Iterator[Chart]:
    found = [
        (entry, details) for entry in study.entries if (details := entry.first.optional("predictions")) is not None
    ]
    if not found:
        return
    figure, panels = canvas.one_panel_each([entry.name for entry, _ in found])
    parts = []
    for axes, (entry, details) in zip(panels, found, strict=True):
        test = details[details.set == "test"]
        bins = reliability(test.confidence.to_numpy(), test.correct.to_numpy()).rename(columns={"accuracy": "value"})
        bins[["low", "high"]] = [wilson(rate, count) for rate, count in zip(bins.value, bins.images, strict=True)]
        canvas.dots(axes, entry, bins.confidence, bins, upright=True)
        axes.plot([0, 1], [0, 1], color=GREY, linestyle=":")
        parts.append(bins.assign(method=entry.name))
    figure.supxlabel("Confidence", fontsize=8)
    figure.supylabel("Accuracy", fontsize=8)
    caption = (
        "Reliability on known test images in each method's first run, with 95% intervals. The dotted line is "
        "perfect calibration."
    )
    yield Chart("reliability", caption, figure, pd.concat(parts))
