"""Learning from unlabelled pictures, on simulated classes with a known truth."""

import json
import logging

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from builders import TINY, coloured, faults_of, tiny_recipe, write
from simulated import Classes

import finegrain
from finegrain import Detector

pytestmark = pytest.mark.xdist_group("pool")


def world_of(seed=0):
    """Each new class lies beside a known one, mostly in directions that tell no known classes apart."""
    world = Classes(10, 48, 0.9, seed)
    world.means[10:20] = world.means[:10] + 0.75 * world.rng.normal(size=(10, 48))
    return world


def accepted(detector, features):
    return (detector.predict(features).verdict == "known").mean()


@pytest.fixture(scope="module")
def fitted_once():
    world = world_of()
    features, labels = world.draw(50)
    pool = np.concatenate([world.draw(80)[0], world.unknown(3, 80)])
    return world, Detector.fit(features, labels, unlabelled=pool), Detector.fit(features, labels), pool


def test_a_class_in_the_pool_is_caught_and_no_other_is_harmed(fitted):
    world, pooled, alone, pool = fitted
    held, lacking = world.unknown(3, 200), world.unknown(7, 200, first=3)
    assert 1 - accepted(pooled, held) > max(0.8, 1.2 - accepted(alone, held))
    assert accepted(pooled, lacking) < accepted(alone, lacking) + 0.1
    assert accepted(pooled, world.draw(300)[0]) == pytest.approx(0.95, abs=0.025)
    assert accepted(pooled, pool[:800]) == pytest.approx(0.95, abs=0.03)
    assert accepted(pooled, pool[800:]) == pytest.approx(accepted(pooled, held), abs=0.08)


def test_the_estimate_gives_both_catches_and_the_crowds(fitted, tmp_path):
    _, pooled, alone, _ = fitted
    assert pooled.estimate["caught_in_pool"] >= pooled.estimate["caught"] and "pool" not in alone.estimate
    crowds = pooled.estimate.pool.crowds
    assert sorted(crowd.nearest for crowd in crowds) == ["0", "1", "2"]
    assert all(int(picture.id.split()[1]) >= 800 for crowd in crowds for picture in crowd.typical)
    assert "Crowd 3:" in (pooled.save(tmp_path / "d") / "card.html").read_text()


def test_a_picture_gets_one_verdict_alone_stored_and_as_a_graph(fitted, tmp_path):
    world, pooled, _, _ = fitted
    features = np.concatenate([world.draw(10)[0], world.unknown(3, 30)])
    together, stored = pooled.predict(features), Detector.load(pooled.save(tmp_path / "d", onnx=True))
    pd.testing.assert_frame_equal(stored.predict(features), together)
    assert dict(stored.estimate) == json.loads(json.dumps(pooled.estimate))
    assert [pooled.predict(row[None]).novelty[0] for row in features[::9]] == pytest.approx(
        together.novelty[::9], abs=0.05
    )
    verdicts = onnxruntime.InferenceSession(tmp_path / "d/detector.onnx").run(["verdict"], {"images": features})[0]
    assert (verdicts == 0).tolist() == (together.verdict == "known").tolist()
    (tmp_path / "d/pool.safetensors").unlink()
    pd.testing.assert_frame_equal(Detector.load(tmp_path / "d").predict(features), together)


def skewed(world, labelled):
    return world._rows(world.rng.choice(10, 1500, p=np.arange(1, 11) ** -2.0 / sum(np.arange(1, 11) ** -2.0)))


def in_bursts(world, labelled):
    world.alike = 0.6
    return world.draw(10, frames=8)[0]


POOLS = {
    "skewed": skewed,
    "bursts": in_bursts,
    "copies": lambda world, labelled: np.concatenate([labelled, world.draw(30)[0], labelled[:50].repeat(5, 0)]),
}


@pytest.mark.parametrize("kind", POOLS)
def test_a_pool_of_known_classes_keeps_the_promise_and_the_catch(fitted, kind):
    world, _, alone, _ = fitted
    pool = POOLS[kind](world, alone.examples.features.numpy())
    world.alike = 0
    pooled, unknown = alone.add(unlabelled=pool), world.unknown(10, 100)
    assert accepted(pooled, world.draw(300)[0]) == pytest.approx(0.95, abs=0.025) and accepted(pooled, pool) > 0.92
    assert accepted(pooled, unknown) < accepted(alone, unknown) + 0.03


def test_junk_in_the_pool_hides_no_new_class(fitted):
    world, _, alone, pool = fitted
    pooled = alone.add(unlabelled=np.concatenate([pool, 3 + world.rng.normal(size=(500, 48)).astype(np.float32)]))
    assert accepted(pooled, world.draw(300)[0]) > 0.925 and accepted(pooled, world.unknown(3, 100)) < 0.3


@pytest.mark.parametrize("share", [1, 0.4])
def test_a_pool_from_another_site_is_noticed_and_changes_no_verdict(fitted, share, caplog, tmp_path):
    world, _, alone, _ = fitted
    (features, labels), shift = world.draw(80), 0.9 * world.rng.normal(size=48).astype(np.float32)
    is_moved = world.rng.random(len(labels)) < share
    with caplog.at_level(logging.WARNING):
        pooled = alone.add(unlabelled=(pool := features + shift * is_moved[:, None]))
    assert "another site" in caplog.text and pooled.predict(pool).verdict.equals(alone.predict(pool).verdict)
    rows = pd.read_csv(pooled.save(tmp_path / "d") / "to_label.csv")
    listed = rows.path.str.removeprefix("row ").astype(int)
    assert 20 <= len(rows) <= 40 and is_moved[listed].mean() > 0.8
    rows.assign(**{alone.levels[0]: labels[listed]}).to_csv(tmp_path / "labelled.csv", index=False)
    assert finegrain.add(tmp_path / "d", tmp_path / "labelled.csv", tmp_path / "e").estimate["pictures"] == 500 + len(
        rows
    )


def test_upkeep_keeps_the_pool_and_the_promise(fitted):
    world, pooled, _, pool = fitted
    learnt = pooled.add(pool[800:830], [10] * 30).edit(remove="9", forget=pool[:5])
    assert "Forgot 5 unlabelled pictures" in learnt.changes and len(learnt.pool) == len(pool) - 5
    site = learnt.calibrate(*(part[:900:3] for part in world.draw(100)))
    for detector in (learnt, site):
        assert accepted(detector, world.draw(200)[0][:1800]) == pytest.approx(0.95, abs=0.03)
        assert (
            accepted(detector, world.unknown(1, 200)) > 0.75
            and accepted(detector, world.unknown(2, 100, first=1)) < 0.3
        )
    features, labels = world.draw(150)
    groups = site.predict(features[labels < 9], groups=np.arange(1350) // 3)
    assert (groups.verdict == "known").mean() > 0.9


def test_a_pool_is_bounded_and_must_be_of_the_same_kind(fitted, monkeypatch):
    world, _, alone, pool = fitted
    monkeypatch.setattr("finegrain.detector.pool_pictures.MOST_POOLED", 15)
    small = alone.add(unlabelled=pool)
    assert len(small.pool) == 15 and not small.estimate.pool.is_used
    assert "48" in faults_of(Detector.fit, *world.draw(5), unlabelled=pool[:, :7])
    assert "nothing to add" in faults_of(alone.add)


def test_the_commands_take_a_pool_of_pictures(tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("finegrain.api.predict._LARGE_BATCH", 50)
    for name, colour in {"red": (200, 50, 50), "green": (50, 200, 50), "blue": (50, 50, 200)}.items():
        coloured(tmp_path / "photos" / name, "{n}.png", colour, 25, spread=8)
        coloured(tmp_path / "my heap", name + "{n}.png", tuple(value + 1 for value in colour), 30, spread=8)
    finegrain.fit("photos", "plain", effort="quick", set=TINY)
    command = cli("predict", "plain", "my heap", "--out", "verdicts.csv")[1].splitlines()[-1].strip()
    assert command == "finegrain add plain --unlabelled 'my heap' --out plain-pooled"
    write(tmp_path / "my heap/broken.png", "no picture")
    code, printed = cli("add", "plain", "--unlabelled", "my heap", "--out", "plain-pooled")
    assert code == 0 and "Unlabelled: 90 pictures" in printed and "1 unlabelled picture is broken" in printed
    direct = finegrain.fit("photos", "direct", unlabelled="my heap", effort="quick", set=TINY)
    assert sorted(direct.pool.table.hash) == sorted(Detector.load("plain-pooled").pool.table.hash)
    assert "finegrain add" not in cli("predict", "direct", "my heap", "--out", "again.csv", "--skip-broken")[1]
    assert (
        len(finegrain.edit("direct", "less", forget=write(tmp_path / "f.csv", "path\nmy heap/red0.png\n")).pool) == 89
    )


def test_a_study_keeps_its_pool_from_the_test_and_marks_who_saw_it(tmp_path):
    hierarchy = {"source": {"kind": "silhouettes", "per_class": 14}, "unlabelled_fraction": 0.4}
    model = {"backbone": "resnet_mini", "image_size": 16}
    frozen = {"model": model | {"freeze": "all"}, "train": {"optimizer": "lda"}}
    keys = {"plain": frozen, "walked": frozen | {"unlabelled": True}, "udg": {"method": "udg", "unlabelled": True}}
    page = finegrain.run(
        [tiny_recipe(tmp_path, hierarchy, f"{name}.yaml", **own) for name, own in keys.items()], tmp_path / "out"
    )
    split = finegrain.load_split(tmp_path / "out/runs/walked")
    held_out = {lineage[-1] for lineage in split.manifest.lineage[split.manifest.role == "holdout"]}
    assert not set(split.unlabelled.digest) & set(split.manifest.digest) and not any(split.unlabelled.lineage)
    assert any(name.replace(" ", "") in key.replace("-", "") for name in held_out for key in split.unlabelled.id)
    table = (tmp_path / "out/report/tables/comparison.md").read_text()
    assert "| walked ‡ | walk |" in table and "| udg ‡ |" in table and "| plain |" in table
    assert "those of the held-out classes among them" in (page / "index.html" if page.is_dir() else page).read_text()
    assert "unlabelled_fraction" in faults_of(finegrain.train, tiny_recipe(tmp_path, unlabelled=True), tmp_path / "no")
