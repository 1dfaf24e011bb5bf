"""The top eigenspace of a matrix that is known only through its products with vectors."""

from collections.abc import Callable

import torch
from torch import Tensor

Map = Callable[[Tensor], Tensor]
_BREAKDOWN = 1e-5
_COLUMNS_AT_ONCE = 8192


def lanczos(
    product: Map, start: Tensor, sketch: Map, stored: Tensor, reorthogonalise: bool = False
) -> tuple[Tensor, Tensor]:
    """Fill the rows of `stored` with the sketched Lanczos vectors. Returns the tridiagonal's eigenvalues and vectors.

    Three whole vectors are alive at a time. Only an identity sketch allows `reorthogonalise`.
    """
    vector, previous = start / start.norm(), torch.zeros_like(start)
    alphas, betas = [], [0.0]
    for step in range(len(stored)):
        stored[step] = sketch(vector.unsqueeze(0))[0]
        following = product(vector)
        alphas.append(float((following * vector).sum()))
        following.sub_(vector, alpha=alphas[-1]).sub_(previous, alpha=betas[-1])
        for _ in range(2 * reorthogonalise):
            following -= (stored[: step + 1] @ following) @ stored[: step + 1]
        beta = float(following.square().sum().sqrt())
        if beta <= _BREAKDOWN * max(alphas) or step + 1 == len(stored):
            break
        betas.append(beta)
        previous, vector = vector, following.div_(beta)
    diagonal, beside = (torch.tensor(values, dtype=torch.float64) for values in (alphas, betas[1:]))
    return torch.linalg.eigh(diagonal.diag() + beside.diag(1) + beside.diag(-1))


def leading_directions(rows: Tensor, mix: Tensor, keep: int) -> Tensor:
    """The top singular directions of `mix @ rows`, written over the first of `rows` so that no copy is needed."""
    chunks = rows.split(_COLUMNS_AT_ONCE, dim=1)
    gram = torch.zeros_like(mix)
    for chunk in chunks:
        mixed = mix @ chunk.cpu().double()
        gram += mixed @ mixed.T
    powers, directions = (part.flip(-1)[..., :keep] for part in torch.linalg.eigh(gram))
    is_real = powers > _BREAKDOWN**2 * powers[0].clamp_min(1e-300)
    combine = (directions[:, is_real] / powers[is_real].sqrt()).T @ mix
    for chunk in chunks:
        chunk[: len(combine)] = (combine @ chunk.cpu().double()).to(chunk)
    return rows[: len(combine)]


def sketched_basis(
    product: Map, start: Tensor, sketch: Map, stored: Tensor, keep: int, reorthogonalise: bool = False
) -> Tensor:
    """Orthonormal rows that span the sketch of the top eigenspace.

    Weighting by the eigenvalues demotes the random start and the copies that Lanczos makes of converged vectors.
    """
    values, vectors = lanczos(product, start, sketch, stored, reorthogonalise)
    return leading_directions(stored[: len(values)], (vectors * values).T, keep)


def kept_of(steps: int) -> int:
    """The last Ritz vectors are the least accurate."""
    return max(1, 9 * steps // 10)


def preconditioned_basis(product: Map, starts: Tensor, sketch: Map, stored: Tensor, exact_steps: int) -> Tensor:
    """Find the largest directions exactly, then sketch the rest of the spectrum without them."""
    whole = starts.new_empty(exact_steps, starts.shape[1])
    top = sketched_basis(product, starts[0], lambda rows: rows, whole, kept_of(exact_steps), reorthogonalise=True)

    def without_top(vector: Tensor) -> Tensor:
        return vector - (top @ vector) @ top

    stored[: len(top)] = torch.cat([sketch(row) for row in top.split(1)])
    steps = len(stored) - exact_steps
    room = stored[len(top) : len(top) + steps]
    rest = sketched_basis(
        lambda v: without_top(product(without_top(v))), without_top(starts[1]), sketch, room, kept_of(steps)
    )
    count = len(top) + len(rest)
    return leading_directions(stored[:count], torch.eye(count, dtype=torch.float64), count)
