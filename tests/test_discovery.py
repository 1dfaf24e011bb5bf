"""`discover` on features with a known truth."""

import numpy as np
import pytest
from simulated import World

from finegrain import Detector
from finegrain.review.sentences import in_sentences

pytestmark = pytest.mark.xdist_group("discovery")


@pytest.fixture(scope="module")
def fitted_once():
    world = World(makers=6, models=4, width=64, seed=4)
    return world, Detector.fit(*world.draw(world.known, 30)[:2])


def found(table, lineages, classes):
    """How many have a proposal that holds at least 5 of their pictures, and is at least half theirs."""
    names = np.array([lineage[-1] for lineage in lineages])
    members = [names[(table.cluster == number).fillna(False)] for number in table.cluster.dropna().unique()]
    return sum(any((some == leaf[-1]).sum() >= max(5, len(some) / 2) for some in members) for leaf in classes)


def test_a_class_whose_pictures_pass_as_known_is_found():
    world = World(makers=6, models=4, width=64, apart=0.33, seed=4)
    detector = Detector.fit(*world.draw(world.known, 40)[:2])
    (new, labels, _), (old, others, _) = world.draw(world.siblings, 30), world.draw(world.known, 10)
    table = detector.discover(np.concatenate([new, old]))
    assert (table.verdict[: len(new)] == "known").mean() > 0.6
    assert found(table, labels + others, world.siblings) >= 2
    assert table.groupby("cluster").cluster_p.first().is_monotonic_increasing and not table.attrs["has_moved"]


@pytest.mark.parametrize("count", [10, 400])
def test_a_large_batch_does_not_fall_apart(fitted, count):
    world, detector = fitted
    features, lineages, _ = world.draw(world.known + world.siblings, count)
    table = detector.discover(features)
    assert found(table, lineages, world.siblings) == 5 and table.cluster.nunique() <= 6


def test_known_batches_of_any_kind_get_few_proposals():
    world, counts = World(makers=6, models=4, width=64, seed=5), []
    spreads = dict(zip(world.known, np.linspace(0.7, 1.4, len(world.known)), strict=True))

    def draw(leaves, count, **burst):
        features, lineages, groups = world.draw(leaves, count, **burst)
        means, widths = (np.array([table[leaf] for leaf in lineages]) for table in (world.means, spreads))
        return means + (features - means) * widths[:, None], lineages, groups

    detector = Detector.fit(*draw(world.known, 30)[:2])
    for _ in range(2):
        copies, frames = draw(world.known, 12, burst=5, alike=0.97), draw(world.known, 6, burst=10, alike=0.6)
        batches = [(draw(world.known, 20)[0], None), (draw(world.known[-1:], 400)[0], None), (copies[0], None)]
        tables = [detector.discover(rows, groups=groups) for rows, groups in [*batches, frames[::2]]]
        counts += [table.cluster.nunique() for table in tables]
        assert not any(table.attrs["has_moved"] for table in tables)
        assert tables[2].object.nunique() == pytest.approx(len(copies[0]) / 5, rel=0.05)
    assert np.mean(counts) <= 1


def test_a_batch_that_has_moved_says_so_and_withholds_the_share(fitted):
    world, detector = fitted
    shift = 0.8 * world.rng.normal(size=64)
    (old, others, _), (new, labels, _) = world.draw(world.known, 20), world.draw(world.orphans[:1], 25)
    table = detector.discover(np.concatenate([old, new]) + shift)
    assert table.attrs["has_moved"] and np.isnan(table.attrs["unknown_share"])
    assert found(table, others + labels, world.orphans[:1]) == 1 and table.cluster.nunique() <= 2
    assert all(words in " ".join(in_sentences(table)) for words in ("has moved", ", changed", "calibrate"))
    assert not detector.discover(world.draw(world.siblings + world.orphans, 20)[0]).attrs["has_moved"]


def test_a_move_towards_one_class_is_a_move_too(fitted):
    world, detector = fitted
    towards = 3 * (world.means[world.known[0]] - np.mean([world.means[leaf] for leaf in world.known], axis=0))
    table = detector.discover(world.draw(world.known, 20)[0] + towards)
    assert table.nearest.value_counts(normalize=True).iloc[0] > 0.95
    assert table.attrs["has_moved"] and table.cluster.nunique() <= 1


def test_new_classes_beside_a_harmless_shift_keep_their_share(fitted):
    world, detector = fitted
    shift = 0.25 * world.rng.normal(size=64)
    old, new = world.draw(world.known, 40)[0], world.draw(world.siblings, 40)[0]
    about = detector.discover(np.concatenate([old, new]) + shift).attrs
    assert not about["has_moved"]
    assert about["unknown_share"] == pytest.approx(len(new) / (len(old) + len(new)), abs=0.1)


def test_another_subject_has_not_moved(fitted):
    world, detector = fitted
    table = detector.discover(3 + 2 * world.rng.normal(size=(300, 64)))
    assert not table.attrs["has_moved"] and table.attrs["unknown_share"] > 0.9
    assert "if another camera took them" in in_sentences(table)[-1]
