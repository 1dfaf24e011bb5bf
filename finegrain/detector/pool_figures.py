"""What the pool does for a detector, and what it seems to hold."""

from dataclasses import replace

import numpy as np
import torch

from finegrain.data.imageset import ImageSet
from finegrain.data.lineage import path_of
from finegrain.detector.discovery.proposals import propose
from finegrain.detector.estimate import Crowd, PoolFigures, PoolPicture
from finegrain.detector.folds import CALIBRATION_IMAGES, Judged, judge_for_whole_fit
from finegrain.detector.hidden_classes import Trial, turns_of
from finegrain.detector.rule import Rule, nearest_classes
from finegrain.detector.trials import TrialReader, evaluation_classes
from finegrain.measures.ranges import Figure
from finegrain.models.outputs import Outputs
from finegrain.scores.pool.fit import BOLD, SPACES, PoolFit
from finegrain.scores.pool.space import spread_sample

_SHOWN, _TO_LABEL = 6, 40


def caught_in_pool(fit: PoolFit, reader: TrialReader, examples: ImageSet) -> Figure | None:
    """Hide a fifth of the classes in turn. Their pictures stay in the pool, and so do those that it has of them."""
    known, nodes, score = reader.known, fit.nodes, reader.settings.novel
    wanted, parts, scarcities, masks = known.folds.sample(CALIBRATION_IMAGES), [], [], []
    for turn, is_hidden in enumerate(turns_of(known, known.classes, SPACES)):
        is_in_fold = (known.folds.halves % (2 * SPACES) == turn) & known.folds.fresh
        rest = known.without(is_hidden | is_in_fold)
        if rest.folds.object_counts.count_nonzero() < 2:
            continue
        is_known = is_in_fold & (rest.folds.object_counts[known.labels] > 0)
        is_unseen = is_hidden & ~torch.isin(known.folds.objects, known.folds.objects[rest.folds.kept])
        if len(rows := ((is_known | is_unseen) & wanted).nonzero()[:, 0]):
            parts.append(judge_for_whole_fit(score, rest, rows))
            space, graph = nodes.linked(~rest.folds.kept)
            scarcities.append(nodes.near(space, graph, rows).scarcity(graph.mass(nodes.labels(~rest.folds.kept))))
            masks.append(is_hidden[rows])
    if not parts or (is_hidden := torch.cat(masks)).all():
        return None
    judged, scarcity = Judged.join(parts), torch.cat(scarcities).double()
    added = (scarcity - BOLD.start(scarcity[~is_hidden])).clamp_min(0)
    judged = replace(judged, novel=judged.novel + BOLD.slope * judged.novel[~is_hidden].std(correction=0) * added)
    table = reader.table(Trial(judged[~is_hidden], judged[is_hidden]))
    return reader.figures(table, evaluation_classes(examples)).caught


def pool_figures(pool: ImageSet, fit: PoolFit | None, rule: Rule, outputs: Outputs) -> PoolFigures:
    """`outputs` are those of the pool's pictures."""
    if fit is None:
        return PoolFigures(len(pool))

    def pictures(rows: np.ndarray) -> list[PoolPicture]:
        return [PoolPicture(pool.table.id[row] or f"row {row}", pool.table.hash[row]) for row in rows]

    rows, figures = fit.nodes.distinct_rows, PoolFigures(len(pool), len(fit.nodes.distinct_rows), fit.is_usable)
    if fit.is_from_elsewhere:
        unusual = fit.nodes.pool_rows[fit.is_unusual]
        chosen = unusual[spread_sample(fit.space.points(pool.features[unusual]), _TO_LABEL)]
        return replace(figures, is_from_elsewhere=True, to_label=pictures(chosen.numpy()))
    points = fit.space.points(pool.features[rows])
    distinct = outputs.rows(rows)
    columns = rule.columns(distinct, rule.novel(distinct), rule.foreign(distinct))
    verdicts, nearest, crowds = np.array(columns["verdict"]), nearest_classes(distinct), []
    p_values = np.where(verdicts == "foreign", 0, columns["p_value"])
    for members, _ in propose(distinct.features, np.arange(len(rows)), p_values, fit.nodes.known, None, fit):
        typical = members[(points[members] @ points[members].mean(dim=0)).argsort(descending=True)[:_SHOWN]]
        like = path_of(rule.classes[int(nearest[members].mode().values)])
        crowds.append(Crowd(len(members), like, pictures(rows.numpy()[typical])))
    shares = {name: float((verdicts == name).mean()) for name in ("novel", "foreign")}
    return replace(figures, novel=shares["novel"], foreign=shares["foreign"], crowds=crowds)
