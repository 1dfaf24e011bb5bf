"""`evaluate`: more scores, from a run's saved outputs."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from finegrain._util.config import validate
from finegrain._util.errors import Faults
from finegrain._util.locks import locked, using_cache
from finegrain._util.paths import PathLike
from finegrain._util.yaml import Document, Place, parse_override
from finegrain.data.catalogue import find_catalogue
from finegrain.scores import SCORES
from finegrain.scores.base import ModelCapabilities, ModelScore, Score
from finegrain.study.evaluate.evaluate import evaluate_run, open_scorer
from finegrain.study.evaluate.request import Request, columns
from finegrain.study.evaluate.scorer import score_faults
from finegrain.study.plan.recipe import ScoreList
from finegrain.study.results.run import OUTPUTS, Run
from finegrain.study.run.reopen import reopen
from finegrain.study.splits.manifest import Split
from finegrain.study.splits.relocation import relocated

Scores = str | Sequence[str | dict[str, Any] | Score]


@using_cache()
def evaluate(run: PathLike, scores: Scores | None = None, *, data: PathLike | None = None) -> Run:
    """Add scores to a run, without training. `"all"` adds every one that suits it and reads its saved outputs.

    A score that the run's detector uses changes there too. `data` is the folder of the pictures, if they have moved.
    """
    with locked(Path(run)):
        opened = Run.open(Path(run))
        if "scores" not in opened.info and scores is None:
            opened.write_scores(opened.scores)
            return opened
        opened.store_split(relocated(opened.split, data))
        request, model = reopen(opened)
        scorer, is_new = open_scorer(opened, request, model)
        if scores is not None:
            request = _extended(
                request, chosen_scores(scores, scorer.capabilities, scorer.split, request.known_scores())
            )
        if is_new:
            scorer.saved.save(opened.folder / OUTPUTS)
        evaluate_run(opened, request, model)
    return opened


def _extended(request: Request, chosen: list[Score]) -> Request:
    detector, added = request.detector, []
    for score in chosen:
        for role in ("novel", "foreign"):
            if not detector or (current := getattr(detector, role)).name != score.name:
                continue
            if score.model_fields_set <= {"name"} and score.name not in request.scores:
                score = current  # A bare name stands for the score that the detector has.
            elif role == "novel" or not score.tune:
                detector = detector.model_copy(update={role: score})
        added.append(score)
    return replace(request, scores=request.scores | columns(added, added=True), detector=detector)


def chosen_scores(
    scores: Scores, capabilities: ModelCapabilities, split: Split, present: Sequence[Score]
) -> list[Score]:
    others = {score.name: score for score in present}
    if scores == "all":
        every = [SCORES.parse(name) for name in SCORES if name not in others]
        return [score for score in every if not score.refusal(capabilities) and not isinstance(score, ModelScore)]
    faults = Faults()
    if isinstance(scores, str):  # Read as YAML, so that `msp,{name: knn, k: 5}` works.
        scores = parse_override(f"scores={scores if scores.lstrip().startswith('[') else f'[{scores}]'}").data["scores"]
    chosen = validate(ScoreList, Document({"scores": list(scores)}, {(): Place("--scores")}), faults).scores
    chosen = [score.located(partial(find_catalogue, folders=[Path()], at="--scores")) for score in chosen]
    others |= {score.name: score.linked(others) for score in chosen}
    chosen = [score.linked(others) for score in chosen]
    for score in chosen:
        faults.add(*score_faults(score, capabilities, split, "--scores"))
    if not chosen and not faults.found:
        faults.add("--scores: name at least one score, as in --scores knn,energy.")
    faults.raise_any()
    return chosen
