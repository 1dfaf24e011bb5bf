"""Choosing a frozen backbone and a score on a user's own pictures, by hiding some of the classes.

Only half of the classes, the selection classes, have a say. The others are left to evaluate the choice. The
backbones see a sample of fixed size, so the time does not grow with the set.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd
import torch

from finegrain._util.errors import InputError
from finegrain._util.hashing import digest, shuffled
from finegrain._util.progress import log
from finegrain.data.groups import numbered_groups
from finegrain.data.imageset import ImageSet
from finegrain.data.lineage import Lineage
from finegrain.detector.search.candidates import LAST_BLOCK, MAX_COST, OUTPUT, TWO_BLOCKS, TWO_CLASS_TOKENS, Candidates
from finegrain.detector.search.merit import HideInTurn, Result, best_of, by_class, cheapest_of_best, usual_unless_beaten
from finegrain.detector.search.probes import Probes
from finegrain.models.backbones.settings import Views
from finegrain.models.settings import SHRINKAGE, ModelSettings
from finegrain.scores import SCORES
from finegrain.scores.base import Score
from finegrain.scores.fit_data import FitData
from finegrain.scores.gaussian import Discriminant

SAMPLE, _PER_CLASS = 600, 30
_LARGER_SAMPLE = 320
"""A larger backbone takes three times as long over a picture, so it meets the best small one on fewer."""
_FEWEST_CLASSES = 8
"""With fewer selection classes, other classes stand beside them, though never hidden."""
_LATE = 0.6
"""A subject whose best block lies earlier than this is strange to the backbone, and a larger one will not know it."""
_SCORE_SAMPLE = 3000
_SHRINKAGES = (SHRINKAGE, 0.05, 0.01, 0.5)


@dataclass(frozen=True)
class Choice:
    model: ModelSettings
    symmetry: Views
    """The most views that did no harm."""
    selection_classes: list[Lineage]
    pictures: int
    tried: list[dict[str, Any]]

    def dump(self) -> dict[str, Any]:
        return vars(self) | {"model": self.model.dump()}

    @staticmethod
    def load(data: dict[str, Any]) -> "Choice":
        model = ModelSettings.model_validate(data["model"])
        return Choice(
            model, data["symmetry"], list(map(tuple, data["selection_classes"])), data["pictures"], data["tried"]
        )


def search_sample(images: ImageSet, size: int) -> tuple[ImageSet, list[Lineage]]:
    """Draw the selection classes, and some of their pictures that show as many different objects as possible."""
    known = images.table
    classes = shuffled(set(known.lineage), "choosers")
    selection_classes = classes[: max(1, len(classes) // 2)]
    place = {lineage: number for number, lineage in enumerate(classes[: max(_FEWEST_CLASSES, len(selection_classes))])}
    table = known.assign(place=[place.get(lineage, -1) for lineage in known.lineage]).query("place >= 0")
    table = table.assign(lot=list(map(digest, table.digest, table.box)), object=numbered_groups(table.group))
    table = table.sort_values("lot").drop_duplicates("lot")
    table = table.assign(repeat=table.groupby(["place", "object"]).cumcount()).sort_values(["place", "repeat", "lot"])
    table = table.groupby("place").head(max(_PER_CLASS * size // SAMPLE, size // len(place)))[:size]
    sample = images[table.index].assign(group=table.object.astype(str))
    return sample, [lineage for lineage in selection_classes if place[lineage] <= table.place.max()]


def _figures(known: FitData, score: Score, classes: Sequence[Lineage], hide: HideInTurn) -> pd.DataFrame:
    known = known.in_own_span() if isinstance(score, Discriminant) else known
    return by_class(hide(known, score, classes), list(map(known.classes.index, classes)))


@dataclass
class _Search:
    candidates: Candidates
    probes: Probes
    known: FitData
    """Its features are replaced by each candidate's."""
    selection_classes: list[Lineage]
    score: Score
    hide: HideInTurn
    results: dict[str, Result] = field(default_factory=dict)

    @staticmethod
    def of(pictures: ImageSet, size: int, candidates: Candidates, score: Score, hide: HideInTurn) -> "_Search":
        sample, selection_classes = search_sample(pictures, size)
        labels, classes = pd.factorize(sample.table.lineage, sort=True)
        objects = torch.tensor(sample.column("group").astype(int))
        known = FitData.of(torch.empty(len(labels), 0), torch.tensor(labels), list(classes), groups=objects)
        probes = Probes(sample, candidates.depths, candidates.probed_readouts)
        return _Search(candidates, probes, known, selection_classes, score, hide)

    @property
    def winner(self) -> Result:
        return cheapest_of_best(list(self.results.values()))

    def has_tried(self, model: ModelSettings) -> bool:
        return digest(model.dump()) in self.results

    def try_out(self, step: str, model: ModelSettings) -> Result:
        if (key := digest(model.dump())) not in self.results:
            features = self.probes.features(model)
            known = FitData.of(
                features, self.known.labels, self.known.classes, groups=self.known.folds.objects, is_balanced=True
            )
            figures = _figures(known, self.score, self.selection_classes, self.hide)
            self.results[key] = Result(step, model.in_words(), model, self.candidates.cost(model), figures)
        return self.results[key]

    def best_depth(self, step: str, model: ModelSettings) -> Result:
        """Class tokens serve best on subjects that the network knows, so they are tried on the whole of it."""
        models = self.candidates.at_depths(model, LAST_BLOCK)
        models += [self.candidates.at_depths(model, readout)[-1] for readout in (OUTPUT, TWO_CLASS_TOKENS)]
        return best_of([self.try_out(step, candidate) for candidate in models])

    def try_views(self, start: Result) -> tuple[Result, Views]:
        """Each doubling is tried only if the one before did no harm. Returns the best, and the last that did none."""
        harmless = [start]
        for views in self.candidates.views:
            model = self.candidates.changed(start.candidate, views=views)
            if self.candidates.cost(self.candidates.changed(model, depth=None)) > MAX_COST:
                break
            if (result := self.try_out("views", model)).is_clearly_worse(best_of(harmless)):
                break
            harmless.append(result)
        return best_of(harmless), harmless[-1].candidate.views

    def try_larger(self, leader: ModelSettings, pictures: ImageSet) -> "_Search":
        """Returns the search that decides: this one, or one on fewer pictures."""
        if not (rivals := self.candidates.larger(leader)):
            return self
        is_small = len(self.probes.images) <= _LARGER_SAMPLE
        final = self if is_small else _Search.of(pictures, _LARGER_SAMPLE, self.candidates, self.score, self.hide)
        try:
            for model in (self.winner.candidate, *rivals):
                final.try_out(f"backbone, on {len(final.probes.images)} pictures", model)
        except InputError as error:
            log.warning("The larger backbone is not tried: %s", error)
            return self
        return final


def choose_backbone(pictures: ImageSet, candidates: Candidates, score: Score, hide: HideInTurn) -> Choice:
    search, (smallest, *larger) = _Search.of(pictures, SAMPLE, candidates, score, hide), candidates.sizes
    sample = search.probes.images
    log.info("Choosing a backbone on %d pictures. On two cores that takes up to 15 minutes.", len(sample))
    framings = [
        search.best_depth("framing", candidates.changed(candidates.base, image_size=smallest, **framing))
        for framing in candidates.framings(sample)
    ]
    framed = next(result for result in framings if result.ties_with(best_of(framings)))  # The plainest that will do.
    sizes = [search.best_depth("size", candidates.changed(framed.candidate, image_size=size)) for size in larger]
    viewed, symmetry = search.try_views(best_of([framed, *sizes]))
    leader = search.best_depth("depth", viewed.candidate).candidate
    for readout in candidates.readouts:
        search.try_out("read-out", candidates.changed(leader, readout=readout))
    for model in candidates.at_depths(leader, TWO_BLOCKS):
        search.try_out("read-out", model)
    is_late = not leader.depth or leader.depth >= _LATE * candidates.blocks
    final = search.try_larger(leader, pictures) if is_late else search
    winner, searches = final.winner, [search] if final is search else [search, final]
    # The best of thirty candidates leads by chance too, most of all on few classes.
    if not winner.clearly_beats(usual := final.try_out("the default", candidates.base)):
        winner = usual
    tried = [result.row(result is winner) for each in searches for result in each.results.values()]
    log.info("Of %d candidates, it takes %s", len(tried), winner.name)
    (search if search.has_tried(winner.candidate) else final).probes.keep(winner.candidate)
    return Choice(winner.candidate, symmetry, search.selection_classes, len(sample), tried)


def choose_score(
    known: FitData, selection_classes: Sequence[Lineage], start: Score | None, shrinkage: float | None, hide: HideInTurn
) -> tuple[Score, float, list[dict[str, Any]]]:
    """On the winner's features: the novel score, the shrinkage and what was tried. Either may be given, and is kept."""
    rows = known.folds.sample(_SCORE_SAMPLE)
    known = FitData.of(
        known.outputs.features[rows],
        known.labels[rows],
        known.classes,
        known.folds.objects[rows],
        is_balanced=known.is_balanced,
    )
    results: list[Result] = []

    def try_out(step: str, score: Score, value: float) -> Result:
        figures = _figures(replace(known, shrinkage=value), score, selection_classes, hide)
        results.append(Result(step, f"{score.name}, shrinkage {value:g}", (score, value), 0.0, figures))
        return results[-1]

    for value in _SHRINKAGES if shrinkage is None else [shrinkage]:
        try_out("shrinkage", start or SCORES.parse({"name": "relative_discriminant", "shrinkage": value}), value)
    winner = usual_unless_beaten(results)
    if start is None:
        value = winner.candidate[1]
        names = ("angular_discriminant", "discriminant", "mahalanobis_pp")
        scores = [*(SCORES.parse({"name": name, "shrinkage": value}) for name in names), SCORES.parse("knn")]
        winner = usual_unless_beaten([winner, *(try_out("score", score, value) for score in scores)])
    score, value = winner.candidate
    return score, value, [result.row(result is winner) for result in results]
