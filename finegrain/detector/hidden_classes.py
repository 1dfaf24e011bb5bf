"""Hiding known classes in turn, so that they play the unknown."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor

from finegrain.data.lineage import Lineage, shared_depth
from finegrain.detector.folds import CALIBRATION_IMAGES, Judged, judge_for_whole_fit
from finegrain.scores.base import Score
from finegrain.scores.fit_data import FitData
from finegrain.scores.folds import FOLDS

_HIDDEN_NODES, _FOLDS_MET = 50, 3
_STAND_INS = 2000
"""About this many nodes and images of each depth are enough."""


class Trial(NamedTuple):
    """Known and hidden images, scored by the same fits."""

    known: Judged
    hidden: Judged


def top_depth(known: FitData) -> int:
    """The first at which the tree branches."""
    return 1 + shared_depth(min(known.classes), max(known.classes))


def nodes_with_siblings(known: FitData, depth: int) -> list[Lineage]:
    nodes = sorted({known.classes[label][:depth] for label in known.train_labels.unique().tolist()})
    siblings = Counter(node[:-1] for node in nodes)
    return [node for node in nodes if siblings[node[:-1]] > 1]


def stand_ins(known: FitData, depth: int) -> Iterator[tuple[FitData, Tensor]]:
    """The data without some nodes of this depth, and the positions of their images.

    Only a node with a sibling is hidden, and never all the siblings at once.
    """
    turn_of = {node: number % FOLDS for number, node in enumerate(nodes_with_siblings(known, depth))}
    turns = torch.tensor([turn_of.get(lineage[:depth], -1) for lineage in known.classes])[known.labels]
    is_large = len(known.labels) > _STAND_INS
    needed = min(FOLDS, math.ceil(FOLDS * _HIDDEN_NODES / max(1, len(turn_of)))) if is_large else FOLDS
    wanted = known.folds.sample(_STAND_INS * FOLDS // needed)
    for turn in range(needed):
        if len(rows := ((turns == turn) & wanted).nonzero()[:, 0]):
            yield known.without(turns == turn), rows


def hide_in_turn(known: FitData, score: Score, nodes: Sequence[Lineage], folds: int = FOLDS) -> Trial:
    """Leave out some of the nodes and one fold of the other images in each turn, and score both.

    A hidden image counts only if its object is left out too: a patient that the fit knows makes it look known. Where
    objects hold several classes that leaves few, so each node meets several folds.
    """
    wanted, known_parts, hidden_parts = known.folds.sample(CALIBRATION_IMAGES), [], []
    shifts = min(folds, _FOLDS_MET) if known.folds.object_counts.sum() > 1.5 * len(known.folds.objects.unique()) else 1
    used = (known.folds.halves[known.folds.fresh] % folds).unique()
    for shift, (turn, is_hidden) in product(range(shifts), enumerate(turns_of(known, nodes, folds))):
        fold = turn if shifts == 1 else used[(turn + shift * max(1, len(used) // shifts)) % len(used)]
        is_in_fold = (known.folds.halves % folds == fold) & known.folds.fresh
        rest = known.without(is_hidden | is_in_fold)
        if rest.folds.object_counts.count_nonzero() < 2:
            continue
        is_known = is_in_fold & (rest.folds.object_counts[known.labels] > 0)
        is_unseen = is_hidden & ~torch.isin(known.folds.objects, known.folds.objects[rest.folds.kept])
        judged = judge_for_whole_fit(score, rest, ((is_known | is_unseen) & wanted).nonzero()[:, 0])
        known_parts.append(judged[~is_hidden[judged.rows]])
        hidden_parts.append(judged[is_hidden[judged.rows]])
    return Trial(Judged.join(known_parts), Judged.join(hidden_parts))


def turns_of(known: FitData, nodes: Sequence[Lineage], count: int) -> Iterator[Tensor]:
    """For each turn, a mask of the hidden images. With fewer nodes than turns, each is hidden several times."""
    period = min(count, len(nodes))
    turn_of = {node: number % period for number, node in enumerate(nodes)}
    turns = torch.tensor([turn_of.get(lineage[: len(nodes[0])], -1) for lineage in known.classes])[known.labels]
    return (known.folds.kept & (turns == turn % period) for turn in range(count))


def hide_together(known: FitData, score: Score, is_hidden: Tensor) -> Trial:
    """The same images are hidden in every turn, and a fold of the fresh ones among the others.

    Each fit scores both. A fit of more images scores on another scale, which would pass for a difference between them.
    """
    hidden_rows = (is_hidden & known.folds.sample(CALIBRATION_IMAGES)).nonzero()[:, 0]
    folds = known.without(is_hidden).in_folds(limit=CALIBRATION_IMAGES)

    def unseen(rest: FitData) -> Tensor:
        return hidden_rows[~torch.isin(known.folds.objects[hidden_rows], known.folds.objects[rest.folds.kept])]

    judged = Judged.join(judge_for_whole_fit(score, rest, torch.cat([rows, unseen(rest)])) for rest, rows in folds)
    return Trial(judged[~is_hidden[judged.rows]], judged[is_hidden[judged.rows]])
