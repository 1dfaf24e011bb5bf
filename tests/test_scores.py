import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from builders import DATA, LEAVES, needs_data, scorer_of
from scipy.stats import spearmanr

from finegrain._util.tensors import load_tensors, save_tensors
from finegrain.models.outputs import Outputs
from finegrain.scores import SCORES
from finegrain.scores.base import Fitted, ModelScore
from finegrain.scores.fit_data import FitData
from finegrain.scores.folds import Folds
from finegrain.scores.hierarchical import mass_off_path, node_numbers
from finegrain.study.images import images_of

pytestmark = pytest.mark.xdist_group("scores")
# `class_names` needs a text tower, and is tested with one.
SAVED = [name for name in SCORES if not issubclass(SCORES[name], ModelScore) and name != "class_names"]
SETTINGS = {"react": {"percentile": 99}, "combined": {"of": ["energy", "knn"]}}


def known_of(features, labels, weight=None, classes=LEAVES):
    features, labels = torch.as_tensor(features, dtype=torch.float64), torch.as_tensor(labels)
    weight = torch.eye(len(classes), features.shape[1]) if weight is None else weight
    head = {"weight": weight.double(), "bias": torch.zeros(len(weight), dtype=torch.float64)}
    outputs = outputs_of(features, head)
    return FitData(
        outputs,
        Folds(labels, len(classes), torch.arange(len(labels))),
        outputs,
        labels,
        classes,
        head,
        unlabelled=outputs.features[:1],
    )


def outputs_of(features, head):
    features = torch.as_tensor(features, dtype=torch.float64)
    return Outputs(features=features, logits=features @ head["weight"].T + head["bias"])


def values(score, known, features):
    score = SCORES.parse(score)
    return score.compute(outputs_of(features, known.head), score.fit(known))


@pytest.fixture(scope="module")
def clusters():
    """Known images near their class's axis, and unknown ones that lie between the axes and off them."""
    generator, labels = torch.Generator().manual_seed(0), torch.arange(400) % 8
    noise = torch.rand(500, 32, generator=generator, dtype=torch.float64)
    known = known_of(
        6 * torch.eye(8, 32)[labels] + 0.3 * noise[:400] * (torch.arange(32) < 16) + 0.03 * noise[:400], labels
    )
    fresh = outputs_of(
        torch.cat([known.train.features[:50] + 0.02 * noise[400:450], 0.6 * noise[450:] ** 4 + 0.1 * noise[400:450]]),
        known.head,
    )
    wobble = torch.randn(100, 3, 8, generator=generator, dtype=torch.float64)
    fresh["members"] = fresh.logits.unsqueeze(1) + wobble * torch.where(torch.arange(100) < 50, 0.1, 1)[:, None, None]
    fresh["subtasks"] = torch.nn.functional.pad(fresh.logits.reshape(100, 2, 4), (0, 1), value=1.0)
    fresh["kernels"] = -torch.cdist(fresh.features, 6 * torch.eye(8, 32, dtype=torch.float64)).square()
    fresh["variance"] = 1 - fresh["kernels"].exp().amax(dim=1, keepdim=True)
    return known, fresh


@pytest.mark.parametrize("name", SAVED)
def test_every_score_keeps_the_contract(name, clusters, tmp_path):
    (known, fresh), score = clusters, SCORES.parse({"name": name} | SETTINGS.get(name, {}))
    untouched = {key: tensor.clone() for key, tensor in fresh.items()}
    state = score.fit(known)
    found = Fitted(score, state)(fresh)
    assert (found.shape, found.dtype, bool(found.isfinite().all())) == ((100,), torch.float64, True)
    assert (found[50:, None] > found[:50]).double().mean() > 0.9, "higher must mean more unusual"
    assert all(torch.equal(fresh[key], untouched[key]) for key in fresh)
    singly = torch.cat([Fitted(score, state)(fresh.rows([row])) for row in reversed(range(100))])
    assert torch.allclose(singly.flip(0), found)
    save_tensors(tmp_path / "state", state)
    assert torch.allclose(Fitted(SCORES.parse(score.dump()), load_tensors(tmp_path / "state")[0])(fresh), found)
    order = torch.randperm(400, generator=torch.Generator().manual_seed(1))
    shuffled = replace(known, outputs=known.outputs.rows(order), folds=replace(known.folds, labels=known.labels[order]))
    assert torch.allclose(Fitted(score, score.fit(shuffled))(fresh), found, rtol=1e-6, atol=1e-8)


DEGENERATE = {
    "half always zero": lambda x, y: x * (torch.arange(32) < 16),
    "half constant": lambda x, y: torch.where(torch.arange(32) < 16, x, 3.0),
    "one all but dead": lambda x, y: torch.cat(
        [x[:, :-1], torch.where(torch.arange(240) == 239, 1, 1e-6 * x[:, -1])[:, None]], 1
    ),
    "copied channels": lambda x, y: x[:, :8].repeat(1, 4),
    "no spread in a class": lambda x, y: x[y],
    "a blank image": lambda x, y: x * (torch.arange(240) % 120 != 119)[:, None],
    "all the same": lambda x, y: torch.ones_like(x),
    "all zero": lambda x, y: torch.zeros_like(x),
}


@pytest.mark.parametrize("kind", DEGENERATE)
@pytest.mark.parametrize("name", [name for name in SAVED if set(SCORES.parse(name).reads) & {"features", "logits"}])
def test_degenerate_features_give_finite_scores_of_one_size(name, kind):
    labels = torch.arange(240) % 8
    noise = torch.rand(240, 32, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    features = DEGENERATE[kind](noise + 2 * torch.eye(8, 32)[labels], labels)
    found = values(name, known_of(features[:160], labels[:160]), features[160:])
    assert found.isfinite().all()
    if kind == "one all but dead":
        assert found[-1].abs() < 100 * found[:-1].abs().max()


@pytest.mark.parametrize(
    ("score", "expected"),
    [
        ("msp", math.log(1 / 0.451863 - 1)),
        ("max_logit", -1),
        ("energy", -1.794377),
        ("entropy", 1.068445),
        ("gen", 2.571528),
        ("react", -1.598612),
        ({"name": "ash", "percentile": 50}, -1.861995),
        ({"name": "ash", "percentile": 50, "variant": "s"}, -3.952854),
        ({"name": "scale", "percentile": 50}, -4.056098),
        ("fdbd", -0.273847),
    ],
)
def test_scores_match_the_worked_example(score, expected):
    weight = torch.tensor([[1.0, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 1]])
    known = known_of([[0.5] * 4, [-0.5] * 4], [0, 1], weight)
    assert values(score, known, [[1, 0.5, 0.25, 0.25]]).item() == pytest.approx(expected, abs=1e-5)


def test_mahalanobis_matches_the_worked_example():
    known = known_of([[-3], [-1], [1], [3]], [0, 0, 1, 1])
    assert [values(name, known, [[4]]).item() for name in ("mahalanobis", "relative_mahalanobis")] == pytest.approx(
        [4, 0.8]
    )


@pytest.mark.parametrize("least", [1e-3, 1e-9, 1e-15, 0])
def test_whitening_drops_only_the_directions_that_rounding_alone_fills(least):
    from finegrain.scores.gaussian import whitening

    turn = np.linalg.qr(np.random.default_rng(0).standard_normal((6, 6)))[0]
    covariance = turn * [5, 3, 2, 1, 0.5, least] @ turn.T
    found = whitening(torch.tensor(covariance), 0, 0).numpy()
    assert found @ found.T == pytest.approx(np.linalg.pinv(covariance, 1e-12), rel=1e-5)


def test_default_shrinkage_and_discriminant_agree_with_scikit_learn(clusters):
    from sklearn.covariance import OAS, ShrunkCovariance
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
    from sklearn.preprocessing import StandardScaler, normalize

    (known, fresh), labels = clusters, clusters[0].train_labels.numpy()
    for name, embed in (("mahalanobis", np.asarray), ("mahalanobis_pp", normalize)):
        train, queries = embed(known.train.features.numpy()), embed(fresh.features.numpy())
        means = np.stack([train[labels == label].mean(0) for label in range(8)])
        covariance = OAS(assume_centered=True).fit(train - means[labels])
        expected = np.min([covariance.mahalanobis(queries - mean) for mean in means], axis=0)
        assert values(name, known, fresh.features).numpy() == pytest.approx(expected)

    scaler = StandardScaler().fit(known.train.features)
    lda = LinearDiscriminantAnalysis(solver="lsqr", covariance_estimator=ShrunkCovariance(shrinkage=0.2))
    lda.fit(scaler.transform(known.train.features), labels)
    precision, directions = np.linalg.inv(lda.covariance_), (lda.means_[1:] - lda.means_[0]).T
    within_span = (
        precision @ directions @ np.linalg.inv(directions.T @ precision @ directions) @ directions.T @ precision
    )
    offsets = scaler.transform(fresh.features)[:, None] - lda.means_
    expected = np.einsum("nci,ij,ncj->nc", offsets, within_span, offsets).min(axis=1)
    assert values("discriminant", known, fresh.features).numpy() == pytest.approx(expected)


@pytest.mark.parametrize("name", ["mahalanobis", "mahalanobis_pp", "relative_mahalanobis", "discriminant", "knn"])
def test_distances_rank_alike_at_any_scale_with_fewer_images_than_features(name):
    features = torch.randn(350, 512, generator=torch.Generator().manual_seed(0))
    found = [
        values(name, known_of(scale * features[:300].double(), torch.arange(300) % 8), scale * features[250:].double())
        for scale in (1e-3, 1e3)
    ]
    assert torch.equal(found[0].argsort(), found[1].argsort())
    assert name == "relative_mahalanobis" or found[0].min() >= 0


@pytest.mark.parametrize("name", ["msp", "entropy", "gen", "path_probability"])
def test_a_softmax_that_rounds_to_one_still_ranks(name):
    features = torch.eye(1, 8) * torch.tensor([[40.0], [60], [80], [100]])
    assert (values(name, known_of(torch.eye(8), range(8)), features).diff() < 0).all()


def test_temperature_recovers_the_one_that_made_the_labels():
    generator = torch.Generator().manual_seed(0)
    logits = 6 * torch.randn(20_000, 8, generator=generator)
    labels = torch.multinomial((logits / 3).softmax(1), 1, generator=generator)[:, 0]
    known = known_of(logits, labels).with_folds(labels=labels.roll(1))
    assert SCORES.parse("temperature").fit(known)["temperature"].item() == pytest.approx(3, rel=0.03)


def test_path_probabilities_sum_the_leaves_below_each_node():
    probabilities = torch.tensor([[0.36, 0.35, 0.1, 0.09, 0.04, 0.03, 0.02, 0.01]], dtype=torch.float64)
    assert (1 - mass_off_path(probabilities.log(), node_numbers(LEAVES)))[0].tolist() == pytest.approx(
        [0.9, 0.71, 0.36]
    )
    from scipy.stats import entropy

    forks = [entropy(choice) for choice in ([0.9, 0.09, 0.01], [0.71, 0.19], [0.36, 0.35])]
    expected = {
        "mean": 1 - 1.97 / 3,
        "leaf": 0.64,
        "mean_entropy": np.mean(forks),
        "max_entropy": max(forks),
        "min_entropy": min(forks),
    }
    for statistic, value in expected.items():
        score = {"name": "path_probability", "statistic": statistic}
        assert values(score, known_of(torch.eye(8), range(8)), probabilities.log()).item() == pytest.approx(value)


@pytest.fixture(scope="module", params=["silhouettes", pytest.param("photographs", marks=needs_data)])
def scorer(request, trained, tmp_path_factory):
    """A trained network's outputs: on generated shapes, and on the aircraft sample."""
    import finegrain

    if request.param == "silhouettes":
        return scorer_of(trained)
    small = ["model={backbone: resnet_mini, pretrained: false, image_size: [32, 48]}", "train.epochs=3"]
    run = finegrain.train("aircraft-sample/baseline", tmp_path_factory.mktemp("real"), data=DATA, set=small)
    return scorer_of(run)


def peer(name, known):
    from pytorch_ood import detector as peers

    head = torch.nn.Linear(*known.head["weight"].shape[::-1]).requires_grad_(False)
    head.load_state_dict({key: tensor.float() for key, tensor in known.head.items()})
    features, labels = known.train.features.float(), known.train_labels

    def on_maps(detector):
        return lambda outputs: detector.predict_feature_maps(outputs.features.float()[..., None, None])

    def on_features(detector, *fitting):
        detector.fit_features(features, *fitting)
        return lambda outputs: detector.predict_features(outputs.features.float())

    def flat_head(maps):
        return head(maps.flatten(1))

    on_logits = {
        "msp": peers.MaxSoftmax,
        "max_logit": peers.MaxLogit,
        "energy": peers.EnergyBased,
        "entropy": peers.Entropy,
        "gen": peers.GEN,
    }
    if name in on_logits:
        return lambda outputs: on_logits[name](None).predict_logits(outputs.logits.double())
    return {
        "mahalanobis": lambda: on_features(peers.Mahalanobis(None), labels),
        "relative_mahalanobis": lambda: on_features(peers.RMD(None), labels),
        "knn": lambda: on_features(peers.KNN(None, k=5), labels),
        "vim": lambda: on_features(peers.ViM(None, 32, head.weight, head.bias), labels),
        "nnguide": lambda: on_features(peers.NNGuide(torch.nn.Identity(), head, k=5), labels),
        "fdbd": lambda: on_features(peers.fDBD(None, head)),
        "react": lambda: on_maps(peers.ReAct(None, flat_head, threshold=features.quantile(0.9).item())),
        "ash": lambda: on_maps(peers.ASH(None, flat_head, "ash-b", 0.9)),
        "scale": lambda: on_maps(peers.SCALE(None, flat_head, 0.85)),
    }[name]()


PEER_SETTINGS = {
    **{name: {} for name in ("msp", "max_logit", "energy", "entropy", "gen", "fdbd", "react", "ash", "scale")},
    **{name: {"shrinkage": 0} for name in ("mahalanobis", "relative_mahalanobis")},
    **{name: {"k": 5} for name in ("knn", "nnguide")},
    "vim": {"dimensions": 32},
}


@pytest.mark.parametrize("name", PEER_SETTINGS)
def test_scores_rank_as_pytorch_ood_does(name, scorer):
    rows = scorer.split.manifest.set != "train"
    ours = scorer.values(scorer.fit(SCORES.parse({"name": name} | PEER_SETTINGS[name])), rows)
    assert spearmanr(ours, peer(name, scorer.known)(scorer.outputs(rows)).detach()).statistic > 0.999


def test_odin_ranks_as_pytorch_ood_does(scorer):
    from pytorch_ood.detector import ODIN

    from finegrain.models.features import pixel_inputs

    rows, network = scorer.split.manifest.set == "L3", scorer.model[0]()
    images = torch.cat(
        list(
            pixel_inputs(images_of(scorer.split.manifest[rows], scorer.split.sources), scorer.model[1]).batches(
                network.device
            )
        )
    )

    class Normalised(torch.nn.Module):
        def forward(self, inputs):
            return network.head(network.backbone.net(inputs)).double()

    normalise = network.backbone.normalise
    theirs = (
        ODIN(Normalised(), eps=0.02, norm_std=normalise.std.flatten().tolist())
        .predict(normalise(images))
        .detach()
        .cpu()
    )
    ours, unmoved = (scorer.values(scorer.fit(SCORES.parse({"name": "odin", "epsilon": e})), rows) for e in (0.02, 0))
    assert spearmanr(ours, theirs).statistic > 0.999 > spearmanr(unmoved, theirs).statistic
