import numpy as np
import pytest
import torch
from builders import OUTLIERS, faults_of, network_of, random_batch, scorer_of, tiny_recipe
from torch import nn

import finegrain
from finegrain.methods import METHODS
from finegrain.models.heads.duq import Duq, KernelHead
from finegrain.models.heads.sngp import GaussianProcessHead, Sngp, random_directions
from finegrain.models.heads.spectral import OperatorNorm, SpectralBound
from finegrain.models.outputs import Outputs
from finegrain.scores import SCORES
from finegrain.study.run.reopen import stored_recipe


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def dense_norm(layer, shape):
    jacobian = torch.autograd.functional.jacobian(layer, torch.zeros(1, *shape), vectorize=True)
    return torch.linalg.matrix_norm(jacobian.reshape(-1, np.prod(shape)), 2).item()


def test_the_norm_is_that_of_the_convolution_operator():
    ones = nn.Conv2d(1, 1, 3, padding=1, bias=False)
    nn.init.ones_(ones.weight)
    assert OperatorNorm((1, 8, 8))(ones, 100).item() == pytest.approx(8.290859, abs=1e-4)
    for layer, shape in ((nn.Conv2d(4, 6, 3, 2, 1, groups=2), (4, 7, 6)), (nn.Linear(5, 7), (5,))):
        assert OperatorNorm(shape)(layer, 500).item() == pytest.approx(dense_norm(layer, shape), rel=1e-3)


def test_the_bound_shrinks_only_the_layers_above_it():
    net = nn.Sequential(nn.Conv2d(3, 4, 3, padding=1), nn.Conv2d(4, 4, 1), nn.Conv2d(4, 4, 1))
    net[0].weight.data *= 50
    net[2].weight.data *= 0
    small = net[1].weight.clone()
    SpectralBound(net, (6, 6), 2.0).enforce(is_first=True)
    assert dense_norm(net[0], (3, 6, 6)) == pytest.approx(2, rel=0.03)
    assert torch.equal(net[1].weight, small)
    assert not net[2].weight.any()


def test_variance_and_mean_field_match_the_worked_example():
    head = GaussianProcessHead(1, 2, Sngp(random_features=1, mean_field_factor=20)).eval()
    head.phases.zero_()
    head.output.weight.data = torch.tensor([[2.0], [0.0]])
    head.fit_precision(torch.zeros(3, 1))
    outputs = head(torch.zeros(1, 1))
    assert (outputs["variance"].item(), outputs["logits"][0, 0].item()) == pytest.approx((0.25, 0.816497))
    assert SCORES.parse("dempster_shafer").compute(
        Outputs(logits=torch.tensor([[2.0, 0]])), {}
    ).item() == pytest.approx(2 / (3 + np.exp(2)))


@pytest.mark.parametrize("discount", [None, 0.9])
def test_the_per_class_precision_weighs_images_by_their_doubt(discount):
    head = GaussianProcessHead(
        3, 4, Sngp(random_features=8, length_scale=1, precision="per_class", ridge=0.5, discount=discount)
    )
    features, queries = torch.randn(30, 3), torch.randn(5, 3)
    head.eval().fit_precision(features)
    waves, asked = head.random_features(features), head.random_features(queries)
    for label, p in enumerate(head.output(waves).softmax(1).T):
        precision = sum(own * (1 - own) * torch.outer(wave, wave) for own, wave in zip(p, waves, strict=True))
        precision = 0.5 * torch.eye(8) + precision * (0.1 / 30 if discount else 1)
        assert torch.allclose(
            head(queries)["variance"][:, label], 0.5 * (asked @ precision.inverse() @ asked.T).diag(), rtol=1e-3
        )


@pytest.mark.parametrize("orthogonal", [True, False])
def test_the_variance_approaches_an_exact_gaussian_process(orthogonal):
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    features, queries = torch.randn(40, 4), 2 * torch.randn(200, 4)
    exact = GaussianProcessRegressor(kernels.RBF(1.5), alpha=0.1, optimizer=None).fit(features, np.zeros(40))
    expected, errors = exact.predict(queries, return_std=True)[1] ** 2, []
    for count in (32, 256, 2048):
        settings = Sngp(random_features=count, length_scale=1.5, scale_features=True, ridge=0.1, orthogonal=orthogonal)
        head = GaussianProcessHead(4, 2, settings).eval()
        head.fit_precision(features)
        errors.append(np.abs(head(queries)["variance"][:, 0].numpy() - expected).mean())
    assert errors[0] > errors[1] > errors[2]
    assert errors[2] < 0.03
    block = random_directions(4, 4, orthogonal)
    assert torch.allclose((block.T @ block).triu(1), torch.zeros(4, 4), atol=1e-5) == orthogonal


def test_on_two_moons_doubt_rises_far_from_the_data_where_a_plain_network_stays_sure():
    from sklearn.datasets import make_moons

    points, labels = map(torch.tensor, make_moons(300, noise=0.1, random_state=0))
    points, angles = points.float(), torch.linspace(0, 6.28, 40)
    far = 6 * torch.stack([angles.cos(), angles.sin()], dim=1)

    def fit(head, logits_of):
        lift, blocks = nn.Linear(2, 32).requires_grad_(False), nn.ModuleList(nn.Linear(32, 32) for _ in range(3))
        norms = [OperatorNorm((32,)) for _ in blocks]

        def features(inputs):
            hidden = lift(inputs)
            for block in blocks:
                hidden = hidden + block(hidden).relu()
            return hidden

        optimizer = torch.optim.Adam([*blocks.parameters(), *head.parameters()], 1e-2)
        for _ in range(150):
            optimizer.zero_grad()
            nn.functional.cross_entropy(logits_of(head(features(points))), labels).backward()
            optimizer.step()
            for block, norm in zip(blocks, norms, strict=True) if isinstance(head, GaussianProcessHead) else ():
                block.weight.data *= (0.9 / norm(block)).clamp_max(1)
        return features

    plain, head = (
        nn.Linear(32, 2),
        GaussianProcessHead(32, 2, Sngp(length_scale=3, random_features=512, mean_field_factor=20)),
    )
    assert plain(fit(plain, lambda logits: logits)(far)).softmax(1).amax(1).median() > 0.99
    features = fit(head, lambda outputs: outputs["logits"])
    head.eval().fit_precision(features(points).detach())
    near, away = head(features(points)), head(features(far))
    assert (near["logits"].argmax(1) == labels).float().mean() > 0.97
    assert away["variance"].min() > 10 * near["variance"].quantile(0.95)
    assert away["logits"].softmax(1).amax(1).median() < 0.6


def test_duq_kernels_and_centroids_match_the_worked_example():
    head = KernelHead(2, 2, Duq(embedding=4, momentum=0.9))
    centroids = head.sums / head.counts
    logs = head.log_kernels(centroids[None] + 0.1)
    assert logs.exp()[0].tolist() == pytest.approx([0.606531] * 2, abs=1e-5)
    assert SCORES.parse("kernel_distance").compute(Outputs(kernels=logs), {}).item() == pytest.approx(0.5, abs=1e-5)
    head.follow(torch.ones(3, 2, 4), torch.tensor([[1.0, 0]] * 3))
    assert torch.allclose(
        head.sums / head.counts, torch.stack([(11.7 * centroids[0] + 0.3) / 12, centroids[1]]), atol=1e-6
    )


@pytest.mark.parametrize("backbone", ["resnet_mini", "vit_4m"])
def test_duq_loss_is_binary_cross_entropy_with_a_gradient_penalty(backbone):
    network, batch = (
        network_of(METHODS.parse("duq"), head={"name": "duq", "embedding": 8}, backbone=backbone).eval(),
        random_batch(),
    )
    losses = network.known_losses(batch.images, batch.targets)
    normalised = network.backbone.normalise(batch.images).requires_grad_()
    kernels = network.head.log_kernels(network.head.embeddings(network.backbone.net(normalised))).exp()
    lengths = torch.autograd.grad(kernels.sum(), normalised)[0].flatten(1).norm(dim=1)
    assert losses["known"].item() == pytest.approx(
        nn.functional.binary_cross_entropy(kernels, batch.targets).item(), rel=1e-3
    )
    assert losses["gradient_penalty"].item() == pytest.approx(0.5 * (lengths - 1).square().mean().item(), rel=1e-3)
    assert torch.autograd.grad(losses["gradient_penalty"], network.head.embed.weight)[0].any()


@pytest.mark.parametrize(
    ("method", "model"),
    [
        ("ternary_mixoe", {"head": {"name": "sngp", "spectral_bound": 0.5}}),
        ("oe", {"head": "sngp", "freeze": "all"}),
        ("sngp", {"head": {"preset": "paper", "random_features": 64, "spectral_bound": 0.5}, "backbone": "vit_4m"}),
        ("sngp", {"head": {"gaussian_process": False, "spectral_bound": 0.5}}),
        ("sngp", {"head": {"spectral_bound": None}}),
    ],
)
def test_the_head_combines_with_methods_backbones_and_its_ablations(tmp_path, method, model):
    model = {"backbone": "resnet_mini", "image_size": 16} | model
    run = finegrain.train(
        tiny_recipe(tmp_path, method=method, model=model, outliers=OUTLIERS, train={"epochs": 1}), tmp_path / "run"
    )
    scorer, recipe = scorer_of(run), stored_recipe(run)
    network, head = scorer.model[0](), recipe.model.head
    assert ("gp_variance" in run.scores) == head.gaussian_process
    if head.gaussian_process:
        assert run.scores.gp_variance.min() > 0
        assert run.info["chose_on_val"] == (head.preset == "code")
    if head.spectral_bound == 0.5:
        norms = [norm(layer, 50) for layer, norm in zip(network.spectral.layers, network.spectral.norms, strict=True)]
        assert 0.45 < max(norms) < 0.7  # One power iteration per step lags a little.


def test_a_head_that_a_method_cannot_train_is_refused(tmp_path):
    recipe = tiny_recipe(tmp_path, method="oe", outliers=OUTLIERS)
    assert "oe cannot train a duq head" in faults_of(finegrain.check, recipe, set=["model.head=duq"])
    assert "linear function" in faults_of(finegrain.check, recipe, set=["model.head=sngp", "scores=vim"])


def test_batch_norm_keeps_up_with_the_bound():
    net, images = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4, momentum=1)), torch.rand(8, 3, 6, 6)
    net[0].weight.data *= 100
    net(images)
    before = net.eval()(images)
    SpectralBound(net, (6, 6), 6.0).enforce(is_first=True)
    assert dense_norm(net[0], (3, 6, 6)) < 6.2
    assert torch.allclose(net(images), before, atol=1e-3)
