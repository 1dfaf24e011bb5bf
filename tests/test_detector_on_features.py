"""`Detector` on simulated features, where the truth is known."""

import numpy as np
import pandas as pd
import pytest
from builders import faults_of
from simulated import World
from sklearn.metrics import adjusted_rand_score

from finegrain import Detector
from finegrain.detector.discovery.drift import drift_p


@pytest.fixture(scope="module")
def fitted_once():
    world = World()
    return world, Detector.fit(*world.draw(world.known, 30)[:2], levels=["maker", "model"])


def accepted(detector, features, **options):
    return (detector.predict(features, **options).verdict == "known").mean()


@pytest.mark.parametrize(("accept", "count", "burst"), [(0.95, 30, 1), (0.85, 30, 1), (0.95, 10, 1), (0.95, 20, 4)])
def test_fresh_known_images_are_accepted_at_the_rate_asked_for(accept, count, burst):
    world = World(seed=count)
    features, lineages, groups = world.draw(world.known, count, burst, alike=0.9 * (burst > 1))
    detector = Detector.fit(features, lineages, accept, groups=groups)
    assert accept - 0.015 <= accepted(detector, world.draw(world.known, 100)[0]) <= accept + 0.035


def test_the_table_has_the_released_columns_first(fitted):
    world, detector = fitted
    table = detector.predict(np.stack([world.means[world.known[0]], np.full(96, 40)]))
    scores = ["relative_discriminant", "relative_discriminant_p", "mahalanobis", "mahalanobis_p"]
    assert list(table)[:13] == [
        "path",
        "verdict",
        "label",
        "answer",
        "lineage",
        *scores,
        "nearest",
        "novelty",
        "p_value",
        "error",
    ]
    assert (table.verdict.tolist(), table.nearest[0]) == (["known", "foreign"], world.known[0][1])
    assert table.novelty.equals(table.relative_discriminant)
    assert detector.predict(world.means[world.known[0]]).novelty.tolist() == pytest.approx(table.novelty[:1].tolist())


def test_ancestors_are_named_at_their_precision_or_not_at_all(fitted):
    world, detector = fitted
    features, lineages, _ = world.draw(world.orphans + world.siblings, 30)
    table = detector.predict(features).assign(truth=[lineage[0] for lineage in lineages]).query("verdict == 'novel'")
    assert (table.label == table.truth)[table.label != ""].mean() >= 0.8
    assert (table.label == table.truth)[table.truth != "maker00"].mean() > 0.5

    flat = World(kinship=0)
    table = (
        Detector.fit(*flat.draw(flat.known, 30)[:2])
        .predict(flat.draw(flat.siblings, 30)[0])
        .query("verdict == 'novel'")
    )
    assert len(table) > 50
    assert set(table.label) == {""}


@pytest.mark.parametrize("alike", [0, 0.5, 0.95])
def test_groups_are_accepted_at_the_rate_however_alike_their_frames(alike):
    world = World(apart=0.35)
    detector = Detector.fit(*world.draw(world.known, 60)[:2])
    (known, _, groups), (unknown, _, others) = (world.draw(own, 30, 3, alike) for own in (world.known, world.siblings))
    table = detector.predict(known, groups=groups)
    assert (len(table), set(table.pictures)) == (len(known) // 3, {3})
    assert (table.verdict == "known").mean() > 0.92
    assert alike or accepted(detector, unknown, groups=others) < accepted(detector, unknown) - 0.1


@pytest.mark.parametrize(
    ("features", "lineages", "message"),
    [
        ([[1, 2], [3]], ["a", "b"], "differ in length"),
        ([[1, 2], [3, np.nan]], ["a", "b"], "row 1"),
        ([[1, 2], [3, 1e60]], ["a", "b"], "not finite"),
        ([["x", "y"]] * 2, ["a", "b"], "N x D numbers"),
        (np.eye(3), ["a", "b"], "2 of them for 3"),
        (np.eye(2), [["a", "b"], ["c"]], "lineages[1]"),
        (np.eye(2), [["a"], [None]], "lineages[1]"),
        (np.eye(2), ["a", "a"], "needs two"),
        (np.eye(2), ["a", "b"], "no threshold"),
    ],
)
def test_bad_arrays_are_named(features, lineages, message):
    assert message in faults_of(Detector.fit, features, lineages)


def test_add_learns_a_class_and_leaves_the_old_detector(fitted, tmp_path):
    world, detector = fitted
    new, junk = world.siblings[0], world.orphans[0]
    old, fresh = world.draw(world.known, 30)[0], world.draw([new], 100)[0]
    before = detector.predict(fresh)
    features = world.draw([new, junk], 10)[0]
    bigger = detector.add(features, [[new[0].upper(), new[1]]] * 10 + [None] * 10)
    assert new in bigger.classes
    assert f"New class {'/'.join(new)}: 10 pictures" in bigger.changes
    assert "The old classes:" in bigger.changes
    loaded = Detector.load(bigger.save(tmp_path / "bigger"))
    pd.testing.assert_frame_equal(loaded.predict(fresh), bigger.predict(fresh))
    assert (loaded.predict(fresh).label == new[1]).mean() > 0.8
    assert (loaded.predict(world.draw([junk], 50)[0]).verdict == "foreign").mean() > 0.8
    assert accepted(loaded, old) > accepted(detector, old) - 0.02
    assert detector.predict(fresh).equals(before)
    assert len(loaded.add(world.draw([junk], 10)[0], [junk] * 10).classes) == len(detector.classes) + 2
    assert "holds another detector" in faults_of(detector.save, tmp_path / "bigger")
    assert "takes 96" in faults_of(detector.add, np.ones((1, 5)), [new])


def test_discover_finds_the_new_classes_and_no_clear_one_among_known_ones(fitted):
    world, detector = fitted
    known, (unknown, lineages, _) = (
        world.draw(world.known, 20)[0],
        world.draw(world.siblings[:5] + world.orphans[:2], 25),
    )
    table = detector.discover(np.concatenate([unknown, known]))
    found = table.cluster[: len(unknown)]
    assert found.notna().mean() > 0.8
    assert table.cluster[len(unknown) :].count() < 0.1 * found.count()
    assert adjusted_rand_score(np.array(lineages)[found.notna(), 1], found.dropna()) > 0.8
    assert table.attrs["unknown_share"] == pytest.approx(len(unknown) / len(table), abs=0.1)
    assert table.attrs["drift_p"] < 0.01
    assert not (detector.discover(known).cluster_p < 0.05).any()
    assert detector.discover(unknown[:25]).cluster.tolist() == [1] * 25
    assert len(detector.discover(unknown[:2])) == 2


def test_the_drift_test_keeps_its_level_and_counts_a_burst_once(fitted, monkeypatch):
    monkeypatch.setattr("finegrain.detector.discovery.drift._PERMUTATIONS", 99)
    rng = np.random.default_rng(0)
    assert np.mean([drift_p(rng.normal(size=80), rng.normal(size=size)) <= 0.05 for size in [20, 300] * 200]) <= 0.07
    world, detector = fitted
    features, _, groups = world.draw(world.known, 2, 8, alike=0.9)
    once = detector.discover(features[::8]).attrs["drift_p"]
    assert detector.discover(features, groups=groups).attrs["drift_p"] == once
    assert detector.discover(features).attrs["drift_p"] == once
