"""The tables of a study."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from finegrain._util.errors import counted
from finegrain.study.report.formats import Table
from finegrain.study.report.numbers import ACCURACY, headline_rows
from finegrain.study.report.study import Pair, Study
from finegrain.study.results.comparisons import evaluated_rows

_INTERVALS = "Brackets are 95% intervals."
_NARROW = " † Fewer than three held-out nodes: the interval is over images, and holds for those classes only."


def _wide(
    study: Study, rows: pd.DataFrame, by: list[str], columns: dict[tuple[Pair, str], str], sign: str = ""
) -> tuple[pd.DataFrame, str]:
    """One line per value of `by`, and the note that explains the cells."""
    entries = {entry.name: entry for entry in study.entries}
    lines: dict[tuple[str, ...], dict[str, str]] = {}
    note = _INTERVALS
    for row in rows.itertuples():
        pair = (row.known, row.unknown)
        if title := columns.get((pair, row.metric)):
            mark = " †" if study.is_narrow(entries[row.method], pair) else ""
            note = _INTERVALS + _NARROW if mark else note
            mark += " *" if getattr(row, "survives", False) else ""
            cell = f"{row.value:{sign}.3f} [{row.low:{sign}.3f}, {row.high:{sign}.3f}]{mark}".replace("-", "−")
            key = tuple(getattr(row, name) or entries[row.method].headline for name in by)
            lines.setdefault(key, dict(zip(map(str.capitalize, by), key, strict=True)))[title] = cell
    shown = pd.DataFrame(list(lines.values()))
    order = [title for title in dict.fromkeys([*map(str.capitalize, by), *columns.values()]) if title in shown]
    return shown[order].fillna(""), note


def _columns(study: Study, metric: str) -> dict[tuple[Pair, str], str]:
    return {(pair, metric): study.title(pair) for pair in study.pairs}


def comparison(study: Study) -> Table:
    columns = {(ACCURACY, "accuracy"): "Accuracy"} | _columns(study, "auroc")
    rows = headline_rows(study, list(columns))
    shown, note = _wide(study, rows, ["method", "score"], columns)
    return Table(
        "comparison", "Accuracy and AUROC", f"Higher is better; an AUROC of 0.5 is chance. {note}", shown, rows
    )


def false_positives(study: Study) -> Table:
    columns = {key: title.replace("STAUROC", "ST-FPR") for key, title in _columns(study, "fpr95").items()}
    rows = headline_rows(study, list(columns))
    shown, note = _wide(study, rows, ["method", "score"], columns)
    meaning = "The share of unknown images accepted when 95% of known ones are. Lower is better."
    return Table("fpr95", "FPR95", f"{meaning} {note}", shown, rows)


def differences(study: Study, rows: pd.DataFrame) -> Table:
    by = ["method", "score", "against"] if rows.against.nunique() > 1 else ["method", "score"]
    shown, note = _wide(
        study, rows.assign(score=""), by, {(ACCURACY, "accuracy"): "Accuracy"} | _columns(study, "auroc"), "+"
    )
    meaning = (
        "Paired on the same images, seeds and draws. * The difference survives Holm's correction for the "
        f"{counted(rows.method.nunique(), 'method')} in its column, at the 5% level; any other may be noise."
    )
    title = f"Accuracy and AUROC less those of {' or '.join(rows.against.unique())}"
    return Table("differences", title, f"{meaning} {note}", shown, rows)


def tried(study: Study) -> Table:
    data, shown = study.tried, pd.DataFrame()
    if len(data):
        groups = data.assign(method=data.method.map(study.settings.shown)).groupby(["method", "settings"], sort=False)
        chosen = groups.chosen.sum().astype(str) + " of " + groups.size().astype(str)
        columns = {"Tuning AUROC": groups.tuning_auroc.mean().map("{:.3f}".format), "Chosen in draws": chosen}
        shown = pd.DataFrame(columns).rename_axis(["Method", "Settings"]).reset_index()
    note = "Validation images against the tuning hold-outs, with each run's best score. No test image took part."
    return Table("tried", "The settings that were tried", note, shown, data)


def paper(study: Study) -> Table:
    """Methods by levels, as the field prints them."""
    true_ood = (pair for pair in study.pairs if pair[0] == "test" and pair[1] in study.split.sets("true_ood"))
    pairs = dict.fromkeys(filter(None, [study.main, *study.levels, *true_ood]))  # The first ranks the methods.
    wanted = [(ACCURACY, "accuracy"), *((pair, metric) for pair in pairs for metric in ("auroc", "fpr95"))]
    data, cells, best = headline_rows(study, wanted), dict[str, list[str]](), set()
    for pair, metric in wanted:
        by_method = data[(data.unknown == pair[1]) & (data.metric == metric)].set_index("method").value
        values = (100 * by_method.reindex([entry.name for entry in study.entries])).round(1).to_numpy()
        if len(by_method):
            top = np.nanmin(values) if metric == "fpr95" else np.nanmax(values)
            best |= {(row, len(cells) + 1) for row in np.flatnonzero(values == top).tolist()}
            cells[f"{study.title(pair)}: {metric.upper()}" if pair[1] else "Accuracy"] = [
                "" if np.isnan(v) else f"{v:.1f}" for v in values
            ]
    shown = pd.DataFrame({"Method": [entry.label for entry in study.entries], **cells})
    note = (
        "In percent, with the best in bold. Higher AUROC and lower FPR95 are better. Other tables have the intervals."
    )
    return Table("paper", "The table for a paper", note, shown, data, frozenset(best))


def every_score(study: Study, rows: pd.DataFrame) -> Table:
    shown, note = _wide(study, rows, ["method", "score"], _columns(study, "auroc"))
    return Table("scores", "AUROC of every score", f"{note} The CSV holds every metric.", shown, rows)


def calibration(study: Study) -> Table:
    titles = {"accuracy": "Accuracy", "ece": "ECE", "nll": "NLL", "brier": "Brier score"}
    columns = {(ACCURACY, metric): title for metric, title in titles.items()}
    rows = headline_rows(study, list(columns))
    shown, note = _wide(study, rows, ["method"], columns)
    return Table(
        "calibration",
        "Calibration on known test images",
        f"Of the class probabilities. Lower is better, except for accuracy. {note}",
        shown,
        rows,
    )


def mean_by_set(parts: Iterator[tuple[str, pd.DataFrame]]) -> pd.DataFrame:
    frames = [frame.assign(method=name) for name, frame in parts]
    return pd.concat(frames).groupby(["method", "set"], sort=False).mean().reset_index() if frames else pd.DataFrame()


def shown_by_set(study: Study, data: pd.DataFrame, titles: dict[str, tuple[str, str]]) -> pd.DataFrame:
    if data.empty:
        return data
    cells = {title: data[key].map(form.format, na_action="ignore").fillna("") for key, (title, form) in titles.items()}
    return pd.DataFrame({"Method": data.method, "Images": data.set.map(study.in_words)} | cells)


def diversity(study: Study) -> Table:
    def parts() -> Iterator[tuple[str, pd.DataFrame]]:
        for entry in study.entries:
            for run in (repeat.run for repeat in entry.repeats):
                if (details := run.optional("predictions")) is not None and "distinct" in details:
                    rows = evaluated_rows(run.split).assign(distinct=details.distinct)
                    held = rows[rows.role == "holdout"].drop_duplicates("id").assign(set="semantic")
                    tested = pd.concat([rows[~rows.set.isin(["val", "tuning"])], held])
                    yield entry.name, tested.groupby("set", sort=False).distinct.mean().reset_index()

    data = mean_by_set(parts())
    shown = shown_by_set(study, data, {"distinct": ("distinct", "{:.2f}")})
    if not shown.empty:
        wide = shown.pivot_table("distinct", "Method", "Images", aggfunc="first", sort=False)
        shown = wide.rename_axis(columns=None).reset_index()
    note = "The mean number of different classes that an ensemble's members predict for one image."
    return Table("diversity", "Distinct predictions", note, shown, data)


def runs(study: Study) -> Table:
    rows: list[dict[str, Any]] = []
    for entry in study.entries:
        for run in (repeat.run for repeat in entry.repeats):
            about = {
                key: run.info.get(key) for key in ("backbone", "seed", "draw", "chosen_epoch", "seconds", "fingerprint")
            }
            hardware = run.info.get("hardware")
            machine = hardware and f"{hardware['device']}, {hardware['processor']}, {hardware['threads']} threads"
            if hardware and hardware.get("processes", 1) > 1:
                machine = f"{machine}, {hardware['processes']} processes"
            cost = {key: run.info.get("cost", {}).get(key) for key in ("parameters", "flops", "latency_ms")}
            rows.append({"method": entry.name, "run": run.folder.resolve().name, **about, **cost, "hardware": machine})
    data = pd.DataFrame(rows)
    groups = data.fillna({"backbone": "", "hardware": ""}).groupby("method", sort=False)

    def mean(key: str, unit: float, digits: int) -> Any:
        return groups[key].apply(lambda values: "" if values.isna().any() else f"{values.mean() / unit:,.{digits}f}")

    shown = {
        "Backbone": groups.backbone.first(),
        "Runs": groups.size(),
        "Parameters (M)": mean("parameters", 1e6, 2),
        "GFLOPs": mean("flops", 1e9, 3),
        "Training (min)": mean("seconds", 60, 1),
        "Hardware": groups.hardware.first(),
    }
    note = (
        "FLOPs are for one image; a multiply-add counts as two. Training time leaves out any init and cached features. "
        "The CSV also has each run's latency, which depends on what else the machine was doing."
    )
    return Table("runs", "Runs and their cost", note, pd.DataFrame(shown).rename_axis("Method").reset_index(), data)


def sets(study: Study) -> Table:
    split = study.split
    counts = split.counts()
    shown = counts.rename(columns={"nodes": "held-out nodes"}).replace(0, "").rename(columns=str.capitalize)
    drops = "".join(f" Dropped {count:,}: {reason}." for reason, count in split.dropped.reason.value_counts().items())
    return Table("sets", "The split", f"Draw {split.draw}, fingerprint {split.fingerprint}.{drops}", shown, counts)
