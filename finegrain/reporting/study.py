"""Runs sorted into what may be compared, and what may be pooled."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from finegrain.config.lineage import Lineage
from finegrain.measures.intervals import Estimate
from finegrain.measures.pooling import MIN_NODES, mean_over_draws, mean_over_seeds
from finegrain.runs.comparisons import Comparisons, Key, score_names
from finegrain.runs.run import Run
from finegrain.runtime.hashing import digest
from finegrain.splits.manifest import Split

Pair = tuple[str, str]
"""The known set and the unknown set."""


@dataclass
class Measured:
    run: Run

    @cached_property
    def comparisons(self) -> Comparisons:
        return Comparisons(self.run.split)

    @cached_property
    def estimates(self) -> dict[Key, Estimate]:
        return self.comparisons.estimates(self.run.scores, self.run.optional("predictions"))

    @cached_property
    def headline(self) -> str:
        """The best score on the tuning hold-outs; without those, the first that the recipe lists."""
        tuned = {key.score: e.value for key, e in self.estimates.items() if key[1:] == ("val", "tuning", "auroc")}
        return max(tuned, key=tuned.__getitem__) if tuned else score_names(self.run.scores)[0]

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


def _settings(run: Run, score: str) -> Any:
    return run.info.get("scores", {}).get(score, {}).get("asked")


@dataclass
class Entry:
    """One recipe, with its repeats over seeds and draws."""

    name: str
    number: int
    """It picks the colour and the marker."""
    repeats: list[Measured]
    _nodes: dict[Pair, int] = field(default_factory=dict)

    @property
    def first(self) -> Run:
        return self.repeats[0].run

    @property
    def headline(self) -> str:
        chosen = Counter(repeat.headline for repeat in self.repeats)
        return " / ".join(name for name, _ in chosen.most_common())

    @property
    def label(self) -> str:
        return f"{self.name} ({self.headline})" if "/" not in self.headline else f"{self.name} (tuned)"

    @cached_property
    def scores(self) -> list[str]:
        """Those that every repeat has, with the same settings."""
        runs = [repeat.run for repeat in self.repeats]
        shared = [name for name in score_names(self.first.scores) if all(name in run.scores for run in runs)]
        return [name for name in shared if all(_settings(run, name) == _settings(self.first, name) for run in runs)]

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

    @property
    def split(self) -> Split:
        return self.entries[0].first.split

    @property
    def runs(self) -> list[Run]:
        return [repeat.run for entry in self.entries for repeat in entry.repeats]

    @property
    def baseline(self) -> Entry:
        plain = [entry for entry in self.entries if entry.first.info.get("method") == "baseline"]
        return next((entry for entry in plain if entry.name == "baseline"), (plain or self.entries)[0])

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


def sort_into_studies(runs: Sequence[Run]) -> list[Study]:
    protocols: dict[str, str] = {}
    grouped: dict[str, dict[tuple[str, str], dict[Any, Run]]] = defaultdict(lambda: defaultdict(dict))
    renamed = {run.info.get("released_family"): run.info["family"] for run in runs}
    for run in runs:
        family = run.info["family"] if "training" in run.info else renamed.get(run.info["family"], run.info["family"])
        protocol = protocols.setdefault(run.info["fingerprint"], run.split.protocol)
        lead = score_names(run.scores)[0]
        repeats = grouped[protocol][run.info["name"], digest(family, lead, _settings(run, lead))]
        # A copy of a run is no repeat, and another run in the same place is another entry.
        if repeats.setdefault((run.info["draw"], run.info.get("seed", 0)), run).info["key"] != run.info["key"]:
            grouped[protocol][run.info["name"], run.info["key"]][0] = run
    numbers: dict[str, int] = {}
    studies = []
    for families in grouped.values():
        entries, seen = [], Counter[str]()
        for (name, _), repeats in families.items():
            seen[name] += 1
            label = name if seen[name] == 1 else f"{name} #{seen[name]}"
            measured = [Measured(repeats[key]) for key in sorted(repeats)]
            entries.append(Entry(label, numbers.setdefault(label, len(numbers)), measured))
        studies.append(Study(entries))
    return studies
