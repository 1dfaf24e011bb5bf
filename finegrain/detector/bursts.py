"""Finding bursts by their features: runs of similar pictures in some order, and tight clumps within a class.

Pictures of one burst resemble each other more than their class does. Held out one at a time, they would look easier
than new pictures are. Nothing is linked unless the set as a whole shows such likeness beyond chance.
"""

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from scipy.cluster.hierarchy import linkage
from torch import Tensor

from finegrain._util.tensors import chunks
from finegrain.scores.base import unit_length
from finegrain.scores.fit_data import FitData

Positions = NDArray[np.intp]
Clump = list[int]

_FEWEST_OBJECTS = 4
"""Fewer runs or clumps in a class are more likely its forms, such as male and female, and stay apart."""
_SURE = 4.5
"""In standard errors."""
_LEAST_LIKENESS = 0.05
_LEAST_BETWEEN_RUNS = 0.3
"""The means of runs have little noise, so a slight drift would pass for likeness between them."""
_LONGEST_RUN = 128
_GAPS = (1.15, 1.35, 1.7, 2.4)
"""A clump lies so many times as far from the rest as its members lie from each other, in squared distance."""
_CLUMPED = 0.35
"""The share of the pictures, beyond chance, that must lie in clumps."""
_CLUSTERED_AT_ONCE, _CLUMP_TRIAL = 3000, 6000
_NO_LINKS = np.zeros((0, 2), np.intp)


def run_links(known: FitData, objects: Positions, order: Positions, by_class: bool) -> Positions:
    """Link the neighbours in `order` that form a run, within each class or across the classes."""
    labels = known.labels.numpy()
    sequences = list(pd.Series(order).groupby(labels[order]).agg(list)) if by_class else [list(order)]
    units = [_directions(known, np.array(rows), objects) for rows in sequences]
    steps = [(directions[1:] * directions[:-1]).sum(dim=1) for _, directions in units]
    are_runs = sum(len(firsts) for firsts, _ in units) < len(order) / 2
    least = _LEAST_BETWEEN_RUNS if are_runs else _LEAST_LIKENESS
    overall, links = _sure_mean(torch.cat(steps), least), [_NO_LINKS]
    for (firsts, directions), step in zip(units, steps, strict=True):
        if likeness := max(overall, _sure_mean(step, least)):
            runs = _runs(directions, likeness / 2)
            counts = pd.Series(runs).groupby(labels[firsts]).nunique()
            if counts.median() >= _FEWEST_OBJECTS:
                links.append(np.stack([firsts[:-1], firsts[1:]], axis=1)[runs[:-1] == runs[1:]])
    return np.concatenate(links)


def _residuals(known: FitData, rows: Positions, objects: Positions) -> tuple[Positions, Tensor]:
    """The first row of each object, in order; and how the object differs from its class's mean."""
    moments, numbers, scale = known.moments, torch.tensor(pd.factorize(objects[rows])[0]), known.spread_scale
    sums = torch.zeros(int(numbers.max()) + 1, len(scale))
    for part in chunks(len(rows)):
        means = moments.class_means[torch.searchsorted(moments.present, known.labels[rows[part]])]
        sums.index_add_(0, numbers[part], ((known.outputs.features[rows[part]] - moments.mean - means) * scale).float())
    return rows[np.unique(numbers.numpy(), return_index=True)[1]], sums.div_(numbers.bincount().unsqueeze(1))


def _directions(known: FitData, rows: Positions, objects: Positions) -> tuple[Positions, Tensor]:
    firsts, residuals = _residuals(known, rows, objects)
    return firsts, unit_length(residuals)


def _sure_mean(cosines: Tensor, least: float) -> float:
    """Their mean if it is clearly above zero and above `least`, and otherwise zero."""
    if len(cosines) < 2 * _FEWEST_OBJECTS:
        return 0.0
    mean = float(cosines.mean())
    return mean if mean > max(least, _SURE * float(cosines.std()) / len(cosines) ** 0.5) else 0.0


def _runs(directions: Tensor, least: float) -> Positions:
    """Cut a sequence so that the pairs within its runs exceed the cosine `least` by the greatest sum."""
    points, count = directions.numpy(), len(directions)
    best, starts, gains = np.zeros(count + 1), np.zeros(count, np.intp), np.zeros(count)
    for end in range(count):
        first = max(0, end - _LONGEST_RUN + 1)
        gains[first:end] += (points[first:end] @ points[end] - least)[::-1].cumsum()[::-1]
        totals = best[first : end + 1] + gains[first : end + 1]
        starts[end], best[end + 1] = first + totals.argmax(), totals.max()
    runs, end = np.zeros(count, np.intp), count
    while end:
        runs[starts[end - 1] : end], end = starts[end - 1], starts[end - 1]
    return runs


def clump_links(known: FitData, objects: Positions, rows: Positions) -> Positions:
    """Link the pictures of each tight clump, if far more of them are clumped than chance would have it."""
    classes = [np.array(own) for _, own in pd.Series(rows).groupby(known.labels.numpy()[rows])]
    classes = [own for own in classes if 2 * _FEWEST_OBJECTS <= len(np.unique(objects[own])) <= _CLUSTERED_AT_ONCE]
    generator, found, excess, seen = torch.Generator().manual_seed(0), [], np.zeros(len(_GAPS)), 0
    for own in classes:
        if seen >= _CLUMP_TRIAL and excess.max() < _CLUMPED * seen:
            break
        firsts, points = _residuals(known, own, objects)
        # Random mixtures of the pictures have their covariance, and none of their clumps.
        mixtures = torch.randn(len(points), len(points), generator=generator) @ points
        clumps = _clumps(points)
        beyond = _clumped(clumps) - _clumped(_clumps(mixtures))
        excess, seen = excess + beyond, seen + len(points)
        found.append((firsts, clumps, beyond))
    links = [_NO_LINKS]
    for firsts, clumps, beyond in found:
        if beyond.max() > _CLUMPED * len(firsts) + 2 * len(firsts) ** 0.5:
            chosen = clumps[beyond.argmax()]
        else:
            chosen = clumps[excess.argmax()] if excess.max() > _CLUMPED * seen else []
        links += [np.stack([firsts[clump[:-1]], firsts[clump[1:]]], axis=1) for clump in chosen]
    return np.concatenate(links)


def _clumped(clumps_by_gap: list[list[Clump]]) -> Positions:
    return np.array([sum(map(len, clumps)) for clumps in clumps_by_gap])


def _clumps(points: Tensor) -> list[list[Clump]]:
    """For each of the gaps, the largest branches of an average-linkage tree that stand so far apart."""
    tree = linkage(torch.pdist(points).square().numpy(), "average")
    return [_branches_apart(tree, gap) for gap in _GAPS]


def _branches_apart(tree: NDArray[np.float64], gap: float) -> list[Clump]:
    count = len(tree) + 1
    members = {leaf: [leaf] for leaf in range(count)}
    clumps: dict[int, list[Clump]] = {leaf: [] for leaf in range(count)}
    for node, (first, second, height, _) in enumerate(tree.tolist(), start=count):
        members[node], clumps[node] = [], []
        for child in (int(first), int(second)):
            own, inner = members.pop(child), clumps.pop(child)
            is_apart = child >= count and height > gap * tree[child - count, 2]
            members[node] += own
            clumps[node] += [own] if is_apart and len(own) <= count / _FEWEST_OBJECTS else inner
    return clumps[2 * count - 2]
