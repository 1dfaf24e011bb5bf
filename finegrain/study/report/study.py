"""A study: runs that may be compared, with the repeats that may be pooled."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pandas as pd

from finegrain.data.lineage import LABEL_COLUMNS, Lineage
from finegrain.measures.detection import detection_metrics
from finegrain.measures.intervals import Estimate
from finegrain.measures.pooling import MIN_NODES, mean_over_draws, mean_over_seeds
from finegrain.study.report.settings import ReportSettings
from finegrain.study.results.comparisons import Comparisons, Key
from finegrain.study.results.run import Run
from finegrain.study.splits.manifest import Split

Pair = tuple[str, str]
"""The known set and the unknown set."""
UNLABELLED_MARK = " ‡"


@dataclass
class Measured:
    """A run, with those of its scores that belong to one study."""

    run: Run
    names: list[str]
    catalogue: str = ""
    """The one that those scores use, if any."""

    @cached_property
    def comparisons(self) -> Comparisons:
        return Comparisons(self.run.split)

    @cached_property
    def estimates(self) -> dict[Key, Estimate]:
        return self.comparisons.estimates(
            self.run.scores[[*LABEL_COLUMNS, *self.names]], self.run.optional("predictions")
        )

    @cached_property
    def tuning(self) -> dict[str, float]:
        """Each score's AUROC on the tuning hold-outs."""
        scores, samples = self.run.scores, self.comparisons.samples
        sides = [samples[name].rows for name in ("val", "tuning")] if self.comparisons.can_tune(scores) else []
        return {
            name: detection_metrics(*(scores[name].to_numpy()[rows] for rows in sides))["auroc"]
            for name in self.names
            if sides
        }

    @cached_property
    def headline(self) -> str:
        """The best score on the tuning hold-outs; without those, the first that is listed."""
        return max(self.tuning, key=self.tuning.__getitem__) if self.tuning else self.names[0]

    @cached_property
    def verdicts(self) -> pd.DataFrame | None:
        is_this_protocol = self.run.info.get("detector", {}).get("catalogue", "") == self.catalogue
        return self.run.optional("verdicts") if is_this_protocol else None

    @cached_property
    def detector_aurocs(self) -> dict[str, Estimate]:
        """That of the detector's novelty, by the unknown set."""
        if self.verdicts is None:
            return {}
        scores = self.run.scores[list(LABEL_COLUMNS)][: len(self.verdicts)].assign(novelty=self.verdicts.novelty)
        found = self.comparisons.estimates(scores, None)
        return {key[2]: value for key, value in found.items() if key[:2] == ("novelty", "test") and key[3] == "auroc"}

    @property
    def saw_unlabelled(self) -> bool:
        described = (self.run.info.get("scores", {}).get(name, {}) for name in self.names)
        return any(about.get("saw_unlabelled") for about in (self.run.info, *described))

    def get(self, pair: Pair, metric: str, score: str | None = None) -> Estimate | None:
        return self.estimates.get(Key((score or self.headline) if pair[1] else "", *pair, metric))


def held_out_nodes(runs: Iterable[Run], pair: Pair) -> int:
    """How many different nodes the runs hold out on a side of the pair."""
    name, nodes = "semantic" if "semantic" in pair else pair[1], set[Lineage]()
    for manifest in {run.info["draw"]: run.split.manifest for run in runs}.values():
        rows = manifest[(manifest.role == "holdout") & ((manifest.set == name) | (name == "semantic"))]
        nodes |= {lineage[:level] for lineage, level in set(zip(rows.lineage, rows.level, strict=True))}
    return len(nodes)


def pooled(estimates: Iterable[tuple[Run, Estimate]]) -> Estimate | None:
    by_draw = defaultdict(list)
    for run, estimate in estimates:
        by_draw[run.info["fingerprint"], run.info["draw"]].append(estimate)
    return mean_over_draws([mean_over_seeds(seeds) for seeds in by_draw.values()]) if by_draw else None


def asked_settings(run: Run, score: str) -> Any:
    return run.info.get("scores", {}).get(score, {}).get("asked")


@dataclass(eq=False)
class Entry:
    """One recipe, with its repeats over seeds and draws."""

    name: str
    number: int
    """It picks the colour and the marker."""
    repeats: list[Measured]
    key: str
    """Its name before the report's settings changed it."""
    settings: ReportSettings
    _nodes: dict[Pair, int] = field(default_factory=dict)

    @property
    def first(self) -> Run:
        return self.repeats[0].run

    @property
    def headline(self) -> str:
        chosen = Counter(repeat.headline for repeat in self.repeats)
        return " / ".join(self.settings.shown(name) for name, _ in chosen.most_common())

    @property
    def label(self) -> str:
        return f"{self.name} ({self.headline})"

    @property
    def detector_score(self) -> str:
        """The novel score of its detector, which need not be its leading one."""
        used = (repeat.run.info["detector"]["novel"] for repeat in self.repeats if repeat.verdicts is not None)
        return " / ".join(dict.fromkeys(map(self.settings.shown, used)))

    @cached_property
    def scores(self) -> list[str]:
        """Those that every repeat has, with the same settings."""
        runs = [repeat.run for repeat in self.repeats]
        shared = [name for name in self.repeats[0].names if all(name in run.scores for run in runs)]
        return [
            name
            for name in shared
            if all(asked_settings(run, name) == asked_settings(self.first, name) for run in runs)
        ]

    @property
    def draws(self) -> set[int]:
        return {repeat.run.info["draw"] for repeat in self.repeats}

    def nodes(self, pair: Pair) -> int:
        if pair not in self._nodes:
            self._nodes[pair] = held_out_nodes((repeat.run for repeat in self.repeats), pair)
        return self._nodes[pair]

    def get(self, pair: Pair, metric: str, score: str | None = None) -> Estimate | None:
        found = [(repeat.run, estimate) for repeat in self.repeats if (estimate := repeat.get(pair, metric, score))]
        is_shared = len(found) == len(self.repeats) and (not score or score in self.scores)
        return pooled(found) if is_shared else None

    def partners(self, other: "Entry") -> list[tuple[Measured, Measured]]:
        """The repeats of both on one split: those of equal seeds, or else in their order."""
        pairs: list[tuple[Measured, Measured]] = []
        for draw in sorted(self.draws & other.draws):
            mine, theirs = (
                {r.run.info.get("seed"): r for r in e.repeats if r.run.info["draw"] == draw} for e in (self, other)
            )
            same = [(mine[seed], theirs[seed]) for seed in mine if seed in theirs]
            pairs += same or zip(mine.values(), theirs.values(), strict=False)
        return [(a, b) for a, b in pairs if a.run.info["fingerprint"] == b.run.info["fingerprint"]]

    def difference(self, other: "Entry", pair: Pair, metric: str) -> Estimate | None:
        sides = ((a.run, a.get(pair, metric), b.get(pair, metric)) for a, b in self.partners(other))
        gains = [(run, mine - theirs) for run, mine, theirs in sides if mine and theirs]
        return pooled(gains)


@dataclass
class Study:
    """The entries on one split, or on the draws of one hierarchy."""

    entries: list[Entry]
    settings: ReportSettings
    tried: pd.DataFrame
    """Each point of a grid that was chosen among."""

    @property
    def has_catalogue(self) -> bool:
        return bool(self.entries[0].repeats[0].catalogue)

    @property
    def split(self) -> Split:
        return self.entries[0].first.split

    @property
    def runs(self) -> list[Run]:
        return [repeat.run for entry in self.entries for repeat in entry.repeats]

    @property
    def baseline(self) -> Entry:
        plain = [entry for entry in self.entries if entry.first.info.get("method") == "baseline"]
        named = (entry for name in (self.settings.baseline, "baseline") for entry in self.entries if entry.key == name)
        return next(named, min(plain, key=lambda entry: bool(entry.first.info.get("init")), default=self.entries[0]))

    def reference(self, entry: Entry) -> Entry:
        """What it is compared with. For a fine-tuned method that is its control: plain training from the same init."""
        init = entry.first.info.get("init") if not self.settings.baseline else None
        controls = [
            e
            for e in self.entries
            if init and (e.first.info.get("init"), e.first.info.get("method")) == (init, "baseline")
        ]
        return controls[0] if controls and entry not in controls else self.baseline

    @property
    def levels(self) -> list[Pair]:
        return [("test", name) for name in self.split.sets("holdout")]

    @property
    def main(self) -> Pair | None:
        """The one comparison that stands for all."""
        return ("test", "semantic") if self.levels else next(iter(self.pairs), None)

    @property
    def stauroc(self) -> list[Pair]:
        return [pair for pair in self.pairs if pair[0] == "semantic"]

    @property
    def pairs(self) -> list[Pair]:
        return [pair for pair in self.entries[0].repeats[0].comparisons.pairs if pair[0] != "val"]

    def in_words(self, name: str) -> str:
        levels = {f"L{depth}": level for depth, level in enumerate(self.split.hierarchy.levels, start=1)}
        if name in levels:
            return f"Unseen {levels[name]} ({name})"
        if name in self.split.sets("true_ood"):
            return f"True OOD ({name})"
        return {"semantic": "All hold-outs", "test": "Known"}.get(name, name)

    def title(self, pair: Pair) -> str:
        return f"STAUROC ({pair[1]})" if pair[0] == "semantic" else self.in_words(pair[1]) if pair[1] else "Accuracy"

    def unit(self, entry: Entry, pair: Pair) -> tuple[str, int]:
        """What the entry's interval samples, and how many."""
        if entry.nodes(pair) >= MIN_NODES:
            return "node", entry.nodes(pair)
        sample = entry.repeats[0].comparisons.sampled(Key("", *pair, ""))
        return sample.unit, sample.count

    def is_narrow(self, entry: Entry, pair: Pair) -> bool:
        """Whether the interval is over the images of one or two held-out nodes, and holds for those alone."""
        is_held_out = "semantic" in pair or pair in self.levels
        return is_held_out and entry.nodes(pair) < MIN_NODES
