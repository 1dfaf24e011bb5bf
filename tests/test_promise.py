"""The rate of acceptance and every printed figure, against fresh rows from simulated classes."""

import re

import numpy as np
import pytest
import torch
from simulated import World
from sklearn.metrics import roc_auc_score

from finegrain import Detector
from finegrain.detector.hidden_classes import hide_together
from finegrain.scores import SCORES
from finegrain.scores.fit_data import FitData

SEARCHED_SCORES = ["relative_discriminant", "angular_discriminant", "discriminant", "mahalanobis_pp", "knn"]


class Gaussians:
    def __init__(self, classes, apart=0.5, spreads=1.0, width=384):
        self.rng, self.spreads = np.random.default_rng(0), np.broadcast_to(spreads, classes)
        self.means = apart * self.rng.normal(size=(classes + 20, width))

    def draw(self, counts):
        labels = np.repeat(np.arange(len(self.spreads)), counts)
        noise = self.rng.normal(size=(len(labels), self.means.shape[1]))
        return self.means[labels] + self.spreads[labels, None] * noise, labels

    def unknown(self):
        return np.repeat(self.means[-20:], 20, axis=0) + self.rng.normal(size=(400, self.means.shape[1]))

    def accepted_by_class(self, detector, count):
        features, labels = self.draw(count)
        return np.bincount(labels, detector.predict(features).verdict == "known") / count


@pytest.mark.parametrize("jitter", [0, 0.2])
def test_copies_count_as_one_object(jitter):
    world = Gaussians(30)
    features, labels = world.draw(20)
    copies = features + jitter * world.rng.normal(size=features.shape)
    detector = Detector.fit(np.concatenate([features, copies]), np.tile(labels, 2))
    assert detector.estimate["objects"] == 600
    assert world.accepted_by_class(detector, 100).mean() == pytest.approx(0.95, abs=0.025)


@pytest.mark.parametrize("score", SEARCHED_SCORES)
def test_the_folds_set_a_threshold_that_suits_the_whole_fit(score):
    """With fewer rows than features, a fit changes much when it gains the last fold."""
    world = Gaussians(10, apart=1)
    detector = Detector.fit(*world.draw(30), set={"detector.novel": score})
    assert world.accepted_by_class(detector, 100).mean() > 0.92
    assert (detector.predict(world.unknown()).verdict != "known").mean() > 0.9


@pytest.mark.parametrize("score", SEARCHED_SCORES)
def test_hidden_rows_that_are_like_the_known_ones_are_caught_by_chance_alone(score):
    features, labels = Gaussians(10, apart=1).draw(100)
    known = FitData.of(torch.tensor(features).float(), torch.tensor(labels), [(str(label),) for label in range(10)])
    trial = hide_together(known, SCORES.parse(score), torch.arange(1000) % 2 == 0)
    is_hidden = [False] * len(trial.known) + [True] * len(trial.hidden)
    assert roc_auc_score(is_hidden, torch.cat([trial.known.novel, trial.hidden.novel])) == pytest.approx(0.5, abs=0.05)


def test_different_rows_of_few_features_are_not_taken_for_copies():
    world = Gaussians(3, apart=6, width=2)
    assert Detector.fit(*world.draw(300)).estimate["objects"] > 890


def test_many_tiny_classes_are_accepted_at_the_rate_and_no_more():
    world = Gaussians(500, apart=0.7)
    detector = Detector.fit(*world.draw(4))
    assert world.accepted_by_class(detector, 6).mean() == pytest.approx(0.95, abs=0.02)
    assert (detector.predict(world.unknown()).verdict != "known").mean() > 0.9


def test_a_small_class_among_large_ones_is_accepted_and_named_in_a_warning():
    world = Gaussians(12, apart=1)
    detector = Detector.fit(*world.draw(np.geomspace(3, 1000, 12).round().astype(int)))
    assert world.accepted_by_class(detector, 200).min() >= 0.8
    assert "accepted: '0'." in detector.info.warnings[0]


def test_a_varied_class_is_accepted_too():
    world = Gaussians(30, spreads=np.linspace(1, 2, 30))
    accepted = world.accepted_by_class(Detector.fit(*world.draw(60)), 200)
    assert accepted.mean() == pytest.approx(0.95, abs=0.015)
    assert accepted.min() >= 0.8
    common = Detector.fit(*world.draw(60), set={"detector.by_class": False})
    assert world.accepted_by_class(common, 200).min() < 0.8


def test_the_estimate_foretells_fresh_rows_and_classes():
    world = World(makers=12, apart=0.3, kinship=0.3)
    known = [leaf for number, leaf in enumerate(world.means) if number % 4]
    detector = Detector.fit(*world.draw(known, 40)[:2])
    features, lineages, _ = world.draw(world.means, 60)
    table, is_new = detector.predict(features), np.array([leaf not in known for leaf in lineages])
    found = {
        "accuracy": (table.nearest == np.array(lineages)[:, 1])[~is_new].mean(),
        "accepted": (table.verdict == "known")[~is_new].mean(),
        "caught": (table.verdict != "known")[is_new].mean(),
        "auroc": roc_auc_score(is_new, table.novelty),
    }
    assert 0.6 < found["auroc"] < 0.9
    for name, slack in {"accuracy": 0.03, "accepted": 0.02, "caught": 0.06, "auroc": 0.03}.items():
        low, high = detector.estimate["intervals"][name]
        assert low < detector.estimate[name] < high
        assert detector.estimate[name] == pytest.approx(found[name], abs=slack), name
    assert detector.estimate["branches"][0]["auroc"] > detector.estimate["auroc"]


def test_two_classes_give_no_figure_for_unknowns(tmp_path):
    detector = Detector.fit(*Gaussians(2, width=16, apart=2).draw(40))
    assert (detector.estimate["caught"], detector.estimate["auroc"]) == (None, None)
    assert "too few classes to hide one" in (detector.save(tmp_path / "d") / "card.html").read_text()


@pytest.fixture(scope="module")
def fitted_once():
    world = World(apart=0.4)
    features, lineages, _ = world.draw(world.known, 30)
    return world, features, lineages, Detector.fit(features, lineages)


def test_add_prints_what_fresh_rows_get_or_no_figure(fitted):
    world, _, _, detector = fitted
    new = world.siblings[0]
    few = detector.add(*world.draw([new], 3, burst=8, alike=0.9)[:2]).changes
    assert "24 pictures. With 3 different objects, it is too early" in few
    bigger = detector.add(*world.draw([new], 15, burst=4, alike=0.9)[:2])
    low, high = (int(share) / 100 for share in re.search(r"likely (\d+)% to (\d+)%", bigger.changes).groups())
    assert low <= (bigger.predict(world.draw([new], 500)[0]).answer == new[1]).mean() <= high


def test_a_stored_row_is_relabelled_and_not_added_again(fitted):
    world, features, lineages, detector = fitted
    again = detector.add(features[:5], lineages[:5])
    assert "Nothing has changed" in again.changes
    moved, fresh = detector.add(features[:2], lineages[-2:]), world.draw(world.known, 3)[0]
    expected = Detector.fit(features, [*lineages[-2:], *lineages[2:]]).predict(fresh)
    assert moved.predict(fresh).equals(expected)
    assert "2 relabelled" in moved.changes


def test_one_known_row_marked_irrelevant_is_named_and_does_no_harm(fitted):
    world, features, _, detector = fitted
    junk, fresh = (world.draw(world.orphans[:2], count)[0] for count in (10, 100))
    wrong = detector.add(np.concatenate([junk, features[:1]]), [None] * 21)
    assert (wrong.predict(fresh).verdict == "foreign").mean() > 0.95
    known = world.draw(world.known, 40)[0]
    before, after = ((one.predict(known).verdict == "known").mean() for one in (detector, wrong))
    assert after == pytest.approx(before, abs=0.01)
    assert any("marked irrelevant" in warning for warning in wrong.info.warnings)
