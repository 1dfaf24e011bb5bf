"""Sorting runs into studies, and choosing among the points of a grid."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from typing import Any

import pandas as pd

from finegrain._util.errors import InputError, suggest
from finegrain._util.hashing import digest
from finegrain._util.progress import log
from finegrain.study.report.settings import ReportSettings
from finegrain.study.report.study import UNLABELLED_MARK, Entry, Measured, Study, asked_settings
from finegrain.study.results.comparisons import score_names
from finegrain.study.results.run import Run


def sort_into_studies(runs: Sequence[Run], settings: ReportSettings | None = None) -> list[Study]:
    """Runs on other splits are in other studies, and so are scores that were given a catalogue."""
    settings, protocols = settings or ReportSettings(), dict[str, str]()
    by_protocol: dict[tuple[str, str], list[Measured]] = defaultdict(list)
    for run in runs:
        protocol = protocols.setdefault(run.info["fingerprint"], run.split.protocol)
        for view in _views(run, settings):
            by_protocol[protocol, view.catalogue].append(view)
    studies, keys = [], list[str]()
    for _, views in sorted(by_protocol.items(), key=lambda item: bool(item[0][1])):
        views, tried = _chosen(views) if settings.choose else (views, pd.DataFrame())
        repeats = _repeats(views, settings.choose)
        keys += repeats
        marks = {key: UNLABELLED_MARK * any(view.saw_unlabelled for view in own) for key, own in repeats.items()}
        entries = [
            Entry(settings.shown(key) + marks[key], 0, repeats[key], key, settings)
            for key in dict.fromkeys(settings.methods or repeats)
            if key in repeats
        ]
        studies += [Study(entries, settings, tried)] if entries else []
    # By name, so that a method keeps its colour in whatever order the runs are given.
    order = sorted(
        {entry.key for study in studies for entry in study.entries}, key=lambda key: (key != "baseline", key)
    )
    for entry in (entry for study in studies for entry in study.entries):
        entry.number = order.index(entry.key)
    check_names(settings, list(dict.fromkeys(keys)), {name for run in runs for name in score_names(run.scores)})
    return studies


def check_names(settings: ReportSettings, methods: list[str], scores: Collection[str]) -> None:
    asked = {
        "scores": (settings.scores, scores),
        "methods": (settings.methods, methods),
        "baseline": (filter(None, [settings.baseline]), settings.methods or methods),
        "names": (settings.names, [*methods, *scores]),
    }
    faults = [
        f"report.{key}: there is no '{name}' to show. {suggest(name, present)}"
        for key, (names, present) in asked.items()
        for name in names
        if name not in present
    ]
    for names in (list(map(settings.shown, listing)) for listing in (methods, scores)):
        faults += [
            f"report.names: two would be called '{name}'. Rename one." for name in names if names.count(name) > 1
        ]
    if faults:
        raise InputError(*faults)


def _views(run: Run, settings: ReportSettings) -> list[Measured]:
    stored, by_catalogue = score_names(run.scores), defaultdict(list)
    for name in (name for name in dict.fromkeys(settings.scores or stored) if name in stored):
        by_catalogue[run.info.get("scores", {}).get(name, {}).get("catalogue", "")].append(name)
    if not by_catalogue:
        log.warning("%s has none of the scores to show, and is left out of the report.", run.info["name"])
    return [Measured(run, names, catalogue) for catalogue, names in by_catalogue.items()]


def _recipe_name(run: Run) -> str:
    return run.info["name"].removesuffix(run.info.get("point", ""))


def _chosen(views: Sequence[Measured]) -> tuple[list[Measured], pd.DataFrame]:
    """Each draw chooses for itself, since one draw's tuning classes may be tested in another."""
    in_grids = [view for view in views if view.run.info.get("point")]
    if blind := next((view for view in in_grids if not view.tuning), None):
        raise InputError(
            f"report.choose: {blind.run.folder} has no `tuning` hold-outs to choose on. Add some, and run again."
        )
    keys = ["method", "draw", "settings"]
    rows = [
        [_recipe_name(v.run), v.run.info["draw"], v.run.info["point"].strip(), max(v.tuning.values())] for v in in_grids
    ]
    tried = pd.DataFrame(rows, columns=[*keys, "tuning_auroc"]).groupby(keys, sort=False, as_index=False).mean()
    tried["chosen"] = tried.index.isin(tried.groupby(keys[:2]).tuning_auroc.idxmax())
    winners = set(tried[tried.chosen][keys].itertuples(index=False, name=None))
    losers = [view.run for view, row in zip(in_grids, rows, strict=True) if tuple(row[:3]) not in winners]
    return [view for view in views if not any(view.run is run for run in losers)], tried


def _repeats(views: Sequence[Measured], joins_grids: bool) -> dict[str, list[Measured]]:
    """Each recipe's, by a name that no other has."""
    grouped: dict[tuple[str, str], dict[Any, Measured]] = defaultdict(dict)
    for view in views:
        info, lead = view.run.info, view.names[0]
        key = info["name"], digest(info["family"], lead, asked_settings(view.run, lead))
        key = (_recipe_name(view.run), "") if joins_grids and info.get("point") else key
        # A copy of a run is no repeat, and another run in the same place is another entry.
        if grouped[key].setdefault((info["draw"], info.get("seed", 0)), view).run.info["key"] != info["key"]:
            grouped[info["name"], info["key"]][0] = view
    found, seen = {}, Counter[str]()
    for (name, _), repeats in grouped.items():
        seen[name] += 1
        found[name if seen[name] == 1 else f"{name} #{seen[name]}"] = [repeats[key] for key in sorted(repeats)]
    return found
