"""Hiding known classes in turn, so that they play the unknown."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from finegrain.config.lineage import Lineage, shared_depth
from finegrain.detector.fitting.out_of_fold import CALIBRATION_IMAGES, Judged, judge
from finegrain.scores.base import Score
from finegrain.scores.fit_data import FOLDS, FitData

_HIDDEN_NODES = 50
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
    wanted = known.sample(_STAND_INS * FOLDS // needed)
    for turn in range(needed):
        if len(rows := ((turns == turn) & wanted).nonzero()[:, 0]):
            yield known.without(turns == turn), rows


def hide_in_turn(known: FitData, score: Score, nodes: Sequence[Lineage], folds: int = FOLDS) -> Trial:
    """Each turn leaves out some of the nodes and one fold of the other images, and scores both."""
    wanted, known_parts, hidden_parts = known.sample(CALIBRATION_IMAGES), [], []
    for turn, is_hidden in enumerate(turns_of(known, nodes, folds)):
        is_in_fold = (known.folds % folds == turn) & known.fresh
        rest = known.without(is_hidden | is_in_fold)
        if rest.object_counts.count_nonzero() < 2:
            continue
        is_known = is_in_fold & (rest.object_counts[known.labels] > 0)
        judged = judge(score, rest, ((is_known | is_hidden) & wanted).nonzero()[:, 0])
        known_parts.append(judged[~is_hidden[judged.rows]])
        hidden_parts.append(judged[is_hidden[judged.rows]])
    return Trial(Judged.join(known_parts), Judged.join(hidden_parts))


def turns_of(known: FitData, nodes: Sequence[Lineage], count: int) -> Iterator[Tensor]:
    """For each turn, a mask of the hidden images. With fewer nodes than turns, each is hidden several times."""
    period = min(count, len(nodes))
    turn_of = {node: number % period for number, node in enumerate(nodes)}
    turns = torch.tensor([turn_of.get(lineage[: len(nodes[0])], -1) for lineage in known.classes])[known.labels]
    return (known.kept & (turns == turn % period) for turn in range(count))


def hide_together(known: FitData, score: Score, is_hidden: Tensor) -> Trial:
    """The same images are hidden in every turn, and a fold of the fresh ones among the others.

    Each fit scores both. A fit of more images scores on another scale, which would pass for a difference between them.
    """
    hidden_rows = (is_hidden & known.sample(CALIBRATION_IMAGES)).nonzero()[:, 0]
    folds = known.without(is_hidden).in_folds(limit=CALIBRATION_IMAGES)
    judged = Judged.join(judge(score, rest, torch.cat([rows, hidden_rows])) for rest, rows in folds)
    return Trial(judged[~is_hidden[judged.rows]], judged[is_hidden[judged.rows]])
