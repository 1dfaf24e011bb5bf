import shutil
from functools import partial

import pandas as pd
import pytest
import torch
from builders import faults_of, network_of, random_batch
from torch import nn

import finegrain
from finegrain.methods import METHODS
from finegrain.models.network import Network
from finegrain.scores import SCORES
from finegrain.scores.curvature import linearised
from finegrain.scores.curvature.lanczos import preconditioned_basis, sketched_basis
from finegrain.scores.curvature.linearised import Linearised
from finegrain.scores.curvature.sketches import apply_sketch, draw_sketch
from finegrain.scores.fit_data import FitData


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def sketcher(kind, length, size, seed=0):
    return partial(
        apply_sketch, sketch=draw_sketch(kind, length, size, torch.Generator().manual_seed(seed)) if kind else {}
    )


def residual(rows, basis, sketch):
    return rows.square().sum(1) - (sketch(rows) @ basis.T).square().sum(1)


@pytest.mark.parametrize("kind", [None, "srft", "sparse"])
def test_the_score_matches_the_worked_example(kind):
    sketch, ggn = sketcher(kind, 4, 4), torch.tensor([4.0, 1, 0, 0])
    basis = sketched_basis(lambda vector: ggn * vector, torch.randn(4), sketch, torch.empty(4, 4), 3)
    assert len(basis) == 2
    assert residual(torch.tensor([[1.0, 2, 3, 4]]), basis, sketch).item() == pytest.approx(25, abs=1e-3)


@pytest.mark.parametrize("kind", ["srft", "sparse", "dense"])
def test_a_sketch_keeps_lengths_on_average(kind):
    rows = torch.stack([torch.ones(1001), torch.randn(1001), torch.eye(1001)[7]])
    ratios = torch.stack(
        [sketcher(kind, 1001, 200, seed)(rows).square().sum(1) for seed in range(100)]
    ) / rows.square().sum(1)
    assert ratios.mean(0).tolist() == pytest.approx([1, 1, 1], abs=0.04)


@pytest.fixture(scope="module")
def synthetic():
    """The authors' experiment: unit vectors that lie half within the span of a matrix of rank 10."""
    generator = torch.Generator().manual_seed(0)
    span = torch.linalg.qr(torch.randn(20_000, 10, generator=generator)).Q.T
    inside, outside = torch.randn(100, 10, generator=generator) @ span, torch.randn(100, 20_000, generator=generator)
    parts = inside, outside - outside @ span.T @ span
    queries = sum(nn.functional.normalize(part) for part in parts) / 2**0.5

    def error(kind, size, rank=20, exact_steps=0):
        def product(vector):
            return (torch.linspace(1, 2, 10) * (span @ vector)) @ span

        errors = []
        for seed in range(5):
            sketch, stored, starts = sketcher(kind, 20_000, size, seed), torch.empty(rank, size), torch.randn(2, 20_000)
            if exact_steps:
                basis = preconditioned_basis(product, starts, sketch, stored, exact_steps)
            else:
                basis = sketched_basis(product, starts[0], sketch, stored, min(10, rank))
            assert torch.allclose(basis @ basis.T, torch.eye(len(basis)), atol=1e-3)
            errors.append((residual(queries, basis, sketch) - 0.5).abs().mean())
        return torch.stack(errors).mean().item()

    return error


@pytest.mark.parametrize("kind", ["srft", "sparse"])
def test_the_synthetic_error_falls_with_the_sketch_size_and_the_rank(synthetic, kind):
    assert [synthetic(kind, size) for size in (200, 1000, 5000)] == pytest.approx([0.065, 0.03, 0.01], rel=0.4)
    assert synthetic(kind, 5000, 3) > synthetic(kind, 5000, 7) > synthetic(kind, 5000, 20)
    assert synthetic(None, 20_000) < 1e-4
    assert synthetic(kind, 5000, 24, exact_steps=4) < 0.03


class Tiny(Network):
    num_classes = 3

    def __init__(self):
        super().__init__()
        self.body, self.head = nn.Linear(4, 5), nn.Linear(5, 3)

    def forward(self, images):
        return {"logits": self.head(3 * self.body(images).tanh())}


def jacobians(network, images, names=None):
    parameters = [p.requires_grad_() for name, p in network.named_parameters() if names is None or name in names]
    rows = (torch.autograd.grad(logit, parameters, retain_graph=True) for logit in network(images).logits.flatten())
    return torch.stack([torch.cat([g.flatten() for g in row]) for row in rows]).view(
        len(images), network.num_classes, -1
    )


def hessians(network, images):
    p = network(images).logits.softmax(1).detach()
    return (
        torch.eye(p.shape[1]).expand(len(p), -1, -1)
        if network.is_multi_label
        else p.diag_embed() - p[:, :, None] * p[:, None]
    )


@pytest.mark.parametrize("multi_label", [False, True])
@pytest.mark.parametrize("floats", [50, 10**6])
def test_scores_equal_a_dense_computation(multi_label, floats, monkeypatch, request):
    # In float32, Lanczos without reorthogonalisation would not end at the matrix's rank.
    torch.set_default_dtype(torch.float64)
    request.addfinalizer(lambda: torch.set_default_dtype(torch.float32))
    monkeypatch.setattr(linearised, "_FLOATS_AT_ONCE", floats)
    network, train, queries = Tiny(), torch.randn(3, 4), torch.randn(6, 4)
    network.is_multi_label = multi_label
    rows, asked = jacobians(network, train), jacobians(network, queries)
    ggn = torch.einsum("nop,noq,nqr->pr", rows, hessians(network, train), rows)

    def score(name, **settings):
        chosen = SCORES.parse({"name": name, "parameters": "all"} | settings)
        state = chosen.fit(FitData(*[None] * 6, model=lambda count: (network, train.split(2))))
        return chosen.probe(network, queries, state)["uncertainty"]

    top = torch.linalg.eigh(ggn).eigenvectors[:, -(9 if multi_label else 6) :]
    expected = asked.square().sum((1, 2)) - (asked @ top).square().sum((1, 2))
    assert torch.allclose(score("local_ensemble", rank=12), expected, rtol=1e-2)
    assert torch.allclose(
        score("slu", rank=10 if multi_label else 7, sketch_size=43, sketch="sparse"), expected, rtol=2e-2
    )
    assert torch.allclose(score("diagonal_laplace"), (asked.square() / (ggn.diag() + 50 / 3)).sum((1, 2)), rtol=1e-4)


def test_diagonal_laplace_matches_the_worked_example():
    state = {"deviations": (torch.tensor([4.0, 1, 0, 0]) + 1).rsqrt()}
    assert SCORES.parse("diagonal_laplace").uncertainty(torch.tensor([[1.0, 2, 3, 4]]), state).item() == pytest.approx(
        27.2
    )


@pytest.mark.parametrize(
    ("method", "backbone", "part"),
    [
        ("baseline", "vit_4m", "blocks.7.attn"),
        ("baseline", "van_tiny", "stage3.0"),
        ("mc_dropout", "resnet_mini", "head"),
        ("ensemble", "resnet_mini", "layer2"),
    ],
)
def test_derivatives_go_through_attention_and_every_kind_of_network(method, backbone, part):
    network, images = network_of(METHODS.parse(method), backbone=backbone).eval(), random_batch(2).images
    model = Linearised(network, part)
    rows, vector = jacobians(network, images, model.point), torch.randn(model.size)
    expected = torch.einsum("nop,noq,nq->p", rows, hessians(network, images), rows @ vector)
    assert (model.ggn_product([model.shortcut(images)], vector) - expected).norm() < 1e-3 * expected.norm()
    assert (
        torch.cat([block.clone() for _, block in model.gradients(model.shortcut(images))]) - rows
    ).norm() < 1e-3 * rows.norm()


def test_a_run_gains_the_scores_reports_their_memory_and_deploys_them(trained, tmp_path):
    run = shutil.copytree(trained.folder, tmp_path / "run")
    refused = {
        "{name: slu, rank: 50, sketch_size: 50}": "no larger than the rank",
        "{name: slu, parameters: layer9}": "no part",
    }
    for scores, message in (refused | {"{name: local_ensemble, memory: 1p}": "2p or more"}).items():
        assert message in faults_of(finegrain.evaluate, run, scores)
    scores = finegrain.evaluate(run, "slu,local_ensemble,diagonal_laplace").scores
    finegrain.report(run, tmp_path / "report")
    table = pd.read_csv(tmp_path / "report/tables/memory.csv")
    assert (set(table.part), set(table.covered)) == ({"head"}, {13 * 129})
    assert (table.memory / table.covered).tolist() == pytest.approx([3, 3, 1], abs=0.01)
    assert (tmp_path / "report/figures/memory.svg").is_file()
    (tmp_path / "a.bmp").write_bytes(trained.split.hierarchy.source.read(scores.id[0]))
    verdict = finegrain.predict(finegrain.export(run, tmp_path / "detector", novel="slu"), tmp_path / "a.bmp")
    assert verdict.slu[0] == pytest.approx(scores.slu[0], rel=1e-3)
