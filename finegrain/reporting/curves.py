"""Figures of whole curves and distributions."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator

from finegrain.measures.classification import reliability
from finegrain.measures.detection import roc_curve
from finegrain.measures.intervals import Floats, wilson
from finegrain.reporting import canvas
from finegrain.reporting.canvas import Chart
from finegrain.reporting.study import Measured, Study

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
        figure, panels = canvas.panels(len(pairs), 2.9 if len(pairs) < 3 else 2.5, sharex=True, sharey=True)
        curves = []
        for axes, (known, unknown) in zip(panels, pairs, strict=True):
            for entry in study.entries:
                each = [np.interp(_GRID, *roc_curve(_values(r, known), _values(r, unknown))) for r in entry.repeats]
                x, y = np.append(0, _GRID), np.append(0, np.mean(each, axis=0))
                axes.plot(x, y, markevery=(0.04 * (entry.number % 6), 0.25), **canvas.look(entry))
                curves.append(
                    pd.DataFrame({"method": entry.name, "unknown": unknown, "unknown_accepted": x, "known_accepted": y})
                )
            axes.plot([0, 1], [0, 1], color=canvas.GREY, linestyle=":")
            axes.set(
                title=canvas.wrapped(study.in_words(unknown), 32),
                xlabel="Unknown images accepted" if known == "test" else "True-OOD images accepted",
            )
            if axes.get_subplotspec().is_first_col():  # type: ignore[union-attr]
                axes.set_ylabel(accepted)
        canvas.legend(figure, study.entries)
        yield Chart(
            name, f"{caption}, averaged over any repeats. The dotted line is chance.", figure, pd.concat(curves)
        )


def distributions(study: Study) -> Iterator[Chart]:
    names = ["test", *study.split.sets("holdout"), *study.split.sets("true_ood")]
    figure, panels = canvas.panels(len(study.entries), 0.85 + 0.26 * len(names), sharey=True)
    parts = []
    for axes, entry in zip(panels, study.entries, strict=True):
        repeat = entry.repeats[0]
        values = {name: _values(repeat, name) for name in names}
        ends = np.array([np.quantile(own, [0.005, 0.995]) for own in values.values()])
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
            np.quantile(values["test"], 0.95, method="inverted_cdf"), color=canvas.GREY, linestyle="--", linewidth=0.9
        )
        canvas.name_rows(axes, [study.in_words(name) for name in names])
        axes.xaxis.set_major_locator(MaxNLocator(4))
        axes.set(
            title=canvas.wrapped(entry.name, 26),
            xlabel=f"{canvas.short(repeat.headline, 28)}\n(higher is more unusual)",
        )
    caption = (
        "Score distributions in each method's first run, each scaled to its peak. The dashed line accepts 95% of "
        "known test images. msp and its kin are log-odds."
    )
    yield Chart("distributions", caption, figure, pd.concat(parts))


def training(study: Study) -> Iterator[Chart]:
    found = [(e, r.run, history) for e in study.entries for r in e.repeats if (history := r.run.history) is not None]
    if all(len(history) < 2 for _, _, history in found):
        return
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
    canvas.legend(figure, list({entry.name: entry for entry, _, _ in found}.values()), with_score=False)
    data = pd.concat(
        history.assign(method=entry.name, seed=run.info["seed"], draw=run.info["draw"]) for entry, run, history in found
    )
    yield Chart(
        "training",
        "One line per run. The marker is the checkpoint that was kept. Methods differ in what their loss holds.",
        figure,
        data,
    )


def calibration(study: Study) -> Iterator[Chart]:
    found = [
        (entry, details) for entry in study.entries if (details := entry.first.optional("predictions")) is not None
    ]
    if not found:
        return
    figure, panels = canvas.panels(len(found), 1.8 if len(found) > 1 else 2.6, across=4, sharex=True, sharey=True)
    parts = []
    for axes, (entry, details) in zip(panels, found, strict=True):
        test = details[details.set == "test"]
        bins = reliability(test.confidence.to_numpy(), test.correct.to_numpy()).rename(columns={"accuracy": "value"})
        bins[["low", "high"]] = [wilson(rate, count) for rate, count in zip(bins.value, bins.images, strict=True)]
        canvas.dots(axes, entry, bins.confidence, bins, upright=True)
        axes.plot([0, 1], [0, 1], color=canvas.GREY, linestyle=":")
        axes.set_title(canvas.wrapped(entry.name, 24))
        parts.append(bins.assign(method=entry.name))
    figure.supxlabel("Confidence", fontsize=8)
    figure.supylabel("Accuracy", fontsize=8)
    caption = (
        "Reliability on known test images in each method's first run, with 95% intervals. The dotted line is "
        "perfect calibration."
    )
    yield Chart("reliability", caption, figure, pd.concat(parts))
