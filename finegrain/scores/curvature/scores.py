"""Scores from how much an image's logits depend on directions in the weights that training left free."""

import math
import re
from abc import abstractmethod
from functools import partial
from typing import Annotated, Any, Self

import torch
from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator
from torch import Tensor

from finegrain._util.errors import InputError
from finegrain._util.progress import progress
from finegrain.models.network import Network
from finegrain.models.outputs import Outputs
from finegrain.scores.base import ModelCapabilities, ModelScore, State
from finegrain.scores.curvature.lanczos import kept_of, preconditioned_basis, sketched_basis
from finegrain.scores.curvature.linearised import Linearised, covered
from finegrain.scores.curvature.sketches import MAX_DENSE, Sketch, apply_sketch, draw_sketch
from finegrain.scores.fit_data import FitData


def _budget(text: str) -> str:
    if not re.fullmatch(r"\d+(\.\d+)?p|\d+", text):
        raise ValueError("write a number of floats, or a multiple of the covered parameters such as 3p.")
    return text


Budget = Annotated[str, BeforeValidator(str), AfterValidator(_budget)]


def floats_in(budget: str, parameters: int) -> int:
    return int(float(budget[:-1]) * parameters) if budget.endswith("p") else int(budget)


class _Curvature(ModelScore):
    parameters: str = "head"
    """`all`, `head`, or a module's name such as `layer4`."""
    images: PositiveInt = 1000
    """How many training images the curvature is summed over."""

    relative: bool | None = None
    """Whether to divide by the Jacobian's own squared length. By default for the head, where that is the features'."""

    suits_multi_label = True

    def revision(self) -> str | None:
        return "2" if self.relative is None and self.parameters == "head" else None

    def refusal(self, capabilities: ModelCapabilities) -> str | None:
        if reason := super().refusal(capabilities):
            return reason
        try:
            sizes = capabilities.parameters()
            return self.size_fault(sum(sizes[name] for name in covered(sizes, self.parameters)))
        except InputError as error:
            return str(error)

    def size_fault(self, parameters: int) -> str | None:
        return None

    @abstractmethod
    def fit_curvature(self, model: Linearised, batches: list[Tensor]) -> State: ...

    @abstractmethod
    def uncertainty(self, rows: Tensor, state: State) -> Tensor:
        """One value per row of the Jacobian."""

    def fit(self, known: FitData) -> State:
        assert known.model
        network, images = known.model(self.images)
        model = Linearised(network, self.parameters)
        state = self.fit_curvature(model, [model.shortcut(batch) for batch in images])
        is_relative = self.parameters == "head" if self.relative is None else self.relative
        about = {"covered": torch.tensor(model.size), "is_relative": torch.tensor(is_relative)}
        return {name: tensor.cpu() for name, tensor in state.items()} | about

    def probe(self, network: Network, images: Tensor, state: State) -> Outputs:
        model, (total, lengths) = Linearised(network, self.parameters), torch.zeros(2, len(images), dtype=torch.float64)
        is_relative = bool(state.get("is_relative", False))
        state = {name: tensor.to(images.device) for name, tensor in state.items()}
        for places, block in model.gradients(model.shortcut(images)):
            total[places] += self.uncertainty(block.flatten(0, 1), state).view(len(block), -1).sum(dim=1)
            lengths[places] += _squared_lengths(block.flatten(1)) if is_relative else 0
        return Outputs(uncertainty=total / lengths.clamp_min(1e-30) if is_relative else total)

    def compute(self, outputs: Outputs, state: State) -> Tensor:
        return outputs["uncertainty"]

    def describe(self, state: State) -> dict[str, Any]:
        return {"part": self.parameters, "covered": int(state["covered"]), "memory": int(state["memory"])}


class LocalEnsemble(_Curvature):
    """The part of the Jacobian outside the GGN's top eigenspace. Madras et al., 2020, arXiv:1910.09573."""

    name: str = "local_ensemble"
    memory: Budget = "3p"
    rank: Annotated[int, Field(ge=2)] | None = None

    def shape(self, parameters: int) -> tuple[int, int]:
        """The number of Lanczos steps, and the length that each vector is stored at."""
        return self.rank or floats_in(self.memory, parameters) // parameters, parameters

    def size_fault(self, parameters: int) -> str | None:
        return "an unsketched Lanczos run needs a memory of 2p or more" if self.shape(parameters)[0] < 2 else None

    def basis(self, product: Any, starts: Tensor, stored: Tensor, generator: torch.Generator) -> State:
        return {
            "basis": sketched_basis(
                product, starts[0], lambda rows: rows, stored, kept_of(len(stored)), reorthogonalise=True
            )
        }

    def fit_curvature(self, model: Linearised, batches: list[Tensor]) -> State:
        generator, device = torch.Generator().manual_seed(0), model.network.device
        stored = torch.empty(self.shape(model.size), device=device)
        starts = torch.randn(2, model.size, generator=generator).to(device)
        with progress(f"Fitting {self.name}", len(stored)) as advance:

            def product(vector: Tensor) -> Tensor:
                advance(1)
                return model.ggn_product(batches, vector)

            return self.basis(product, starts, stored, generator) | {"memory": torch.tensor(stored.numel())}

    def uncertainty(self, rows: Tensor, state: State) -> Tensor:
        # The first term is exact. Sketch noise may push the difference below zero, and clamping it would tie images.
        inside = apply_sketch(rows, state) @ state["basis"].T
        return _squared_lengths(rows) - inside.cpu().double().square().sum(dim=1)


def _squared_lengths(rows: Tensor) -> Tensor:
    """Summed in pieces, as one float32 sum over millions of numbers drifts."""
    return (
        torch.stack([torch.linalg.vector_norm(piece, dim=1) for piece in rows.split(4096, dim=1)])
        .cpu()
        .double()
        .square()
        .sum(dim=0)
    )


class SketchedLanczos(LocalEnsemble):
    """A local ensemble whose vectors are stored as sketches. Miani, Beretta and Hauberg, 2024, arXiv:2409.15008."""

    name: str = "slu"
    sketch: Sketch = "srft"
    sketch_size: PositiveInt | None = None
    precondition: NonNegativeInt = 0
    """How many of the steps are taken first, unsketched."""

    @model_validator(mode="after")
    def _sketch_exceeds_rank(self) -> Self:
        if self.rank and self.sketch_size and self.sketch_size <= self.rank:
            raise ValueError("a sketch no larger than the rank keeps nothing apart. Raise sketch_size well above it.")
        return self

    def shape(self, parameters: int) -> tuple[int, int]:
        floats = floats_in(self.memory, parameters)
        # The sketch's own error grows with rank / size, so by default the size is at least 50 times the rank.
        rank = self.rank or (floats // self.sketch_size if self.sketch_size else min(100, math.isqrt(floats // 50)))
        rank = rank if self.sketch_size else max(2, rank)
        return rank, self.sketch_size or min(parameters, floats // rank)

    def size_fault(self, parameters: int) -> str | None:
        rank, size = self.shape(parameters)
        if not 2 <= rank < size <= parameters:
            return f"it needs 2 ≤ rank < sketch size ≤ parameters, and these are {rank}, {size:,} and {parameters:,}"
        if self.precondition >= rank:
            return f"`precondition` must be below the rank, which is {rank}"
        if self.sketch == "dense" and size * parameters > MAX_DENSE:
            return f"a dense sketch would have {size * parameters:,} entries, so use srft or sparse"
        return None

    def basis(self, product: Any, starts: Tensor, stored: Tensor, generator: torch.Generator) -> State:
        sketch = draw_sketch(self.sketch, starts.shape[1], stored.shape[1], generator)
        shrink = partial(apply_sketch, sketch=sketch)
        if self.precondition:
            return sketch | {"basis": preconditioned_basis(product, starts, shrink, stored, self.precondition)}
        return sketch | {"basis": sketched_basis(product, starts[0], shrink, stored, kept_of(len(stored)))}


class DiagonalLaplace(_Curvature):
    """The logits' variance under a Laplace approximation with the GGN's exact diagonal."""

    name: str = "diagonal_laplace"
    prior_precision: PositiveFloat | None = None
    """By default 50 over the number of fitting images."""

    def fit_curvature(self, model: Linearised, batches: list[Tensor]) -> State:
        diagonal, count = torch.zeros(model.size, device=model.network.device), sum(map(len, batches))
        with progress(f"Fitting {self.name}", count * model.network.num_classes) as advance:
            for images in batches:
                for _, block in model.gradients(images, weighted=True):
                    diagonal += block.square_().sum(dim=(0, 1))
                    advance(block.shape[0] * block.shape[1])
        return {
            "deviations": (diagonal + (self.prior_precision or 50 / count)).rsqrt(),
            "memory": torch.tensor(model.size),
        }

    def uncertainty(self, rows: Tensor, state: State) -> Tensor:
        return _squared_lengths(rows * state["deviations"])
