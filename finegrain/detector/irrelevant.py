"""Recognising pictures like those that a user has marked as irrelevant, and pictures of nothing."""

from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from finegrain._util.errors import listed
from finegrain._util.tensors import in_chunks, prefixed, under
from finegrain.data.imageset import BLANK, ImageSet
from finegrain.data.sources.given import PictureList
from finegrain.scores.base import State, unit_length
from finegrain.scores.fit_data import FitData
from finegrain.scores.folds import FOLDS
from finegrain.scores.neighbours import largest_products


def is_irrelevant(features: Tensor, state: State) -> Tensor:
    """The state holds a test by the nearest example, one by a kernel machine, or both."""
    points, found = directions(features, state), torch.zeros_like(features[:, 0]).bool()
    if "examples" in state:
        found = found | (nearest_margin(points, state["examples"], state["known"]) > state["margin"])
    if machine := under("machine", state):
        found = found | (likeness(points, machine) > machine["limit"])
    return found


def directions(features: Tensor, state: State) -> Tensor:
    return unit_length((features - state["centre"]) * state["scale"]).float()


def nearest_margin(points: Tensor, examples: Tensor, known: Tensor) -> Tensor:
    """How much nearer each point is to an example than to any known image."""
    return (largest_products(points, examples, 1) - largest_products(points, known, 1))[:, 0].double()


def kernel(points: Tensor, bank: Tensor, sharpness: Tensor) -> Tensor:
    return (sharpness * ((points @ bank.T).double() - 1)).exp()


def likeness(points: Tensor, machine: State) -> Tensor:
    """About 1 at the irrelevant examples, and 0 at known images and far from all."""
    return (kernel(points, machine["bank"], machine["sharpness"]) * machine["weights"]).sum(dim=1)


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


def fit_irrelevant(known: FitData, examples: ImageSet, accept: float) -> IrrelevantFit:
    state = {"centre": known.moments.mean, "scale": known.spread_scale}
    rows, is_blank = known.folds.sample(_KNOWN_KEPT).nonzero()[:, 0], examples.column("role") == BLANK
    bank, marked = directions(known.outputs.features[rows], state), examples[~is_blank]
    if is_blank.any():
        state |= _nearest_test(bank, known.folds.halves[rows], directions(examples[is_blank].features, state))
    if not len(marked):
        return IrrelevantFit(state, torch.zeros_like(known.folds.kept), [])
    step = -(-len(marked) // _IRRELEVANT_KEPT)
    points, ids = directions(marked.features[::step], state), marked.column("id")[::step]
    folds = torch.cat([known.folds.halves[rows] % FOLDS, torch.arange(len(points)) % FOLDS])
    machine, held_out = _kernel_machine(bank, points, folds)
    scores = in_chunks(
        lambda part: likeness(directions(known.outputs.features[part], state), machine), len(known.folds.kept)
    )
    scores[rows] = held_out[: len(rows)]
    limit = scores[known.folds.fresh].quantile(1 - _SHARE_OF_REJECTIONS * (1 - accept)).clamp_min(_LEAST_LIKENESS)
    state |= prefixed("machine", machine | {"limit": limit})
    usual = largest_products(bank, bank, 2)[:, 1].median()
    looks_known = (held_out[len(rows) :] < limit) & (largest_products(points, bank, 1)[:, 0] > usual)
    names = [name or f"irrelevant example {number * step + 1}" for number, name in enumerate(ids)]
    doubtful = [name for name, is_doubtful in zip(names, looks_known, strict=True) if is_doubtful]
    warning = (
        f"Some pictures that are marked irrelevant look like known ones, and unlike the other irrelevant ones: "
        f"{listed(doubtful)}. If a mark is wrong, give the picture to finegrain add under its class."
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


def blank_pictures() -> PictureList:
    """Make pictures of nothing: plain greys and colours, and noise of several kinds."""
    colours = [(grey,) * 3 for grey in range(0, 256, 51)] + list(product((40, 210), repeat=3))[1:-1]
    pictures, rng = [Image.new("RGB", (64, 64), colour) for colour in colours], np.random.default_rng(0)
    for side, channels, (low, high) in product((48, 224), (1, 3), ((0, 256), (0, 24), (112, 144), (232, 256))):
        noise = rng.integers(low, high, (side, side, channels), dtype=np.uint8)
        pictures.append(Image.fromarray(np.broadcast_to(noise, (side, side, 3))))
    return PictureList.of(pictures)
