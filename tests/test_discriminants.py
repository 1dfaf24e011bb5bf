"""The fits on class sums, against scikit-learn and against fits from the start."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from simulated import World
from sklearn.covariance import EmpiricalCovariance, ShrunkCovariance
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from finegrain.detector.folds import label_doubts
from finegrain.measures.classification import balanced_metrics, compressed_paths
from finegrain.models.outputs import Outputs
from finegrain.scores import SCORES
from finegrain.scores.base import Fitted, head_logits
from finegrain.scores.discriminant_head import discriminant_head
from finegrain.scores.fit_data import FitData
from finegrain.scores.gaussian import whitening
from finegrain.study.evaluate.prohoc import ProHOC, node_masses


def known_of(world, count=20, **options):
    features, lineages, groups = world.draw(world.known, count, **options)
    labels = torch.tensor(list(map(world.known.index, lineages)))
    return FitData.of(torch.tensor(features).double(), labels, world.known, groups=torch.tensor(groups))


def values(score, known, features):
    score = SCORES.parse(score)
    return Fitted(score, score.fit(known))(Outputs(features=torch.as_tensor(features))).numpy()


@pytest.mark.parametrize("shrinkage", [0.2, None])
def test_few_images_get_the_same_scores_in_their_own_span(shrinkage):
    known = replace(known_of(World(makers=2, models=2, width=90), 8), is_balanced=True)
    small, is_out = known.in_own_span(), torch.arange(len(known.labels)) % 4 == 0
    score = {"name": "angular_discriminant", "shrinkage": shrinkage}
    found = [values(score, data.without(is_out), data.outputs.features[is_out]) for data in (known, small)]
    assert small.outputs.features.shape == (len(known.labels),) * 2 < (len(known.labels), 90)
    assert found[1] == pytest.approx(found[0], rel=1e-7)


@pytest.mark.parametrize("threads", [1, 16])
@pytest.mark.parametrize("count", [5, 50])
def test_whitening_inverts_the_covariance_on_few_cores_and_on_many(monkeypatch, threads, count):
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    covariance = np.cov(np.random.default_rng(0).normal(size=(12, count)))
    whiten = whitening(torch.tensor(covariance), count, 0).numpy()
    assert whiten @ whiten.T == pytest.approx(np.linalg.pinv(covariance, 1e-10), abs=1e-8)


def test_the_relative_discriminant_and_its_head_agree_with_scikit_learn():
    world = World(makers=4, models=3, width=24)
    known, fresh = known_of(world), world.draw(world.means, 5)[0].astype(float)
    scaler, labels = StandardScaler().fit(known.outputs.features), known.labels.numpy()
    train = scaler.transform(known.outputs.features)
    means = np.stack([train[labels == label].mean(axis=0) for label in range(len(world.known))])
    precision = ShrunkCovariance(shrinkage=0.2).fit(train - means[labels]).precision_
    whiten = np.linalg.cholesky(precision)
    span = whiten @ np.linalg.qr(((means[1:] - means[0]) @ whiten).T)[0]
    points = scaler.transform(fresh) @ span
    expected = cdist(points, means @ span, "sqeuclidean").min(axis=1) - EmpiricalCovariance().fit(
        train @ span
    ).mahalanobis(points)
    assert values("relative_discriminant", known, fresh) == pytest.approx(expected, abs=1e-7)

    peer = LinearDiscriminantAnalysis("lsqr", covariance_estimator=ShrunkCovariance(shrinkage=0.2)).fit(train, labels)
    logits = head_logits(torch.tensor(fresh), discriminant_head(known))
    assert logits.softmax(dim=1).numpy() == pytest.approx(peer.predict_proba(scaler.transform(fresh)), abs=1e-7)


def test_features_that_have_learnt_the_examples_do_not_drown_the_frozen_ones():
    rng, labels = np.random.default_rng(0), np.arange(8).repeat(50)
    centres = rng.normal(size=(2, 8, 12)) * 0.7

    def draw(*spreads):
        return [own[labels] + spread * rng.normal(size=(400, 12)) for own, spread in zip(centres, spreads, strict=True)]

    train, fresh = draw(1, 0.1), draw(1, 1)
    known = FitData.of(torch.tensor(np.hstack(train)), torch.tensor(labels), [(str(n),) for n in range(8)])
    known, kept = replace(known, shrinkage=0.01), np.arange(400) % 10 > 0

    def logits(parts):
        rest = replace(known, parts=parts).without(torch.tensor(~kept))
        return head_logits(torch.tensor(np.hstack(fresh)), discriminant_head(rest))

    distances, spreads = [], []
    for learnt, new in zip(train, fresh, strict=True):
        scaler = StandardScaler().fit(learnt[kept])
        points = scaler.transform(learnt[kept])
        means = np.stack([points[labels[kept] == label].mean(axis=0) for label in range(8)])
        peer = ShrunkCovariance(shrinkage=0.01).fit(points - means[labels[kept]])
        distances.append(cdist(scaler.transform(new), means, "mahalanobis", VI=peer.precision_) ** 2)
        spreads.append(peer.mahalanobis(means).sum())
    expected = torch.tensor(distances[0] + distances[1] * spreads[0] / spreads[1]) / -2
    assert logits((12, 12)).softmax(dim=1).numpy() == pytest.approx(expected.softmax(dim=1).numpy(), abs=1e-7)
    apart, together = ((logits(parts).argmax(dim=1).numpy() == labels).mean() for parts in ((12, 12), ()))
    assert apart > together + 0.05


@pytest.mark.parametrize("score", ["relative_discriminant", "mahalanobis", "relative_mahalanobis", "knn"])
def test_leaving_images_out_equals_a_fit_without_them(score):
    known = known_of(World(makers=4, models=3, width=24))
    known.outputs.features.add_(1e4)[:, 0] = 0
    left_out = (known.folds == 3) | (known.labels == 2)
    afresh = FitData.of(known.outputs.features[~left_out], known.labels[~left_out], known.classes)
    queries = known.outputs.features[left_out]
    assert values(score, known.without(left_out), queries) == pytest.approx(values(score, afresh, queries), rel=1e-6)


def test_folds_keep_groups_whole_and_spread_each_class():
    known = known_of(World(), 10, burst=3)
    assert (known.folds.halves.view(-1, 3).diff(dim=1) == 0).all()
    assert all(
        len((known.folds.halves[known.labels == label] % 10).unique()) == 10 for label in range(len(known.classes))
    )


def test_combined_weighs_its_parts_alike_on_fresh_known_images():
    world = World()
    known, fresh = known_of(world, 40), world.draw(world.known, 40)[0]
    parts = [values(name, known, fresh) for name in ("mahalanobis", "knn")]
    found = values({"name": "combined", "of": ["mahalanobis", "knn"]}, known, fresh)
    weights = np.linalg.lstsq(
        np.stack([*((own - own.mean()) / own.std() for own in parts), np.ones(len(fresh))], 1), found
    )[0]
    assert weights == pytest.approx([1, 1, 0], abs=0.35)


def test_swapped_labels_lead_the_doubtful_list():
    known = known_of(World())
    swapped = torch.arange(0, len(known.labels), 20)
    known.labels[swapped] = (known.labels[swapped] + 1) % len(known.classes)
    doubts = label_doubts(known)
    top = doubts["row"][doubts["doubt"].topk(len(known.labels) // 10).indices]
    assert np.isin(swapped, top).mean() > 0.9


def test_prohoc_gives_the_published_masses_and_metrics():
    classes = [("A", "a1"), ("A", "a2"), ("B", "b")]
    masses = node_masses(compressed_paths(classes), [torch.tensor([[0.8, 0.2]]), torch.tensor([[0.5, 0.3, 0.2]])])
    expected = {("A", "a1"): 0.273680, ("A", "a2"): 0.164208, ("A",): 0.362113, ("B", "b"): 0.2}
    assert {node: mass.item() for node, mass in masses.items()} == pytest.approx(expected, abs=1e-6)
    # Three of one node, of which one is right and two are two edges away; and one of another, one edge away.
    truths, answers = [*[classes[0]] * 3, classes[2]], [classes[0], classes[1], classes[1], ()]
    assert balanced_metrics(classes, truths, answers) == pytest.approx((1 / 6, (4 / 3 + 1) / 2))


def test_prohoc_fits_logistic_regression_and_falls_back_on_the_maker():
    world = World(makers=5, models=4, width=32)
    known = known_of(world)
    prohoc, scaled = ProHOC.fit(known), StandardScaler().fit_transform(known.outputs.features)
    peer = LogisticRegression(C=1 / (1e-3 * len(scaled)), tol=1e-7, max_iter=2000).fit(scaled, known.labels)
    found = prohoc.heads[-1](known.outputs.features.float()).softmax(dim=1).detach().numpy()
    assert found == pytest.approx(peer.predict_proba(scaled), abs=0.01)
    between = np.mean([world.means[leaf] for leaf in world.known[:3]], axis=0)
    assert prohoc.answers(torch.tensor(np.stack([between, world.means[world.known[0]]]))) == [
        ("maker01",),
        world.known[0],
    ]
