"""The promise under hard conditions: undeclared bursts, small classes, any order of upkeep. All data is simulated."""

import re

import numpy as np
import pytest
from builders import TINY
from PIL import ExifTags, Image
from simulated import Classes

import finegrain
from finegrain import Detector


def accepted(detector, features):
    return (detector.predict(features).verdict == "known").mean()


@pytest.mark.parametrize(("alike", "shuffled", "evidence"), [(0.4, False, "order"), (0.7, True, "likeness")])
def test_bursts_are_found_without_being_declared(alike, shuffled, evidence):
    rates = []
    for seed in range(4):
        world = Classes(8, 64, 0.6, seed, alike)
        features, labels = world.draw(10, frames=6)
        order = world.rng.permutation(len(labels)) if shuffled else slice(None)
        detector = Detector.fit(features[order], labels[order])
        assert detector.estimate["objects"] == pytest.approx(80, abs=12)
        assert max(detector.estimate["grouped"], key=detector.estimate["grouped"].get) == evidence
        rates.append(accepted(detector, world.draw(150)[0]))
    assert np.mean(rates) == pytest.approx(0.95, abs=0.025)


def test_nothing_is_grouped_in_a_set_without_bursts_whose_classes_have_two_forms():
    world = Classes(16, 64, 0.8)
    features, labels = world.draw(25)
    estimate = Detector.fit(features, labels // 2).estimate
    assert (estimate["objects"], estimate["grouped"]) == (400, {})


@pytest.mark.parametrize("told_by", ["time", "path", "copies"])
def test_related_files_are_grouped_and_the_command_says_so(tmp_path, cli, told_by):
    rng = np.random.default_rng(0)
    for scene in range(32):
        colours = rng.normal(rng.uniform(60, 200, 3), 40, (4, 4, 3))
        for frame in range(4):
            pixels, exif = colours + rng.normal(0, 25, (4, 4, 3)) + rng.normal(0, 12, 3), Image.Exif()
            name = f"IMG_{4 * scene + frame}" if told_by == "path" else rng.bytes(6).hex()
            if told_by == "copies":
                pixels = np.rot90(colours[:, :: (-1) ** frame], frame // 2)
            if told_by == "time":
                exif[ExifTags.IFD.Exif] = {ExifTags.Base.DateTimeOriginal: f"2024:05:01 10:{scene:02}:0{frame}"}
            (folder := tmp_path / f"photos/kind{scene % 4}").mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels.clip(0, 255).astype("uint8")).resize((32, 32)).save(
                folder / f"{name}.png", exif=exif
            )
    settings = [f"--set={key}={value}" for key, value in TINY.items()]
    code, printed = cli("fit", tmp_path / "photos", "--out", tmp_path / "d", "--effort", "quick", *settings)
    estimate = finegrain.Detector.load(tmp_path / "d").estimate
    assert (code, told_by in estimate["grouped"], "Pictures were grouped" in printed) == (0, True, True)
    assert estimate["objects"] < 50
    assert estimate["accuracy"] < 0.5  # The labels are arbitrary.


@pytest.mark.parametrize(("classes", "objects", "frames", "seeds"), [(200, 4, 1, 1), (20, 4, 10, 4), (10, 6, 1, 12)])
def test_small_classes_are_accepted_at_the_rate_and_no_more(classes, objects, frames, seeds):
    rates = []
    for seed in range(seeds):
        world = Classes(classes, 96, 0.6, seed, 0.3 * (frames > 1))
        features, labels = world.draw(objects, frames)
        detector = Detector.fit(features, labels, groups=np.arange(len(labels)) // frames)
        rates.append(accepted(detector, world.draw(2000 // classes)[0]))
    assert np.mean(rates) == pytest.approx(0.95, abs=0.02)


def test_the_catch_of_long_tailed_classes_is_foretold():
    errors, held = [], []
    for seed in range(6):
        world = Classes(16, 48, 0.7, seed)
        detector = Detector.fit(*world.draw(np.geomspace(3, 600, 16).astype(int)))
        caught, (low, high) = 1 - accepted(detector, world.unknown()), detector.estimate["intervals"]["caught"]
        errors.append(detector.estimate["caught"] - caught), held.append(low <= caught <= high)
    assert (abs(np.mean(errors)) < 0.06, all(held)) == (True, True)


def test_a_figure_that_the_pictures_do_not_support_is_not_printed(tmp_path):
    card = (Detector.fit(*Classes(3, 16, 1).draw(30)).save(tmp_path / "d") / "card.html").read_text()
    assert "too few, or differ too much, to say" in card and "It catches" not in card


@pytest.mark.parametrize("steps", ["CM", "MC", "CAE", "CNM"])
def test_any_order_of_upkeep_keeps_the_promise(steps):
    """C calibrates, M adds the mistakes, A adds the accepted, N adds a new class, and E removes a class."""
    rates, said = [], []
    for seed in range(4):
        world = Classes(9, 32, 0.55, seed)
        (features, labels), (site, names) = world.draw(30), world.draw(30)
        detector = Detector.fit(features[labels < 8], labels[labels < 8])
        for step in steps:
            table, is_old = detector.predict(site), np.isin(names.astype(str), np.ravel(detector.classes))
            chosen = {"M": is_old & (table.answer != names.astype(str)), "A": is_old & (table.verdict == "known")}
            if step == "C":
                detector = detector.calibrate(site, names)
            elif step == "E":
                detector = detector.edit(remove="0")
            elif (rows := np.asarray(chosen.get(step, names == 8))).any():
                detector = detector.add(site[rows], names[rows])
        fresh, truth = world.draw(200)
        rates.append(accepted(detector, fresh[np.isin(truth.astype(str), np.ravel(detector.classes))]))
        said.append(detector.estimate["accepted"])
    assert [np.mean(rates), np.mean(said)] == pytest.approx([0.95, 0.95], abs=0.02)


def test_the_unknown_share_is_a_lower_bound_that_agrees_with_the_proposals():
    world = Classes(8, 32, 1)
    detector = Detector.fit(*world.draw(40))
    assert sum(detector.discover(world.draw(5)[0]).attrs["unknown_share"] > 0 for _ in range(20)) <= 1
    table = detector.discover(np.concatenate([world.draw(50)[0], world.unknown(2, 25)]))
    assert table.cluster.count() / len(table) / 2 < table.attrs["unknown_share"] <= 50 / 450


def test_a_label_that_was_added_stands_and_is_marked(tmp_path):
    world = Classes(4, 16, 2)
    (features, labels), (more, _) = world.draw(30), world.draw(1)
    detector = Detector.fit(features, labels).add(more[:3], ["3", None, "2"])
    for table in (Detector.load(detector.save(tmp_path / "d")).predict(more), detector.discover(more)):
        assert table.answer[:3].tolist() == ["3", "something else altogether", "2"]
        assert (table.nearest[0], table.labelled_by.tolist()) == ("0", ["user"] * 3 + ["detector"])


def test_a_calibrated_card_gives_no_figure_from_three_pictures(tmp_path):
    world = Classes(6, 16, 2)
    site, names = world.draw([3, 20, 20, 20, 20, 20])
    site, names = np.concatenate([site, world.unknown(3, 10)]), [*names, *np.repeat(list("xyz"), 10)]
    card = (Detector.fit(*world.draw(24)).calibrate(site, names).save(tmp_path / "d") / "card.html").read_text()
    assert re.search(r'<td>0<td[^>]*"Learnt">24<td[^>]*"Checked">3\s<td[^>]*"Accepted">–', card)
    assert "were hidden" not in card
