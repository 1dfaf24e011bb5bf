"""Fitting the tests for irrelevant pictures."""

from typing import NamedTuple

import torch
from torch import Tensor

from finegrain.compute.large_tensors import in_chunks
from finegrain.compute.tensor_files import prefixed
from finegrain.detector.fitting.examples import BLANK, Examples
from finegrain.detector.rule.irrelevant import directions, kernel, likeness, nearest_margin
from finegrain.runtime.errors import listed
from finegrain.scores.base import State
from finegrain.scores.fit_data import FOLDS, FitData
from finegrain.scores.neighbours import largest_products

_KNOWN_KEPT, _IRRELEVANT_KEPT = 2500, 1000
_SHARPNESS, _RIDGE = 2.0, 0.1
_SHARE_OF_REJECTIONS = 0.5
"""This test may take so much of the known images that the detector rejects."""
_LEAST_LIKENESS = 0.15


class IrrelevantFit(NamedTuple):
    state: State
    is_mistaken: Tensor
    """For each known image, whether a fit without it takes it for irrelevant."""
    warnings: list[str]


def fit_irrelevant(known: FitData, examples: Examples, accept: float) -> IrrelevantFit:
    state = {"centre": known.moments.mean, "scale": known.spread_scale}
    rows, is_blank = known.sample(_KNOWN_KEPT).nonzero()[:, 0], examples.texts("role") == BLANK
    bank, marked = directions(known.outputs.features[rows], state), examples.without(is_blank)
    if is_blank.any():
        state |= _nearest_test(bank, known.folds[rows], directions(examples.without(~is_blank).features, state))
    if not len(marked):
        return IrrelevantFit(state, torch.zeros_like(known.kept), [])
    step = -(-len(marked) // _IRRELEVANT_KEPT)
    points, ids = directions(marked.features[::step], state), marked.texts("id")[::step]
    folds = torch.cat([known.folds[rows] % FOLDS, torch.arange(len(points)) % FOLDS])
    machine, held_out = _kernel_machine(bank, points, folds)
    scores = in_chunks(lambda part: likeness(directions(known.outputs.features[part], state), machine), len(known.kept))
    scores[rows] = held_out[: len(rows)]
    limit = scores[known.fresh].quantile(1 - _SHARE_OF_REJECTIONS * (1 - accept)).clamp_min(_LEAST_LIKENESS)
    state |= prefixed("machine", machine | {"limit": limit})
    usual = largest_products(bank, bank, 2)[:, 1].median()
    looks_known = (held_out[len(rows) :] < limit) & (largest_products(points, bank, 1)[:, 0] > usual)
    names = [name or f"irrelevant example {number * step + 1}" for number, name in enumerate(ids)]
    doubtful = [name for name, is_doubtful in zip(names, looks_known, strict=True) if is_doubtful]
    warning = (
        f"{len(doubtful):,} picture(s) marked irrelevant look like known ones, and unlike the other irrelevant ones: "
        f"{listed(doubtful)}. If a mark is wrong, `finegrain add` the picture under its class."
    )
    return IrrelevantFit(state, scores > limit, [warning] if doubtful else [])


def _nearest_test(bank: Tensor, folds: Tensor, examples: Tensor) -> State:
    """Nearer to an example than to any known image, by a margin that no known image reaches without its fold."""
    margins = [torch.zeros(1, dtype=torch.float64)]
    for is_out in (folds == fold for fold in folds.unique()):
        if not is_out.all():
            margins.append(nearest_margin(bank[is_out], examples, bank[~is_out]))
    return {"examples": examples, "known": bank, "margin": torch.cat(margins).max()}


def _kernel_machine(known: Tensor, irrelevant: Tensor, folds: Tensor) -> tuple[State, Tensor]:
    """Kernel ridge regression to 0 and 1; and what it gives each point when that point's fold is left out."""
    bank, sharpness = torch.cat([known, irrelevant]), torch.tensor(_SHARPNESS, dtype=torch.float64)
    targets = (torch.arange(len(bank)) >= len(known)).double()
    inverse = torch.cholesky_inverse(
        torch.linalg.cholesky(kernel(bank, bank, sharpness) + _RIDGE * torch.eye(len(bank)))
    )
    weights, held_out = inverse @ targets, targets.clone()
    for is_out in (folds == fold for fold in folds.unique()):
        held_out[is_out] -= torch.linalg.solve(inverse[is_out][:, is_out], weights[is_out])
    return {"bank": bank, "weights": weights, "sharpness": sharpness}, held_out
